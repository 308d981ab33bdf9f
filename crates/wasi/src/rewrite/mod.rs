//! Puts a module together again, with its limits inside it.
//!
//! Function 0 is the host, so the program's functions move up by one, and its imports become stubs
//! that call the host. Our helpers come last. Only `memory` and the entries are exported.

mod body;
mod exposure;
mod loops;
mod meter;
mod nan;
mod weaver;

use std::ops::{Range, RangeInclusive};

use wasm_encoder::{
    BlockType, BranchHints, CodeSection, ConstExpr, DataCountSection, ElementMode, ElementSection,
    ElementSegment, Elements, EntityType, ExportKind, ExportSection, Function, FunctionSection,
    GlobalSection, GlobalType, ImportSection, InstructionSink, MemorySection, MemoryType, Module,
    RawSection, RefType, SectionId, TableSection, TableType, TypeSection,
    ValType::{self, I32, I64},
};
use wasmparser::{ElementItems, ElementKind, FuncType, Operator};

use crate::{
    AdmitError,
    abi::{ARGUMENTS, Call, ENTRY, HALT, HASTY_ENTRY, IMPORT, MEMORY},
    admit::{Parts, too_many},
};

/// The types of the host, of `refuel`, of `grow`, of the entries and of `audit`.
const OWN_TYPES: [(&[ValType], &[ValType]); 5] = [
    (&[I32, I64, I64, I64, I64, I64, I64, I64], &[I32]),
    (&[I64, I32], &[I64]),
    (&[I32], &[I32]),
    (&[], &[]),
    (&[I32], &[]),
];

/// Globals of these types, `SHELF_GLOBALS` of each, hold a loop's locals while it is refuelled.
const SHELVES: [ValType; 5] = [I32, I64, ValType::F32, ValType::F64, ValType::V128];
const SHELF_GLOBALS: u32 = 16;

/// Where things are in the rewritten module. Each of the program's types is there three times.
#[derive(Clone, Copy)]
struct Layout {
    types: u32,
    functions: u32,
    globals: u32,
}

impl Layout {
    const HOST: u32 = 0;

    fn function(index: u32) -> u32 {
        index + 1
    }

    fn refuel(self) -> u32 {
        self.functions + 1
    }

    fn grow(self) -> u32 {
        self.functions + 2
    }

    fn entry(self) -> u32 {
        self.functions + 3
    }

    fn hasty_entry(self) -> u32 {
        self.functions + 4
    }

    fn audit(self) -> u32 {
        self.functions + 5
    }

    /// The global that says whether hasty code may run.
    fn haste(self) -> u32 {
        self.globals
    }

    fn shelf(self, ty: ValType) -> Range<u32> {
        let before = SHELVES.iter().take_while(|&&other| other != ty).count() as u32;
        let first = self.haste() + 1 + before * SHELF_GLOBALS;
        first..first + SHELF_GLOBALS
    }

    /// The type `ty` with the meter as its last parameter and last result.
    fn metered(self, ty: u32) -> u32 {
        self.types + ty
    }

    /// The type that has only the results of `ty`.
    fn results(self, ty: u32) -> u32 {
        2 * self.types + ty
    }

    fn own_type(self, index: u32) -> u32 {
        3 * self.types + index
    }
}

/// `command` is the function `_start`, and `pages` the memory's first and largest size.
pub(crate) fn module(
    mut parts: Parts,
    command: u32,
    pages: RangeInclusive<u64>,
) -> Result<Vec<u8>, AdmitError> {
    let layout = Layout {
        types: parts.types.len() as u32,
        functions: parts.functions.len() as u32,
        globals: parts.globals.len() as u32,
    };
    let mut module = Module::new();
    module.section(&types(&parts.types)?);
    let host = EntityType::Function(layout.own_type(0));
    module.section(ImportSection::new().import(IMPORT.0, IMPORT.1, host));

    let mut functions = FunctionSection::new();
    let metered = parts.functions.iter().map(|&ty| layout.metered(ty));
    for ty in metered.chain([1, 2, 3, 3, 4].map(|index| layout.own_type(index))) {
        functions.function(ty);
    }
    within("functions", functions.len() as usize, 999_999)?;
    module.section(&functions);

    // No table can grow, which WebAssembly allows, and which only dynamic linking would notice.
    let mut tables = TableSection::new();
    for table in &parts.tables {
        let (element_type, minimum, maximum) = (RefType::FUNCREF, table.initial, table.initial);
        let maximum = Some(maximum);
        tables.table(TableType { element_type, minimum, maximum, table64: false, shared: false });
    }
    module.section(&tables).section(MemorySection::new().memory(MemoryType {
        minimum: *pages.start(),
        maximum: Some(*pages.end()),
        memory64: false,
        shared: false,
        page_size_log2: None,
    }));

    let (mut code, mut hints, mut hasty) = (CodeSection::new(), BranchHints::new(), false);
    for &call in &parts.imports {
        code.function(&stub(call));
    }
    for (function, body) in std::mem::take(&mut parts.bodies) {
        let index = Layout::function(function.index);
        let parameters = parts.types[function.ty as usize].params().len() as u32;
        let rewritten = body::rewrite(layout, function, parameters, &body)?;
        code.function(&rewritten.function);
        hints.function_hints(index, rewritten.hints);
        within("bytes of code, with its checks", code.byte_len(), 256 << 20)?;
        hasty |= rewritten.hasty;
    }
    code.function(&meter::refuel()).function(&grow(*pages.end()));
    code.function(&helper(|code| {
        code.i64_const(meter::FULL);
        for index in parts.start.into_iter().chain([command]) {
            code.call(Layout::function(index));
        }
        code.drop();
    }));
    code.function(&helper(|code| {
        code.i32_const(1).global_set(layout.haste()).call(layout.entry());
    }));
    code.function(&helper(|code| {
        // The parameter is whether all of a hasty function's sums are numbers.
        ask(code.local_get(0).br_if(0), Call::StartAgain);
        code.unreachable();
    }));

    let mut exports = ExportSection::new();
    exports.export(MEMORY, ExportKind::Memory, 0).export(ENTRY, ExportKind::Func, layout.entry());
    if hasty {
        exports.export(HASTY_ENTRY, ExportKind::Func, layout.hasty_entry());
    }
    module.section(&globals(&parts, layout)?).section(&exports).section(&elements(&parts)?);
    if let Some(count) = parts.data_count {
        module.section(&DataCountSection { count });
    }

    module.section(&hints).section(&code);
    if let Some(data) = parts.data {
        module.section(&RawSection { id: SectionId::Data.into(), data });
    }
    Ok(module.finish())
}

/// What the rewrite adds must not take a module past the limits that all engines share.
fn within(what: &str, count: usize, limit: u64) -> Result<(), AdmitError> {
    if count as u64 > limit { Err(too_many(what, count as u64, limit)) } else { Ok(()) }
}

fn value_type(ty: &wasmparser::ValType) -> ValType {
    match ty {
        wasmparser::ValType::I32 => I32,
        wasmparser::ValType::I64 => I64,
        wasmparser::ValType::F32 => ValType::F32,
        wasmparser::ValType::F64 => ValType::F64,
        wasmparser::ValType::V128 => ValType::V128,
        wasmparser::ValType::Ref(_) => ValType::FUNCREF,
    }
}

fn types(original: &[FuncType]) -> Result<TypeSection, AdmitError> {
    within("function types", original.len(), 100_000)?;
    let longest = original.iter().map(|ty| ty.params().len().max(ty.results().len())).max();
    within("parameters or results in one function", longest.unwrap_or(0), 999)?;
    let list = |types: &[wasmparser::ValType], last: Option<ValType>| -> Vec<_> {
        types.iter().map(value_type).chain(last).collect()
    };
    let mut types = TypeSection::new();
    for last in [None, Some(I64)] {
        for ty in original {
            types.ty().function(list(ty.params(), last), list(ty.results(), last));
        }
    }
    for ty in original {
        types.ty().function(Vec::new(), list(ty.results(), None));
    }
    for (parameters, results) in OWN_TYPES {
        types.ty().function(parameters.to_vec(), results.to_vec());
    }
    Ok(types)
}

/// In WebAssembly 2.0, a constant is one instruction and `end`.
fn constant(expression: &wasmparser::ConstExpr) -> Result<ConstExpr, AdmitError> {
    if let Operator::RefFunc { function_index } = expression.get_operators_reader().read()? {
        return Ok(ConstExpr::ref_func(Layout::function(function_index)));
    }
    let mut reader = expression.get_binary_reader();
    Ok(ConstExpr::raw(reader.read_bytes(reader.bytes_remaining() - 1)?.iter().copied()))
}

fn globals(parts: &Parts, layout: Layout) -> Result<GlobalSection, AdmitError> {
    let mut globals = GlobalSection::new();
    for global in &parts.globals {
        let (val_type, mutable) = (value_type(&global.ty.content_type), global.ty.mutable);
        let ty = GlobalType { val_type, mutable, shared: false };
        globals.global(ty, &constant(&global.init_expr)?);
    }
    let variable = |val_type| GlobalType { val_type, mutable: true, shared: false };
    globals.global(variable(I32), &ConstExpr::i32_const(0));
    for val_type in SHELVES {
        let zero = match val_type {
            I32 => ConstExpr::i32_const(0),
            I64 => ConstExpr::i64_const(0),
            ValType::F32 => ConstExpr::f32_const(0.0.into()),
            ValType::F64 => ConstExpr::f64_const(0.0.into()),
            _ => ConstExpr::v128_const(0),
        };
        for _ in layout.shelf(val_type) {
            globals.global(variable(val_type), &zero);
        }
    }
    within("globals", globals.len() as usize, 1_000_000)?;
    Ok(globals)
}

fn elements(parts: &Parts) -> Result<ElementSection, AdmitError> {
    let mut section = ElementSection::new();
    for element in &parts.elements {
        let elements = match element.items.clone() {
            ElementItems::Functions(items) => {
                let moved = items.into_iter().map(|index| index.map(Layout::function));
                Elements::Functions(moved.collect::<Result<_, _>>()?)
            }
            ElementItems::Expressions(_, items) => {
                let moved = items.into_iter().map(|item| constant(&item?));
                Elements::Expressions(RefType::FUNCREF, moved.collect::<Result<_, _>>()?)
            }
        };
        let mode = match &element.kind {
            ElementKind::Passive => ElementMode::Passive,
            ElementKind::Declared => ElementMode::Declared,
            ElementKind::Active { table_index, offset_expr } => {
                ElementMode::Active { table: *table_index, offset: &constant(offset_expr)? }
            }
        };
        section.segment(ElementSegment { mode, elements });
    }
    // Being exported was enough for `ref.func` to name a function.
    let exported = parts.exported_functions.iter().map(|&index| Layout::function(index));
    section.declared(Elements::Functions(exported.collect()));
    Ok(section)
}

/// Passes the current function's parameters to the host, and leaves its answer on the stack.
fn ask(code: &mut InstructionSink, call: Call) {
    code.i32_const(call as i32);
    let mut passed = 0;
    for (local, letter) in (0..).zip(call.parameters()) {
        match letter {
            b'i' => code.local_get(local).i64_extend_i32_u(),
            b'I' => code.local_get(local),
            _ => continue,
        };
        passed += 1;
    }
    for _ in passed..ARGUMENTS {
        code.i64_const(0);
    }
    code.call(Layout::HOST);
}

fn trap_if_halted(code: &mut InstructionSink) {
    code.i32_const(HALT).i32_eq().if_(BlockType::Empty).unreachable().end();
}

fn stub(call: Call) -> Function {
    let meter = call.parameters().len() as u32;
    let answer = meter + 1;
    let mut function = Function::new([(1, I32)]);
    let code = &mut function.instructions();
    ask(code, call);
    trap_if_halted(code.local_tee(answer));
    if call != Call::proc_exit {
        code.local_get(answer);
    }
    code.local_get(meter).end();
    function
}

/// Stands in for `memory.grow`. The program sees a refusal only at the limit, on every host.
fn grow(limit_pages: u64) -> Function {
    let (pages, answer) = (0, 1);
    let mut function = Function::new([(1, I32)]);
    let code = &mut function.instructions();
    code.local_get(pages).memory_grow(0).local_tee(answer).i32_const(-1).i32_eq();
    code.local_get(pages).i32_const(limit_pages as i32).memory_size(0).i32_sub().i32_le_u();
    ask(code.i32_and().if_(BlockType::Empty), Call::GrowthRefused);
    code.unreachable().end().local_get(answer).end();
    function
}

/// A function that declares no locals.
fn helper(write: impl FnOnce(&mut InstructionSink)) -> Function {
    let mut function = Function::new([]);
    write(&mut function.instructions());
    function.instructions().end();
    function
}
