//! Compiles a lowered kernel to WebAssembly with 128-bit SIMD, one invocation to a lane.
//!
//! A workgroup runs as *gangs* of neighbouring invocations, each a few vectors wide so that the
//! processor has independent work to overlap. [`shape`] finds what is the same in all of a gang's
//! lanes, or steps evenly across them: that stays in scalars, and makes real branches and whole
//! vector loads, as does what [`guess`] finds to be nearly always so. The rest runs under a mask
//! ([`control`]).
//!
//! The code from each barrier to the next is a *phase*: a function that runs it for every gang.
//! Values that cross a barrier wait in the gang's frame.
//!
//! The module uses nothing that WebAssembly leaves to the host, and runs workgroups, gangs and
//! lanes in a fixed order, so its results are the same bits everywhere.

mod control;
mod emit;
mod guess;
mod memory;
mod ops;
mod shape;
mod watch;

use pitchin_core::{reflection::KernelError, text::Size};
use wasm_encoder::{
    BlockType, BranchHints, CodeSection, ConstExpr, DataCountSection, DataSection, ElementSection,
    Elements, EntityType, ExportKind, ExportSection, Function, FunctionSection, ImportSection,
    MemoryType, RefType, TableSection, TableType, TypeSection, ValType,
};

use self::shape::Shapes;
use crate::lower::ir::{Program, Statement};

/// A subgroup is one vector.
pub const SUBGROUP_SIZE: u32 = 4;
/// The bytes that must exist after every buffer. Lanes that are off may read there, or write back
/// what they read.
pub const MARGIN: u32 = WIDEST * LONGEST_STRIDE + 16;

/// The most lanes in a gang.
const WIDEST: u32 = 16;
/// The most statements of a kernel that gets that many.
const SMALL_KERNEL: usize = 1000;
/// Addresses that step further than this from lane to lane are treated as unrelated.
const LONGEST_STRIDE: u32 = 1024;
/// What browsers allow in one function: bytes, and locals.
const FUNCTION_BYTES: usize = 7_654_321;
const FUNCTION_LOCALS: usize = 50_000;
/// The code of all phases together.
const MODULE_BYTES: usize = 32 << 20;

/// What a phase returns when the workgroup is done, or the dispatch is. Otherwise it returns the
/// number of the next phase, which is one more than that of the barrier before it.
const DONE: i32 = 0;
const HALTED: i32 = -1;

/// The index of the first phase among the functions.
const PHASES: u32 = watch::TICK + 1;

/// A compiled kernel. It has two imports and one export:
///
/// - `host.memory`, which a job's kernels share: each sets up the bottom of it whenever it runs.
/// - `host.overdue(first)` says whether the workgroup has run for too long. It is asked about once
///   a millisecond, and `first` is set the first time for each workgroup.
/// - `run(slots, x, y, z)` runs a dispatch of that many workgroups, and says whether it was halted.
///   `slots` is the address of a list of addresses, one for each [slot](crate::Rewritten::slots).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Module {
    /// The WebAssembly.
    pub bytes: Vec<u8>,
    /// The memory from this address on is the host's to fill.
    pub free_memory: u32,
}

/// Where things are in the module's own part of the memory.
struct Layout {
    /// The lanes in a gang.
    width: u32,
    invocations: u32,
    constants: u32,
    /// For each axis, a table of every invocation's local id.
    local_ids: [u32; 3],
    workgroup: u32,
    frames: u32,
    /// The bytes from one gang's frame to the next. Without barriers, all gangs use the first.
    frame_stride: u32,
}

/// Picks the lanes in a gang, and finds the shapes for that.
///
/// A gang stays within one row of the workgroup, where ids step evenly. The widest hides the most
/// latency, but waits longest for its last lane in a loop, and is the slowest to compile.
fn gang(program: &Program) -> (u32, Shapes) {
    let [x, y, z] = program.workgroup_size;
    let fitting = if y * z == 1 { x.next_power_of_two() } else { 1 << x.trailing_zeros() };
    let width = fitting.clamp(SUBGROUP_SIZE, WIDEST / 2);
    let shapes = Shapes::of(program, width);
    let mut size = 0;
    let has_ragged_loop = program.body.any(&mut |statement| {
        size += 1;
        matches!(statement, Statement::Block { label, body, .. }
            if shapes.is_divergent(*label) && matches!(body.statements[..], [Statement::Loop { .. }]))
    });
    if fitting >= WIDEST && size <= SMALL_KERNEL && !has_ragged_loop {
        return (WIDEST, Shapes::of(program, WIDEST));
    }
    (width, shapes)
}

/// `slots` has the positions of the slots with the status and with the parameters.
pub(crate) fn compile(program: &Program, slots: [usize; 2]) -> Result<Module, KernelError> {
    let [x, y, z] = program.workgroup_size;
    let ((width, shapes), invocations) = (gang(program), x * y * z);
    let lanes = invocations.next_multiple_of(width);

    let mut data = program.constants.clone();
    let local_ids = [(1, x), (x, y), (x * y, z)].map(|(stride, len)| {
        data.resize(data.len().next_multiple_of(4), 0);
        let start = MARGIN + 4 * data.len() as u32;
        data.extend((0..lanes).map(|index| index / stride % len));
        start
    });
    let workgroup = (MARGIN + 4 * data.len() as u32).next_multiple_of(64);
    let frames = (workgroup + program.workgroup_bytes).next_multiple_of(64);
    let gangs = if program.barriers > 0 { lanes / width } else { 1 };
    let end = u64::from(frames) + u64::from(gangs) * shapes.frame_bytes + u64::from(MARGIN);
    let too_large =
        |what| KernelError::new(format!("the kernel is too large for a CPU: it needs {what}"));
    let free_memory = u32::try_from(end).ok().filter(|&end| end <= 1 << 28);
    let free_memory =
        free_memory.ok_or_else(|| too_large(format!("{} for one workgroup", Size(end))))?;
    let frame_stride = if gangs > 1 { shapes.frame_bytes as u32 } else { 0 };
    let layout = Layout {
        width,
        invocations,
        constants: MARGIN,
        local_ids,
        workgroup,
        frames,
        frame_stride,
    };

    let (mut code, mut hints) = (CodeSection::new(), BranchHints::new());
    code.function(&watch::tick());
    for barrier in [None].into_iter().chain((0..program.barriers).map(Some)) {
        let phase = control::phase(program, &shapes, &layout, barrier);
        let (locals, (function, own_hints)) = (phase.locals.len(), phase.finish());
        if locals > FUNCTION_LOCALS
            || function.byte_len() > FUNCTION_BYTES
            || code.byte_len() > MODULE_BYTES
        {
            return Err(too_large("more code than WebAssembly allows".into()));
        }
        hints.function_hints(watch::TICK + code.len(), own_hints);
        code.function(&function);
    }
    code.function(&run(program, &layout, size_of_val(&data[..]), slots));
    let free_memory = free_memory.next_multiple_of(64);
    Ok(Module { bytes: assemble(&code, &hints, &data), free_memory })
}

/// The exported function, which takes each workgroup through its phases.
fn run(
    program: &Program,
    layout: &Layout,
    data_bytes: usize,
    [status, parameters]: [usize; 2],
) -> Function {
    let (counts, ids, next) = ([1, 2, 3], [4, 5, 6], 7);
    let mut function = Function::new([(4, ValType::I32)]);
    let mut code = function.instructions();
    code.i32_const(layout.constants as i32).i32_const(0).i32_const(data_bytes as i32);
    code.memory_init(0, 0);
    for id in ids.into_iter().rev() {
        code.i32_const(0).local_set(id).loop_(BlockType::Empty);
    }
    watch::begin_workgroup(&mut code);
    if program.workgroup_bytes > 0 {
        code.i32_const(layout.workgroup as i32)
            .i32_const(0)
            .i32_const(program.workgroup_bytes as i32)
            .memory_fill(0);
    }
    code.i32_const(0).local_set(next).loop_(BlockType::Empty);
    (0..next).for_each(|local| _ = code.local_get(local));
    if program.barriers > 0 {
        code.local_get(next).call_indirect(0, 0);
    } else {
        code.call(PHASES);
    }
    code.local_tee(next).i32_const(DONE).i32_gt_s().br_if(0).end();
    code.local_get(next).i32_const(HALTED).i32_eq().if_(BlockType::Empty);
    watch::report(&mut code, 0, status, parameters);
    code.i32_const(1).return_().end();
    for (id, count) in ids.into_iter().zip(counts) {
        code.local_get(id)
            .i32_const(1)
            .i32_add()
            .local_tee(id)
            .local_get(count)
            .i32_lt_u()
            .br_if(0)
            .end();
    }
    code.i32_const(0).end();
    function
}

/// Puts the sections together. `code` has the tick, the phases in order, and then `run`.
fn assemble(code: &CodeSection, hints: &BranchHints, data: &[u32]) -> Vec<u8> {
    let run = watch::TICK + code.len() - 1;
    let phases: Vec<_> = (PHASES..run).collect();
    let (mut types, mut functions) = (TypeSection::new(), FunctionSection::new());
    for parameters in [emit::PARAMETERS as usize, 4, 2, 1] {
        types.ty().function(vec![ValType::I32; parameters], [ValType::I32]);
    }
    functions.function(2);
    phases.iter().for_each(|_| _ = functions.function(0));
    functions.function(1);

    let count = phases.len() as u64;
    let table = TableType {
        element_type: RefType::FUNCREF,
        table64: false,
        minimum: count,
        maximum: Some(count),
        shared: false,
    };
    let memory = MemoryType {
        minimum: 0,
        maximum: None,
        memory64: false,
        shared: false,
        page_size_log2: None,
    };
    let bytes: Vec<_> = data.iter().flat_map(|word| word.to_le_bytes()).collect();
    let mut module = wasm_encoder::Module::new();
    module
        .section(&types)
        .section(ImportSection::new().import("host", "memory", memory).import(
            "host",
            "overdue",
            EntityType::Function(3),
        ))
        .section(&functions)
        .section(TableSection::new().table(table))
        .section(&watch::globals())
        .section(ExportSection::new().export("run", ExportKind::Func, run))
        .section(ElementSection::new().active(
            None,
            &ConstExpr::i32_const(0),
            Elements::Functions(phases.into()),
        ))
        .section(&DataCountSection { count: 1 })
        .section(hints)
        .section(code)
        .section(DataSection::new().passive(bytes));
    module.finish()
}
