//! Writes the code that keeps a processor's own NaNs from showing.
//!
//! Careful code tests each exposed result, and replaces a NaN by the canonical one. That halves the
//! speed of a loop that stores many floats, and few runs ever meet a NaN. So a function with such a
//! loop also has a hasty copy, which only adds the results up. The sums are audited before control
//! leaves the function, and if one is a NaN, the host starts the run again with careful code alone.

use wasm_encoder::{BlockType, Ieee32, Ieee64, InstructionSink, ValType};
use wasmparser::Operator::*;

use super::{body::Step, exposure::Shape, loops::Round, weaver::Weaver};

const NAN_32: u32 = 0x7fc0_0000;
const NAN_64: u64 = 0x7ff8_0000_0000_0000;

impl Shape {
    fn ty(self) -> ValType {
        match self {
            Self::F32 => ValType::F32,
            Self::F64 => ValType::F64,
            Self::F32x4 | Self::F64x2 => ValType::V128,
        }
    }

    fn add(self, code: &mut InstructionSink) {
        match self {
            Self::F32 => code.f32_add(),
            Self::F64 => code.f64_add(),
            Self::F32x4 => code.f32x4_add(),
            Self::F64x2 => code.f64x2_add(),
        };
    }

    /// Pushes a value whose lanes all have the bits `narrow` or `wide`.
    fn constant(self, code: &mut InstructionSink, narrow: u32, wide: u64) {
        let twice = |half: u64| (u128::from(half) << 64 | u128::from(half)) as i128;
        match self {
            Self::F32 => code.f32_const(Ieee32::new(narrow)),
            Self::F64 => code.f64_const(Ieee64::new(wide)),
            Self::F32x4 => code.v128_const(twice(u64::from(narrow) << 32 | u64::from(narrow))),
            Self::F64x2 => code.v128_const(twice(wide)),
        };
    }

    /// Pushes whether `local` is a number, or a mask of the lanes that are.
    fn numbers(self, code: &mut InstructionSink, local: u32) {
        code.local_get(local).local_get(local);
        // On x86, `>=` is one jump where `==` is two.
        match self {
            Self::F32 => code.f32_ge(),
            Self::F64 => code.f64_ge(),
            Self::F32x4 => code.f32x4_eq(),
            Self::F64x2 => code.f64x2_eq(),
        };
    }
}

/// The state of writing a hasty copy. It has no sums while careful code is written.
#[derive(Default)]
pub(super) struct Haste {
    /// Two locals for each shape, used in turn so that one addition need not wait for the last.
    sums: Vec<(Shape, [u32; 2])>,
    /// Whether a sum may have changed since the last audit, on some path to here.
    pending: bool,
    /// For each open construct, whether that may hold on a path to its `else` or `end`.
    open: Vec<bool>,
}

impl Haste {
    /// Notes that any path through the innermost construct may lead here.
    pub(super) fn join(&mut self) {
        self.pending = self.open.last() == Some(&true);
    }
}

impl Weaver<'_> {
    /// Writes the hasty copy of a function whose results have the type `results`.
    pub(super) fn weave_hastily(&mut self, steps: &[Step], loops: &[Round], results: BlockType) {
        for shape in steps.iter().filter_map(|step| step.exposed) {
            if self.haste.sums.iter().all(|&(known, _)| known != shape) {
                let locals = [(); 2].map(|()| self.add_local(shape.ty()));
                self.haste.sums.push((shape, locals));
            }
        }
        self.sink().block(results);
        self.weave(steps, loops);
        self.sink().end();
        self.haste.pending = true;
        self.settle();
        self.haste = Haste::default();
    }

    pub(super) fn open_loop(&mut self, round: &Round) {
        if round.exposes {
            self.touch();
        } else {
            self.settle();
        }
        self.haste.open.push(self.haste.pending);
    }

    pub(super) fn before(&mut self, step: &Step) {
        let Haste { pending, open, .. } = &mut self.haste;
        match step.operator {
            Block { .. } | If { .. } => open.push(*pending),
            Else => self.haste.join(),
            End => *pending = open.pop() == Some(true),
            Call { .. } | CallIndirect { .. } | Return | Unreachable => self.settle(),
            _ => {}
        }
    }

    fn touch(&mut self) {
        self.haste.pending = true;
        self.haste.open.iter_mut().rev().take_while(|open| !**open).for_each(|open| *open = true);
    }

    /// Ends the attempt if a sum is a NaN.
    fn settle(&mut self) {
        if self.tally() {
            let audit = self.layout.audit();
            let mut code = self.branch(true, BlockType::Empty);
            code.else_().i32_const(0).call(audit).unreachable().end();
            self.empty_sums();
        }
        self.haste.pending = false;
    }

    /// Pushes whether all sums are numbers, or returns false where they are known to be empty.
    pub(super) fn tally(&mut self) -> bool {
        let sums = if self.haste.pending { &self.haste.sums[..] } else { &[] };
        let code = &mut InstructionSink::new(&mut self.code);
        for (index, &(shape, [first, second])) in sums.iter().enumerate() {
            shape.add(code.local_get(first).local_get(second));
            shape.numbers(code.local_set(first), first);
            if shape.ty() == ValType::V128 {
                code.i32x4_all_true();
            }
            if index > 0 {
                code.i32_and();
            }
        }
        !sums.is_empty()
    }

    /// Being constants again, they need not be kept across a call.
    pub(super) fn empty_sums(&mut self) {
        let code = &mut InstructionSink::new(&mut self.code);
        for &(shape, [first, second]) in &self.haste.sums {
            shape.constant(code, 0, 0);
            code.local_tee(first).local_set(second);
        }
    }

    /// Deals with the exposed result on top of the stack.
    pub(super) fn expose(&mut self, shape: Shape) {
        let value = self.scratch(shape.ty());
        if let Some((_, sums)) = self.haste.sums.iter_mut().find(|(known, _)| *known == shape) {
            sums.reverse();
            let sum = sums[0];
            let code = &mut self.sink();
            shape.add(code.local_tee(value).local_get(sum).local_get(value));
            code.local_set(sum);
            self.touch();
        } else if shape.ty() == ValType::V128 {
            let code = &mut self.sink();
            shape.constant(code.local_tee(value), NAN_32, NAN_64);
            shape.numbers(code, value);
            code.v128_bitselect();
        } else {
            // Behind a branch, what waits for the value does not wait for the test.
            shape.numbers(self.sink().local_set(value), value);
            let code = &mut self.branch(true, BlockType::Result(shape.ty()));
            shape.constant(code.local_get(value).else_(), NAN_32, NAN_64);
            code.end();
        }
    }
}
