//! Validates one function, and puts its rewritten form together.

use wasm_encoder::{BlockType, BranchHint, Function};
use wasmparser::{FuncToValidate, FunctionBody, Operator, OperatorsReader, ValidatorResources};

use super::{
    Layout,
    exposure::{self, Shape},
    loops, meter, value_type,
    weaver::Weaver,
    within,
};
use crate::AdmitError;

/// A function that calls nothing, with no more steps and slots than this, is not checked on entry.
const SMALL: u32 = 256;
/// A function with more steps is not worth having twice.
const MAX_HASTY_STEPS: usize = 50_000;

/// One instruction of the original.
pub(super) struct Step<'a> {
    pub(super) operator: Operator<'a>,
    pub(super) bytes: &'a [u8],
    /// How many operands are on the stack after it.
    pub(super) height: u32,
    /// The shape of its result, if that may be a NaN whose bits the program can see.
    pub(super) exposed: Option<Shape>,
}

pub(super) struct Rewritten {
    pub(super) function: Function,
    pub(super) hints: Vec<BranchHint>,
    /// Whether it has a hasty copy of its code.
    pub(super) hasty: bool,
}

pub(super) fn rewrite(
    layout: Layout,
    function: FuncToValidate<ValidatorResources>,
    parameters: u32,
    body: &FunctionBody,
) -> Result<Rewritten, AdmitError> {
    let results = BlockType::FunctionType(layout.results(function.ty));
    let index = function.index;
    let mut validator = function.into_validator(Default::default());
    let mut reader = body.get_binary_reader();
    validator.read_locals(&mut reader)?;
    let locals: Vec<_> = (0..).map_while(|index| validator.get_local_type(index)).collect();

    let (mut steps, mut reader) = (Vec::new(), OperatorsReader::new(reader));
    let mut operand_slots = 1;
    while !reader.eof() {
        let (operator, offset) = reader.read_with_offset()?;
        validator.op(offset, &operator)?;
        let top = validator.get_operand_type(0).flatten();
        operand_slots = operand_slots.max(top.as_ref().map_or(0, slots));
        let bytes = &body.as_bytes()[offset - body.range().start..];
        let bytes = &bytes[..reader.original_position() - offset];
        steps.push(Step {
            operator,
            bytes,
            height: validator.operand_stack_height(),
            exposed: None,
        });
    }
    reader.finish()?;
    exposure::mark(&mut steps, locals.len());
    let (fuel, loops) = loops::survey(&steps);
    let hasty = steps.len() <= MAX_HASTY_STEPS && loops.iter().any(|round| round.exposes);

    let height = steps.iter().map(|step| step.height).max().unwrap_or(0);
    // V8 keeps a parameter both where the caller put it and among the locals.
    let held = locals.iter().chain(&locals[..parameters as usize]).map(slots).sum();
    let slots = height.saturating_mul(operand_slots).saturating_add(held);
    let calls = |step: &Step| {
        matches!(step.operator, Operator::Call { .. } | Operator::CallIndirect { .. })
    };
    let checked = fuel.max(slots) > SMALL || steps.iter().any(calls);
    let frame = if checked { meter::frame(slots) } else { 0 };

    let locals: Vec<_> = locals.iter().map(value_type).collect();
    let mut weaver = Weaver::new(layout, index, &locals, parameters, frame);
    weaver.enter(fuel);
    // Branches out of the function now end at this block or `if`. The last step is the old `end`.
    let steps = &steps[..steps.len() - 1];
    if hasty {
        weaver.sink().global_get(layout.haste()).if_(results);
        weaver.weave_hastily(steps, &loops, results);
        weaver.sink().else_();
    } else {
        weaver.sink().block(results);
    }
    weaver.weave(steps, &loops);
    weaver.sink().end();
    weaver.leave().end();

    let Weaver { code, mut hints, added, .. } = weaver;
    within("locals in one function", locals.len() + 1 + added.len(), 50_000)?;
    let declared = locals[parameters as usize..].iter().chain(&added);
    let mut function = Function::new_with_locals_types(declared.copied());
    for hint in &mut hints {
        hint.branch_func_offset += function.byte_len() as u32;
    }
    function.raw(code);
    within("bytes in one function, with its checks", function.byte_len(), 7_654_321)?;
    Ok(Rewritten { function, hints, hasty })
}

fn slots(ty: &wasmparser::ValType) -> u32 {
    if *ty == wasmparser::ValType::V128 { 2 } else { 1 }
}
