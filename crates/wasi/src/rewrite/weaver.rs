//! Writes a function's code with the meter woven in. Steps that need no change are copied as bytes.

use wasm_encoder::{BlockType, BranchHint, InstructionSink, ValType};
use wasmparser::Operator::*;

use super::{
    Layout, SHELVES,
    body::Step,
    loops::{Locals, Round},
    meter,
    nan::Haste,
};

/// An innermost loop is unrolled while it stays within this many steps, to check its fuel less.
const UNROLLED_STEPS: usize = 96;
const MAX_COPIES: usize = 4;
/// Once a function is this long, no more code is spent on its speed.
const LAVISH_BYTES: usize = 1 << 20;

pub(super) struct Weaver<'a> {
    pub(super) layout: Layout,
    /// The function's index in the original.
    index: u32,
    /// The types of the original's locals.
    locals: &'a [ValType],
    /// The local that holds the meter. The original's locals from here on move up by one.
    meter: u32,
    /// What the function takes from the meter's stack.
    frame: i64,
    pub(super) code: Vec<u8>,
    pub(super) hints: Vec<BranchHint>,
    /// The types of the locals that we add after the original's.
    pub(super) added: Vec<ValType>,
    /// Those of them that hold a value for a few instructions, one of each type.
    scratch: Vec<(ValType, u32)>,
    pub(super) haste: Haste,
}

impl<'a> Weaver<'a> {
    pub(super) fn new(
        layout: Layout,
        index: u32,
        locals: &'a [ValType],
        parameters: u32,
        frame: i64,
    ) -> Self {
        let (code, hints, added, scratch, haste) = Default::default();
        Self { layout, index, locals, meter: parameters, frame, code, hints, added, scratch, haste }
    }

    pub(super) fn sink(&mut self) -> InstructionSink<'_> {
        InstructionSink::new(&mut self.code)
    }

    /// `loops` are those among `steps`.
    pub(super) fn weave(&mut self, mut steps: &[Step], loops: &[Round]) {
        let (mut loops, mut previous) = (loops.iter(), None);
        while let Some(step) = steps.split_off_first() {
            let Loop { blockty } = step.operator else {
                self.step(step, previous.replace(step));
                continue;
            };
            previous = None;
            let round = loops.next().expect("each loop was surveyed");
            self.open_loop(round);
            let (body, rest) = steps.split_at(round.length);
            let plain = |step: &Step| !matches!(step.operator, Loop { .. } | BrTable { .. });
            let copies = (UNROLLED_STEPS / (round.length + 1)).min(MAX_COPIES);
            let worthwhile = copies > 1 && self.code.len() < LAVISH_BYTES;
            if worthwhile && blockty == wasmparser::BlockType::Empty && body.iter().all(plain) {
                self.unroll(body, round, copies);
                // The loop's own `end` closes the block around the copies.
                steps = rest;
            } else {
                self.code.extend(step.bytes);
                self.burn_round(round, 1);
            }
        }
    }

    /// Each copy is a block in place of the loop, so that going round again leads to the next copy.
    fn unroll(&mut self, body: &[Step], round: &Round, copies: usize) {
        self.sink().block(BlockType::Empty).loop_(BlockType::Empty);
        self.burn_round(round, copies as u32);
        for _ in 0..copies {
            self.sink().block(BlockType::Empty);
            self.haste.join();
            let (mut depth, mut previous) = (0, None);
            for step in body {
                let moved = |label: u32| if label > depth { label + 2 } else { label };
                match step.operator {
                    Br { relative_depth } => _ = self.sink().br(moved(relative_depth)),
                    BrIf { relative_depth } => _ = self.sink().br_if(moved(relative_depth)),
                    _ => self.step(step, previous),
                }
                depth += u32::from(matches!(step.operator, Block { .. } | If { .. }));
                depth -= u32::from(matches!(step.operator, End));
                previous = Some(step);
            }
            self.sink().br(2).end();
        }
        self.sink().br(0).end();
    }

    fn step(&mut self, step: &Step, previous: Option<&Step>) {
        self.before(step);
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
            // One of these may take as long as a great many other instructions.
            MemoryCopy { .. }
            | MemoryFill { .. }
            | MemoryInit { .. }
            | TableCopy { .. }
            | TableFill { .. }
            | TableInit { .. }
                if !matches!(
                    previous,
                    Some(Step { operator: I32Const { value: 0..1024 }, .. })
                ) =>
            {
                let length = self.scratch(ValType::I32);
                self.sink().local_tee(length);
                self.code.extend(step.bytes);
                let mut code = self.sink();
                code.local_get(meter).local_get(length).i64_extend_i32_u();
                code.i64_const(crate::abi::FUEL_SHIFT).i64_shl();
                self.burn(0, false);
            }
            _ => self.code.extend(step.bytes),
        }
        if let Some(shape) = step.exposed {
            self.expose(shape);
        }
    }

    pub(super) fn add_local(&mut self, ty: ValType) -> u32 {
        self.added.push(ty);
        (self.locals.len() + self.added.len()) as u32
    }

    pub(super) fn scratch(&mut self, ty: ValType) -> u32 {
        let known = self.scratch.iter().find(|(known, _)| *known == ty).map(|&(_, local)| local);
        known.unwrap_or_else(|| {
            let local = self.add_local(ty);
            self.scratch.push((ty, local));
            local
        })
    }

    /// Opens an `if`, with a hint on whether its condition tends to hold.
    pub(super) fn branch(&mut self, likely: bool, ty: BlockType) -> InstructionSink<'_> {
        let branch_func_offset = self.code.len() as u32;
        self.hints.push(BranchHint { branch_func_offset, branch_hint_value: likely.into() });
        let mut code = self.sink();
        code.if_(ty);
        code
    }

    /// Takes a condition from the stack.
    ///
    /// Cranelift keeps a value that outlives a call in memory, however seldom the call is made. So
    /// the locals that a loop works on wait in globals meanwhile, and come back as new values.
    fn refuel_if(&mut self, carried: Locals, in_loop: bool) {
        let (meter, layout, site) =
            (self.meter, self.layout, if in_loop { self.index + 1 } else { 0 });
        let mut shelves = SHELVES.map(|ty| (ty, layout.shelf(ty)));
        let mut shelved = Vec::new();
        let carried = if self.code.len() < LAVISH_BYTES { carried } else { 0 };
        for (local, ty) in (0..Locals::BITS).zip(self.locals) {
            let shelf =
                shelves.iter_mut().find(|shelf| carried >> local & 1 != 0 && shelf.0 == *ty);
            let global = shelf.and_then(|(_, free)| free.next());
            shelved.extend(global.map(|global| (local + u32::from(local >= meter), global)));
        }
        // There is no branch inside, as the hint would not cover what came after it.
        let mut code = self.branch(false, BlockType::Empty);
        for &(local, global) in &shelved {
            code.local_get(local).global_set(global);
        }
        if self.tally() {
            self.sink().call(layout.audit());
            self.empty_sums();
        }
        let mut code = self.sink();
        code.local_get(meter).i32_const(site.cast_signed()).call(layout.refuel()).local_set(meter);
        for &(local, global) in &shelved {
            code.global_get(global).local_set(local);
        }
        code.end();
    }

    /// Takes the meter and an amount of fuel from the stack.
    fn burn(&mut self, carried: Locals, in_loop: bool) {
        let meter = self.meter;
        self.sink().i64_sub().local_tee(meter).i64_const(0).i64_lt_s();
        self.refuel_if(carried, in_loop);
    }

    fn burn_round(&mut self, round: &Round, copies: u32) {
        let meter = self.meter;
        self.sink().local_get(meter).i64_const(meter::fuel(round.fuel * copies));
        self.burn(round.carried, true);
    }

    pub(super) fn enter(&mut self, fuel: u32) {
        let (meter, frame) = (self.meter, self.frame);
        self.sink()
            .local_get(meter)
            .i64_const(meter::fuel(fuel) + frame)
            .i64_sub()
            .local_set(meter);
        if frame != 0 {
            self.sink().local_get(meter).i64_const(meter::SPENT).i64_and().i64_const(0).i64_ne();
            self.refuel_if(0, false);
        }
    }

    /// Pushes the meter, with this function's frame given back.
    pub(super) fn leave(&mut self) -> InstructionSink<'_> {
        let (meter, frame) = (self.meter, self.frame);
        let mut code = self.sink();
        code.local_get(meter).i64_const(frame).i64_add();
        code
    }
}
