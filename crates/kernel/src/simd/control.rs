//! Writes control flow for a gang whose lanes may disagree.
//!
//! A uniform condition is a real branch. Any other runs each side that some lane takes, with the
//! mask cut down to those lanes. Lanes that leave a divergent block are *parked* with their results
//! until its end; if that leaves none, the code jumps to the nearest place where some are waiting.

use std::collections::HashMap;

use wasm_encoder::{BlockType, ValType};

use super::{
    DONE, HALTED, Layout, SUBGROUP_SIZE,
    emit::{Emitter, Local, lanes},
    shape::Shapes,
    watch,
};
use crate::lower::ir::{Label, Program, Region, Statement, Value};

/// Whether the code after something can be reached in this phase.
type Reached = bool;

/// A WebAssembly block that the code is inside.
enum Open<'p> {
    Plain,
    /// The rest of one side of a branch that splits the gang.
    Side,
    Block {
        label: Label,
        results: &'p [Value],
        parked: Option<Local>,
        left: bool,
    },
}

struct Phase<'p> {
    emit: Emitter<'p>,
    open: Vec<Open<'p>>,
    /// What the phase will return.
    next: Local,
    /// What is left until the next [tick](watch::tick).
    fuel: Local,
    /// The loops that the code is inside, each with its body.
    loops: Vec<&'p Region>,
}

/// Writes the phase that begins after `barrier`, or at the start.
pub(super) fn phase<'p>(
    program: &'p Program,
    shapes: &'p Shapes,
    layout: &'p Layout,
    barrier: Option<u32>,
) -> Emitter<'p> {
    let mut emit = Emitter::new(program, shapes, layout);
    let (index, frame, next) = (emit.index, emit.frame, emit.local(ValType::I32));
    let [width, invocations, frames, frame_stride] =
        [layout.width, layout.invocations, layout.frames, layout.frame_stride]
            .map(u32::cast_signed);
    let fuel = emit.local(ValType::I32);
    emit.code().global_get(watch::FUEL).local_set(fuel);
    emit.code().i32_const(frames).local_set(frame).loop_(BlockType::Empty).block(BlockType::Empty);
    emit.set_vectors(emit.mask, |emit, vector| {
        if emit.full {
            emit.code().v128_const(-1);
        } else {
            emit.code().v128_const(lanes(|lane| SUBGROUP_SIZE * vector + lane));
            emit.code()
                .i32_const(invocations)
                .local_get(index)
                .i32_sub()
                .i32x4_splat()
                .i32x4_lt_s();
        }
    });
    let mut phase = Phase { emit, open: vec![Open::Plain], next, fuel, loops: Vec::new() };
    phase.region(&program.body, barrier, |_, _| ());

    let mut emit = phase.emit;
    let mut code = emit.code();
    code.i32_const(DONE).local_set(next).end();
    code.local_get(frame).i32_const(frame_stride).i32_add().local_set(frame);
    code.local_get(index)
        .i32_const(width)
        .i32_add()
        .local_tee(index)
        .i32_const(invocations)
        .i32_lt_u()
        .br_if(0)
        .end();
    code.local_get(fuel).global_set(watch::FUEL).local_get(next).end();
    emit
}

fn holds(statement: &Statement, barrier: u32) -> bool {
    statement.any(&mut |inner| matches!(*inner, Statement::Barrier(own) if own == barrier))
}

impl<'p> Phase<'p> {
    fn begin(&mut self, open: Open<'p>) {
        self.emit.code().block(BlockType::Empty);
        self.open.push(open);
    }

    fn end(&mut self) -> Option<Open<'p>> {
        self.emit.code().end();
        self.open.pop()
    }

    /// How many blocks out the nearest place is where lanes wait.
    fn waiting(&self) -> u32 {
        let waits =
            |open: &Open<'_>| matches!(open, Open::Side | Open::Block { parked: Some(_), .. });
        self.open.iter().rev().position(waits).expect("lanes that leave wait somewhere") as u32
    }

    /// Whether lanes may leave `region` and wait further out.
    fn leaks(&self, region: &Region) -> bool {
        let waits_at = |label| {
            self.open.iter().any(|open| matches!(*open, Open::Block { label: own, parked: Some(_), .. } if own == label))
        };
        region.any(&mut |inner| matches!(*inner, Statement::Exit { label, .. } if waits_at(label)))
    }

    fn skip_if_none_is_left(&mut self) {
        let (mask, depth) = (self.emit.mask, self.waiting());
        self.emit.any(mask);
        self.emit.code().i32_eqz().br_if(depth);
    }

    /// Writes a region, from after the barrier `resume` if there is one, and then its `finish`.
    fn region(
        &mut self,
        region: &'p Region,
        resume: Option<u32>,
        finish: impl FnOnce(&mut Self, &'p [Value]),
    ) -> Reached {
        let start = resume
            .and_then(|barrier| region.statements.iter().position(|each| holds(each, barrier)));
        let statements = &region.statements[start.unwrap_or(0)..];
        let is_barrier = |each: &Statement| matches!(each, Statement::Barrier(_));
        let end = statements.iter().skip(1).position(is_barrier).map(|skipped| skipped + 2);
        let statements = &statements[..end.unwrap_or(statements.len())];
        let mut deaths = vec![Vec::new(); statements.len() + 1];
        for (value, position) in
            self.last_uses(statements, region.yields.as_deref().unwrap_or_default())
        {
            deaths[position].push(value);
        }
        let mut reached = region.yields.is_some();
        for (position, statement) in statements.iter().enumerate() {
            if !self.statement(statement, resume.filter(|_| position == 0)) {
                reached = false;
                break;
            }
            statement.outputs().into_iter().for_each(|output| self.emit.save(output));
            deaths[position].sort_unstable();
            deaths[position].drain(..).for_each(|value| self.emit.forget(value));
        }
        if let Some(yields) = region.yields.as_ref().filter(|_| reached) {
            finish(self, yields);
        }
        let mut rest = deaths.concat();
        rest.sort_unstable();
        rest.into_iter().for_each(|value| self.emit.forget(value));
        reached
    }

    /// For each value that `statements` define, the position of the last one that needs it.
    fn last_uses(&self, statements: &[Statement], yields: &[Value]) -> HashMap<Value, usize> {
        let mut last = HashMap::new();
        for (position, statement) in statements.iter().enumerate() {
            let mut used = |value| _ = last.get_mut(&value).map(|last| *last = position);
            statement.any(&mut |inner| {
                inner.for_each_input(&self.emit.program.values, &mut used);
                inner
                    .regions()
                    .iter()
                    .flat_map(|region| region.yields.iter().flatten())
                    .copied()
                    .for_each(&mut used);
                false
            });
            last.extend(statement.outputs().into_iter().map(|output| (output, position)));
        }
        yields
            .iter()
            .for_each(|value| _ = last.get_mut(value).map(|last| *last = statements.len()));
        last
    }

    fn statement(&mut self, statement: &'p Statement, resume: Option<u32>) -> Reached {
        let (was_full, leaks) =
            (self.emit.full, statement.regions().iter().any(|region| self.leaks(region)));
        let reached = match *statement {
            Statement::Barrier(_) if resume.is_some() => true,
            Statement::Barrier(barrier) => {
                let (next, depth) = (self.next, self.open.len() as u32 - 1);
                self.emit.code().i32_const(barrier.cast_signed() + 1).local_set(next).br(depth);
                false
            }
            Statement::Halt => {
                self.emit.code().i32_const(HALTED).return_();
                false
            }
            Statement::Round { toll, line } => {
                self.round(toll.cast_signed(), watch::suspicion(self.loops.len(), line));
                true
            }
            Statement::If { condition, ref arms, ref results } => {
                self.branch(condition, arms, results, resume)
            }
            Statement::Block { label, ref body, ref results } => {
                self.block(label, body, results, resume, leaks)
            }
            Statement::Loop { ref carried, ref initial, ref body } => {
                self.emit.full &= !leaks;
                self.loops.push(body);
                self.repeat(carried, initial, body, resume);
                self.loops.pop();
                false
            }
            Statement::Exit { label, ref values } => {
                self.exit(label, values);
                false
            }
            _ => {
                self.emit.straight(statement);
                true
            }
        };
        self.emit.full = was_full && !leaks;
        reached
    }

    fn round(&mut self, toll: i32, suspicion: i32) {
        let parked = self.open.iter().rev().find_map(|open| match *open {
            Open::Block { parked, results, .. } => Some((parked, results)),
            _ => None,
        });
        let (parked, results) = parked.unwrap_or_default();
        let body = self.loops[self.loops.len() - 1];
        let mut busy = self.emit.locals_in(body, if parked.is_some() { results } else { &[] });
        busy.extend(parked);
        self.emit.count_round(self.fuel, toll, suspicion, busy);
    }

    /// Gives `values` to `receivers`, all at once. If `masked`, lanes that are off keep theirs.
    fn assign(&mut self, receivers: &[Value], values: &[Value], masked: bool) {
        let (emit, mut targets) = (&mut self.emit, Vec::new());
        for (&receiver, &value) in receivers.iter().zip(values) {
            let (home, mask) = (emit.home(receiver), emit.mask);
            if !emit.is_varying(receiver) {
                emit.scalar(value);
                targets.push(home);
                continue;
            }
            for vector in emit.vectors() {
                emit.vector(value, vector);
                if masked {
                    emit.code().local_get(home + vector).local_get(mask + vector).v128_bitselect();
                }
                targets.push(home + vector);
            }
        }
        targets.into_iter().rev().for_each(|target| _ = emit.code().local_set(target));
    }

    /// Lanes that never arrive must not seem to need what the locals held before.
    fn zero(&mut self, results: &[Value]) {
        for &result in results {
            let home = self.emit.home(result);
            self.emit.set_vectors(home, |emit, _| _ = emit.code().v128_const(0));
        }
    }

    /// Adds the lanes that run to those in `others`.
    fn add_mask_to(&mut self, others: Local) {
        let mask = self.emit.mask;
        self.emit.set_vectors(others, |emit, vector| {
            _ = emit.code().local_get(others + vector).local_get(mask + vector).v128_or()
        });
    }

    fn set_mask(&mut self, lanes: Local) {
        self.emit
            .set_vectors(self.emit.mask, |emit, vector| _ = emit.code().local_get(lanes + vector));
    }

    fn exit(&mut self, label: Label, values: &[Value]) {
        let mut blocks = self.open.iter_mut().rev().zip(0..);
        let (results, parked, depth) = blocks
            .find_map(|(open, depth)| match open {
                Open::Block { label: own, results, parked, left } if *own == label => {
                    *left = true;
                    Some((*results, *parked, depth))
                }
                _ => None,
            })
            .expect("an exit is inside its block");
        self.assign(results, values, parked.is_some());
        parked.into_iter().for_each(|parked| self.add_mask_to(parked));
        let depth = if parked.is_some() { self.waiting() } else { depth };
        self.emit.code().br(depth);
    }

    fn block(
        &mut self,
        label: Label,
        body: &'p Region,
        results: &'p [Value],
        resume: Option<u32>,
        leaks: bool,
    ) -> Reached {
        let parked = self.emit.shapes.is_divergent(label).then(|| {
            self.zero(results);
            self.emit.new_vectors(|emit, _| _ = emit.code().v128_const(0))
        });
        results.iter().for_each(|&result| _ = self.emit.home(result));
        self.begin(Open::Block { label, results, parked, left: false });
        self.region(body, resume, |this, yields| this.exit(label, yields));
        let left = matches!(self.end(), Some(Open::Block { left: true, .. }));
        if let Some(parked) = parked {
            self.set_mask(parked);
            self.emit.free([parked]);
            if leaks {
                self.skip_if_none_is_left();
            }
        }
        if !left {
            self.emit.code().unreachable();
        }
        left
    }

    fn repeat(
        &mut self,
        carried: &[Value],
        initial: &[Value],
        body: &'p Region,
        resume: Option<u32>,
    ) {
        // The rest of a round that a barrier cut short comes before the loop proper.
        if resume.is_none() {
            self.assign(carried, initial, false);
        } else if !self.region(body, resume, |this, next| this.assign_fresh(carried, next)) {
            return;
        }
        self.emit.code().loop_(BlockType::Empty);
        self.open.push(Open::Plain);
        carried.iter().for_each(|&value| self.emit.save(value));
        self.region(body, None, |this, next| {
            this.assign(carried, next, false);
            this.emit.code().br(0);
        });
        self.end();
        self.emit.code().unreachable();
        carried.iter().for_each(|&value| self.emit.forget(value));
    }

    /// Assigns to carried values that are in the frame, and may be among `values` themselves.
    fn assign_fresh(&mut self, carried: &[Value], values: &[Value]) {
        carried.iter().for_each(|&value| self.emit.restore(value));
        self.assign(carried, values, false);
    }

    fn branch(
        &mut self,
        condition: Value,
        arms: &'p [Region; 2],
        results: &'p [Value],
        resume: Option<u32>,
    ) -> Reached {
        let finish = |this: &mut Self, yields: &[Value]| this.assign(results, yields, false);
        results.iter().for_each(|&result| _ = self.emit.home(result));
        if let Some(barrier) = resume {
            let taken = usize::from(!arms[0].statements.iter().any(|each| holds(each, barrier)));
            return self.region(&arms[taken], resume, finish);
        }
        if !self.emit.is_varying(condition) {
            let full = self.emit.full;
            self.emit.scalar(condition);
            match arms.iter().position(|arm| arm.is_rare) {
                Some(rare) => self.emit.expect(rare == 1),
                None => self.emit.code(),
            }
            .if_(BlockType::Empty);
            self.open.push(Open::Plain);
            let accepted = self.region(&arms[0], None, finish);
            self.emit.code().else_();
            self.emit.full = full;
            let rejected = self.region(&arms[1], None, finish);
            self.end();
            return accepted || rejected;
        }
        // A side that does nothing gives its results first, and to all lanes.
        let idle = arms.iter().position(|arm| arm.statements.is_empty());
        match idle.and_then(|side| arms[side].yields.as_ref()) {
            Some(yields) => finish(self, yields),
            None => self.zero(results),
        }
        for side in (0..2).filter(|&side| Some(side) != idle) {
            self.side(condition, side == 0, &arms[side], results, idle.is_some() || side == 1);
        }
        true
    }

    /// Runs `arm` on the lanes whose `condition` is `truth`, if there are any.
    fn side(
        &mut self,
        condition: Value,
        truth: bool,
        arm: &'p Region,
        results: &'p [Value],
        masked: bool,
    ) {
        let (mask, full, leaks) = (self.emit.mask, self.emit.full, self.leaks(arm));
        self.begin(Open::Plain);
        if self.emit.hint(condition, !truth) {
            if arm.is_rare { self.emit.expect(true) } else { self.emit.code() }.br_if(0);
        }
        let taken = self.emit.new_vectors(|emit, vector| {
            if !full {
                emit.code().local_get(mask + vector);
            }
            emit.vector(condition, vector);
            match (full, truth) {
                (true, true) => {}
                (true, false) => _ = emit.code().v128_not(),
                (false, true) => _ = emit.code().v128_and(),
                (false, false) => _ = emit.code().v128_andnot(),
            }
        });
        self.emit.any(taken);
        self.emit.code().i32_eqz();
        if arm.is_rare { self.emit.expect(true) } else { self.emit.code() }.br_if(0);
        // The lanes that go on after the arm. If it can lose none, that is all who are here.
        let after = self.emit.new_vectors(|emit, vector| {
            emit.code().local_get(mask + vector);
            if leaks {
                emit.code().local_get(taken + vector).v128_xor();
            }
        });
        self.set_mask(taken);
        self.emit.free([taken]);
        self.emit.full = false;
        self.begin(Open::Side);
        self.region(arm, None, |this, yields| {
            this.assign(results, yields, masked);
            if leaks {
                this.add_mask_to(after);
            }
        });
        self.end();
        self.set_mask(after);
        self.emit.free([after]);
        if leaks {
            self.skip_if_none_is_left();
        }
        self.end();
        self.emit.full = full && !leaks;
    }
}
