//! Takes a module apart, and refuses what is not a WASI command or would differ between hosts.

use wasmparser::{
    BinaryReaderError, ConstExpr, DataKind, Element, ElementItems, ElementKind, ExternalKind,
    FuncToValidate, FuncType, FunctionBody, Global, Import, MemoryType, Operator, Parser, Payload,
    TableType, TypeRef, ValType, ValidPayload, Validator, ValidatorResources, WasmFeatures as F,
};

use crate::{AdmitError, abi::Call, rewrite};

const HOW: &str = "build it with `cargo build --target wasm32-wasip1` or wasi-sdk, \
                   with their default features";
/// What every host has, and runs alike. `GC_TYPES` is `externref`, which no WASI call could supply.
const FEATURES: F = F::WASM2.difference(F::GC_TYPES);
const REFUSED: [(F, &str); 8] = [
    (F::THREADS.union(F::SHARED_EVERYTHING_THREADS), "threads or atomics"),
    (F::RELAXED_SIMD, "relaxed SIMD"),
    (F::MEMORY64, "memory64"),
    (F::MULTI_MEMORY, "multiple memories"),
    (F::EXCEPTIONS.union(F::LEGACY_EXCEPTIONS), "exceptions"),
    (F::TAIL_CALL, "tail calls"),
    (F::EXTENDED_CONST, "extended constants"),
    (F::GC.union(F::GC_TYPES).union(F::FUNCTION_REFERENCES), "managed references"),
];
const PAGE_BYTES: u64 = 1 << 16;
const TABLE_ENTRIES: u64 = 1 << 20;

/// Validates a WASI command, and rewrites it for [`Compiled`](crate::Compiled) so that its memory
/// never passes `memory_bytes`.
pub fn admit(module: &[u8], memory_bytes: u64) -> Result<Vec<u8>, AdmitError> {
    if Parser::is_component(module) {
        return Err(unfit("is a component, and only WASI preview 1 modules run"));
    } else if !Parser::is_core_wasm(module) {
        return Err(unfit("is not a WebAssembly module"));
    }
    let mut parts = Parts::parse(module)?;
    let (Some(memory), true) = (&mut parts.memory, parts.exports_memory) else {
        return Err(unfit("does not export its `memory`"));
    };
    if memory.initial * PAGE_BYTES > memory_bytes {
        return Err(AdmitError(format!(
            "the program needs {} bytes of memory to start, and the limit is {memory_bytes}",
            memory.initial * PAGE_BYTES
        )));
    }
    let pages = memory.initial..=memory.maximum.unwrap_or(1 << 16).min(memory_bytes / PAGE_BYTES);
    let entries: u64 = parts.tables.iter().map(|table| table.initial).sum();
    if entries > TABLE_ENTRIES {
        return Err(too_many("table entries", entries, TABLE_ENTRIES));
    }
    let command = parts.command.filter(|&command| {
        parts.types[parts.functions[command as usize] as usize] == FuncType::new([], [])
    });
    let command = command
        .ok_or_else(|| unfit("exports no `_start` function without parameters or results"))?;
    rewrite::module(parts, command, pages)
}

fn unfit(what: &str) -> AdmitError {
    AdmitError(format!("the program {what}; {HOW}"))
}

pub(crate) fn too_many(what: &str, count: u64, limit: u64) -> AdmitError {
    AdmitError(format!("the program needs {count} {what}, and the limit is {limit}"))
}

impl From<BinaryReaderError> for AdmitError {
    fn from(error: BinaryReaderError) -> Self {
        let missing = error.missing_wasm_feature().unwrap_or(F::empty());
        match REFUSED.iter().find(|(features, _)| features.intersects(missing)) {
            Some((_, name)) => unfit(&format!("uses {name}, which not every device runs alike")),
            None => Self(format!("the program is not valid WebAssembly 2.0: {error}")),
        }
    }
}

/// A module that is valid, but for its function bodies, which the rewrite checks as it goes.
#[derive(Default)]
pub(crate) struct Parts<'a> {
    pub(crate) types: Vec<FuncType>,
    pub(crate) imports: Vec<Call>,
    /// The type of each function, imported ones first.
    pub(crate) functions: Vec<u32>,
    pub(crate) tables: Vec<TableType>,
    memory: Option<MemoryType>,
    exports_memory: bool,
    pub(crate) globals: Vec<Global<'a>>,
    pub(crate) exported_functions: Vec<u32>,
    command: Option<u32>,
    pub(crate) start: Option<u32>,
    pub(crate) elements: Vec<Element<'a>>,
    pub(crate) data_count: Option<u32>,
    pub(crate) bodies: Vec<(FuncToValidate<ValidatorResources>, FunctionBody<'a>)>,
    /// The content of the data section.
    pub(crate) data: Option<&'a [u8]>,
}

impl<'a> Parts<'a> {
    fn parse(module: &'a [u8]) -> Result<Self, AdmitError> {
        let (mut parts, mut parser) = (Self::default(), Parser::new(0));
        let mut validator = Validator::new_with_features(FEATURES);
        parser.set_features(FEATURES);
        for payload in parser.parse_all(module) {
            let payload = payload?;
            match validator.payload(&payload)? {
                ValidPayload::Func(function, body) => parts.bodies.push((function, body)),
                _ => parts.add(payload, module)?,
            }
        }
        Ok(parts)
    }

    fn add(&mut self, payload: Payload<'a>, module: &'a [u8]) -> Result<(), AdmitError> {
        match payload {
            Payload::TypeSection(types) => {
                self.types = types.into_iter_err_on_gc_types().collect::<Result<_, _>>()?;
            }
            Payload::ImportSection(imports) => {
                imports.into_imports().try_for_each(|import| self.import(import?))?;
            }
            Payload::FunctionSection(functions) => {
                self.functions.extend(functions.into_iter().collect::<Result<Vec<_>, _>>()?);
            }
            Payload::TableSection(tables) => {
                let types = tables.into_iter().map(|table| table.map(|table| table.ty));
                self.tables = types.collect::<Result<_, _>>()?;
            }
            Payload::MemorySection(memories) => {
                self.memory = memories.into_iter().next().transpose()?;
            }
            Payload::GlobalSection(globals) => {
                self.globals = globals.into_iter().collect::<Result<_, _>>()?;
            }
            Payload::ExportSection(exports) => {
                for export in exports {
                    let export = export?;
                    if export.kind == ExternalKind::Func {
                        self.exported_functions.push(export.index);
                    }
                    match (export.kind, export.name) {
                        (ExternalKind::Func, "_start") => self.command = Some(export.index),
                        (ExternalKind::Memory, "memory") => self.exports_memory = true,
                        _ => {}
                    }
                }
            }
            Payload::StartSection { func, .. } => self.start = Some(func),
            Payload::ElementSection(elements) => {
                self.elements = elements.into_iter().collect::<Result<_, _>>()?;
                for Element { kind, items, .. } in &self.elements {
                    let ElementKind::Active { table_index, offset_expr } = kind else { continue };
                    let count = match items {
                        ElementItems::Functions(items) => items.count(),
                        ElementItems::Expressions(_, items) => items.count(),
                    };
                    let table = self.tables[table_index.unwrap_or(0) as usize];
                    fits(offset_expr, count.into(), table.initial, "table")?;
                }
            }
            Payload::DataCountSection { count, .. } => self.data_count = Some(count),
            Payload::DataSection(segments) => {
                self.data = Some(&module[segments.range()]);
                let bytes = self.memory.map_or(0, |memory| memory.initial * PAGE_BYTES);
                for segment in segments {
                    let segment = segment?;
                    if let DataKind::Active { offset_expr, .. } = &segment.kind {
                        fits(offset_expr, segment.data.len() as u64, bytes, "memory")?;
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn import(&mut self, Import { module, name, ty }: Import) -> Result<(), AdmitError> {
        let call = Call::named(name).filter(|_| module == "wasi_snapshot_preview1");
        let (Some(call), TypeRef::Func(ty)) = (call, ty) else {
            let import = format!("{}.{}", module.escape_debug(), name.escape_debug());
            return Err(unfit(&format!("imports `{import}`, which is no call of WASI preview 1")));
        };
        let letters = call.parameters().iter();
        let expected = FuncType::new(
            letters.map(|x| if x.is_ascii_uppercase() { ValType::I64 } else { ValType::I32 }),
            (call != Call::proc_exit).then_some(ValType::I32),
        );
        let found = &self.types[ty as usize];
        if *found != expected {
            return Err(unfit(&format!("imports `{name}` as {found}, but it is {expected}")));
        }
        self.imports.push(call);
        self.functions.push(ty);
        Ok(())
    }
}

/// With every segment in bounds, an instance that cannot be made is always its host's failure.
fn fits(offset: &ConstExpr, length: u64, size: u64, place: &str) -> Result<(), AdmitError> {
    match offset.get_operators_reader().read()? {
        Operator::I32Const { value } if u64::from(value as u32) + length <= size => Ok(()),
        _ => Err(AdmitError(format!("the program has initial content outside its {place}"))),
    }
}
