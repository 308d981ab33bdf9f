//! Validates one function and weaves the meter and canonical NaNs into it. Instructions that need
//! no change are copied as bytes.

use wasm_encoder::{BlockType, BranchHint, Function, Ieee32, Ieee64, InstructionSink, ValType};
use wasmparser::{FuncToValidate, FunctionBody, Operator, OperatorsReader, ValidatorResources};

use super::{
    Layout, meter,
    nan::{self, Shape},
    value_type, within,
};
use crate::AdmitError;

const NAN_32: u32 = 0x7fc0_0000;
const NAN_64: u64 = 0x7ff8_0000_0000_0000;
/// A function that calls nothing, with no more steps and slots than this, is not checked on entry.
const SMALL: u32 = 256;

/// One instruction of the original.
pub(super) struct Step<'a> {
    pub(super) operator: Operator<'a>,
    bytes: &'a [u8],
    /// How many operands are on the stack after it.
    pub(super) height: u32,
    /// For a loop, the fuel for one round: its steps, without those of the loops inside it.
    fuel: u32,
}

/// Returns the new function, and hints for the branches that it seldom takes.
pub(super) fn rewrite(
    layout: Layout,
    function: FuncToValidate<ValidatorResources>,
    parameters: u32,
    body: &FunctionBody,
) -> Result<(Function, Vec<BranchHint>), AdmitError> {
    let results = BlockType::FunctionType(layout.results(function.ty));
    let mut validator = function.into_validator(Default::default());
    let mut reader = body.get_binary_reader();
    validator.read_locals(&mut reader)?;
    let locals = validator.len_locals();
    let local_slots = (0..locals).map(|index| slots(validator.get_local_type(index))).sum::<u32>();

    let (mut steps, mut reader) = (Vec::new(), OperatorsReader::new(reader));
    let mut operand_slots = 1;
    while !reader.eof() {
        let (operator, offset) = reader.read_with_offset()?;
        validator.op(offset, &operator)?;
        operand_slots = operand_slots.max(slots(validator.get_operand_type(0).flatten()));
        let bytes = &body.as_bytes()[offset - body.range().start..];
        let bytes = &bytes[..reader.original_position() - offset];
        steps.push(Step { operator, bytes, height: validator.operand_stack_height(), fuel: 0 });
    }
    reader.finish()?;

    let fuel = count_fuel(&mut steps);
    let height = steps.iter().map(|step| step.height).max().unwrap_or(0);
    let slots = height.saturating_mul(operand_slots).saturating_add(local_slots);
    let calls = |step: &Step| {
        matches!(step.operator, Operator::Call { .. } | Operator::CallIndirect { .. })
    };
    let checked = fuel.max(slots) > SMALL || steps.iter().any(calls);
    let mut weaver = Weaver {
        layout,
        code: Vec::new(),
        hints: Vec::new(),
        meter: parameters,
        first_scratch: locals + 1,
        scratch: Vec::new(),
        frame: if checked { meter::frame(slots) } else { 0 },
    };
    weaver.enter(fuel);
    // Branches out of the function now end at this block, and the original's last `end` closes it.
    weaver.sink().block(results);
    let mut previous = None;
    for (step, exposed) in steps.iter().zip(nan::exposed(&steps, locals)) {
        weaver.step(step, previous.replace(step));
        exposed.into_iter().for_each(|shape| weaver.canonicalise(shape));
    }
    weaver.leave().end();

    within("locals in one function", (locals + 1) as usize + weaver.scratch.len(), 50_000)?;
    let mut declared = Vec::new();
    for group in body.get_locals_reader()? {
        declared.push(group.map(|(count, ty)| (count, value_type(&ty)))?);
    }
    declared.extend(weaver.scratch.iter().map(|&ty| (1, ty)));
    let mut function = Function::new(declared);
    for hint in &mut weaver.hints {
        hint.branch_func_offset += function.byte_len() as u32;
    }
    function.raw(weaver.code);
    within("bytes in one function, with its checks", function.byte_len(), 7_654_321)?;
    Ok((function, weaver.hints))
}

fn slots(ty: Option<wasmparser::ValType>) -> u32 {
    if ty == Some(wasmparser::ValType::V128) { 2 } else { 1 }
}

/// Gives each loop its fuel, and returns that of the steps outside all loops.
fn count_fuel(steps: &mut [Step]) -> u32 {
    let (mut outside, mut innermost, mut enclosing) = (0, None, Vec::new());
    for index in 0..steps.len() {
        match steps[index].operator {
            Operator::Block { .. } | Operator::If { .. } => enclosing.push(innermost),
            Operator::Loop { .. } => enclosing.push(innermost.replace(index)),
            Operator::End => innermost = enclosing.pop().flatten(),
            _ => {}
        }
        *innermost.map_or(&mut outside, |start| &mut steps[start].fuel) += 1;
    }
    outside
}

struct Weaver {
    layout: Layout,
    code: Vec<u8>,
    hints: Vec<BranchHint>,
    /// The local that holds the meter. The original's locals from here on move up by one.
    meter: u32,
    first_scratch: u32,
    scratch: Vec<ValType>,
    /// What the function takes from the meter's stack.
    frame: i64,
}

impl Weaver {
    fn sink(&mut self) -> InstructionSink<'_> {
        InstructionSink::new(&mut self.code)
    }

    fn step(&mut self, step: &Step, previous: Option<&Step>) {
        use Operator::*;
        let (layout, meter) = (self.layout, self.meter);
        let moved = |local| local + u32::from(local >= meter);
        let mut code = self.sink();
        match step.operator {
            LocalGet { local_index } => _ = code.local_get(moved(local_index)),
            LocalSet { local_index } => _ = code.local_set(moved(local_index)),
            LocalTee { local_index } => _ = code.local_tee(moved(local_index)),
            RefFunc { function_index } => _ = code.ref_func(Layout::function(function_index)),
            MemoryGrow { .. } => _ = code.call(layout.grow()),
            Return => _ = self.leave().return_(),
            Call { function_index } => {
                code.local_get(meter).call(Layout::function(function_index)).local_set(meter);
            }
            CallIndirect { type_index, table_index } => {
                let callee = self.scratch(ValType::I32);
                let mut code = self.sink();
                code.local_set(callee).local_get(meter).local_get(callee);
                code.call_indirect(table_index, layout.metered(type_index)).local_set(meter);
            }
            Loop { .. } => {
                self.code.extend(step.bytes);
                self.sink().local_get(meter).i64_const(meter::fuel(step.fuel));
                self.burn();
            }
            // One of these may take as long as a great many other instructions.
            MemoryCopy { .. } | MemoryFill { .. } | MemoryInit { .. } | TableCopy { .. }
            | TableFill { .. } | TableInit { .. }
                if !matches!(previous, Some(Step { operator: I32Const { value: 0..1024 }, .. })) =>
            {
                let length = self.scratch(ValType::I32);
                self.sink().local_tee(length);
                self.code.extend(step.bytes);
                let mut code = self.sink();
                code.local_get(meter).local_get(length).i64_extend_i32_u();
                code.i64_const(meter::FUEL_SHIFT).i64_shl();
                self.burn();
            }
            _ => self.code.extend(step.bytes),
        }
    }

    fn scratch(&mut self, ty: ValType) -> u32 {
        let index = self.scratch.iter().position(|&known| known == ty).unwrap_or_else(|| {
            self.scratch.push(ty);
            self.scratch.len() - 1
        });
        self.first_scratch + index as u32
    }

    /// Opens an `if`, with a hint on whether its condition tends to hold.
    fn branch(&mut self, likely: bool, ty: BlockType) -> InstructionSink<'_> {
        let branch_func_offset = self.code.len() as u32;
        self.hints.push(BranchHint { branch_func_offset, branch_hint_value: likely.into() });
        let mut code = self.sink();
        code.if_(ty);
        code
    }

    /// Takes a condition from the stack.
    fn refuel_if(&mut self) {
        let (meter, refuel) = (self.meter, self.layout.refuel());
        self.branch(false, BlockType::Empty).local_get(meter).call(refuel).local_set(meter).end();
    }

    /// Takes the meter and an amount of fuel from the stack.
    fn burn(&mut self) {
        let meter = self.meter;
        self.sink().i64_sub().local_tee(meter).i64_const(0).i64_lt_s();
        self.refuel_if();
    }

    fn enter(&mut self, fuel: u32) {
        let (meter, frame) = (self.meter, self.frame);
        self.sink().local_get(meter).i64_const(meter::fuel(fuel) + frame).i64_sub().local_set(meter);
        if frame != 0 {
            self.sink().local_get(meter).i64_const(meter::SPENT).i64_and().i64_const(0).i64_ne();
            self.refuel_if();
        }
    }

    /// Pushes the meter, with this function's frame given back.
    fn leave(&mut self) -> InstructionSink<'_> {
        let (meter, frame) = (self.meter, self.frame);
        let mut code = self.sink();
        code.local_get(meter).i64_const(frame).i64_add();
        code
    }

    /// A scalar is fixed behind a branch, so that what waits for it does not wait for the check.
    fn canonicalise(&mut self, shape: Shape) {
        let ty = match shape {
            Shape::F32 => ValType::F32,
            Shape::F64 => ValType::F64,
            Shape::F32x4 | Shape::F64x2 => ValType::V128,
        };
        let value = self.scratch(ty);
        let lanes = |nan: u64| (u128::from(nan) << 64 | u128::from(nan)) as i128;
        let mut code = self.sink();
        code.local_tee(value);
        match shape {
            // On x86, `>=` is one jump where `==` is two.
            Shape::F32 => {
                code.local_get(value).f32_ge();
                let mut code = self.branch(true, BlockType::Result(ty));
                code.local_get(value).else_().f32_const(Ieee32::new(NAN_32)).end();
            }
            Shape::F64 => {
                code.local_get(value).f64_ge();
                let mut code = self.branch(true, BlockType::Result(ty));
                code.local_get(value).else_().f64_const(Ieee64::new(NAN_64)).end();
            }
            Shape::F32x4 => {
                code.v128_const(lanes(u64::from(NAN_32) << 32 | u64::from(NAN_32)));
                code.local_get(value).local_get(value).f32x4_eq().v128_bitselect();
            }
            Shape::F64x2 => {
                code.v128_const(lanes(NAN_64));
                code.local_get(value).local_get(value).f64x2_eq().v128_bitselect();
            }
        }
    }
}
