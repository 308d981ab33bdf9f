//! Puts fuel in loops, so that every dispatch ends.
//!
//! Each round burns its loop's toll from a tank, and an empty tank ends every loop that draws on
//! it. The invocation then runs to its end on what it has, and reports an overrun. A loop that
//! decides whether a barrier is reached needs a tank that WGSL's analysis finds uniform.
//!
//! Our own back ends can ask their host for the time instead, so they only hear of each round.

use naga::{
    AddressSpace, BinaryOperator as Op, Block, Expression, FunctionArgument, Handle, Literal,
    MathFunction, Scalar, Span, Statement, TypeInner,
};

use super::{
    Rewritten, Target, Variant, build,
    builder::{Builder, Value},
    copy::Copier,
    cost::{Costs, Loop, Toll},
    faults::STRAYED,
    globals,
};
use crate::{
    Kernel,
    abi::{Parameter, Status},
    admit::{barriers_are_uniform, ir},
    counted::Counted,
};

/// The loops that are tried one by one, each at the cost of a rewrite.
const TRIALS: usize = 32;
/// An innermost loop with a toll up to this is unrolled, so that its fuel is checked less often.
const TIGHT: u32 = 12;
const UNROLLED: u32 = 4;
/// The most parameters that WGSL allows a function.
const PARAMETERS: usize = 255;

/// What a loop draws on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tank {
    /// The invocation's private variable, which is never uniform.
    Own,
    /// A variable of the entry point that is passed down by pointer. It is uniform if every loop
    /// that draws on it is, at every call.
    Common,
    /// A variable that is filled each time the loop begins, and so is as uniform as the loop. Such
    /// loops multiply when they nest, so each gets this root of the fuel.
    Apart(u32),
}

/// Rewrites a kernel with the best tanks that leave its barriers uniform.
pub(super) fn with_fuel(kernel: &Kernel, variant: &Variant, costs: &Costs) -> Rewritten {
    // The loops that are `shared` draw on that tank, and the rest on their own.
    let attempt = |costs: &Costs, shared: &[bool], tank| {
        let tanks = |position: usize| if shared[position] { tank } else { Tank::Own };
        build(kernel, variant, Target::Wgsl, costs, &tanks)
    };
    let is_legal = |built: &Rewritten| {
        built.module.functions.iter().all(|(_, it)| it.arguments.len() <= PARAMETERS)
            && barriers_are_uniform(&built.module)
    };
    // The loops that hold a barrier, or that decide whether one is reached.
    let steering = |costs: &Costs| {
        let mut shared = vec![true; costs.loops.len()];
        let loops = costs.loops.iter().enumerate();
        for (position, _) in loops.filter(|(_, it)| it.toll != Toll::Free && !it.waits).take(TRIALS)
        {
            shared[position] = false;
            shared[position] = !is_legal(&attempt(costs, &shared, Tank::Apart(1)));
        }
        shared
    };
    let in_common = |shared: Vec<_>| Some(attempt(costs, &shared, Tank::Common)).filter(is_legal);
    in_common(costs.loops.iter().map(|each| each.waits).collect())
        .or_else(|| in_common(steering(costs)))
        .unwrap_or_else(|| {
            let costs = Costs::with_checked_nests(kernel);
            let shared = steering(&costs);
            let depth = attempt(&costs, &shared, Tank::Apart(1)).apart;
            attempt(&costs, &shared, Tank::Apart(depth))
        })
}

impl Copier<'_, '_> {
    pub(super) fn repeat(
        &mut self,
        body: &Block,
        continuing: &Block,
        break_if: Option<Handle<Expression>>,
        span: Span,
    ) {
        let position = self.rewriter.loops;
        self.rewriter.loops += 1;
        let copy = |this: &mut Self, first: Block, rounds: u32| {
            let outer = this.new.swap_block(first);
            for _ in 1..rounds {
                this.statements(body);
                this.statements(continuing);
            }
            this.statements(body);
            let body = this.new.swap_block(Block::new());
            this.statements(continuing);
            let break_if = break_if.map(|condition| this.operand(condition));
            let continuing = this.new.swap_block(outer);
            this.new.push(Statement::Loop { body, continuing, break_if });
        };
        let Loop { toll, is_checked, .. } = self.rewriter.costs.loops[position];
        let (toll, is_prepaid) = match toll {
            Toll::Free => return copy(self, Block::new(), 1),
            Toll::Once(toll) => (toll, true),
            Toll::EachRound(toll) => (toll, false),
        };
        let line = Status::line_bits(self.rewriter.kernel.lines.line(span));
        if let Some(signals) = self.rewriter.signals {
            let arguments = [toll, line].map(|value| self.new.u32(value)).into();
            let call = Statement::Call { function: signals.round, arguments, result: None };
            return copy(self, Block::from_vec(vec![call]), 1);
        }

        let kind = (self.rewriter.tanks)(position);
        let (tank, full) = self.tank(kind);
        let is_plain = |statement: &Statement| {
            !ir::continues(statement)
                && !ir::any(statement, |it| matches!(it, Statement::Loop { .. }))
        };
        let is_tight = toll <= TIGHT && kind == Tank::Own && break_if.is_none();
        let rounds =
            if is_tight && body.iter().chain(continuing).all(is_plain) { UNROLLED } else { 1 };
        let before = self.new.load(tank);
        let counted = Counted::of(self.old, body, continuing).filter(Counted::is_steady);
        let outer_depth = std::mem::take(&mut self.effects.apart);
        let is_apart = matches!(kind, Tank::Apart(_));
        if is_prepaid {
            let [toll, zero] = [toll, 0].map(|value| self.new.u32(value));
            let left = burn(&mut self.new, tank, toll);
            let condition = self.new.binary(left, Op::NotEqual, zero);
            let outer = self.new.swap_block(Block::new());
            copy(self, Block::new(), 1);
            let accept = self.new.swap_block(outer);
            self.new.push(Statement::If { condition, accept, reject: Block::new() });
        } else if let Some(counted) = counted.filter(|_| !(is_apart || is_checked)) {
            let toll = self.new.u32(toll);
            let start = self.shorten(&counted, before, toll);
            copy(self, Block::new(), rounds);
            let counter = self.new.leaf(Expression::LocalVariable(counted.counter));
            let end = self.new.load(counter);
            let rounds = distance(&mut self.new, start, end);
            let burnt = self.new.binary(rounds, Op::Multiply, toll);
            burn(&mut self.new, tank, burnt);
        } else {
            let (own, toll) =
                (self.new.global(self.rewriter.globals.tank), self.new.u32(toll * rounds));
            let check = self.new.nested(|new| {
                // The loops around this one must run dry too, but in a check of their own.
                if is_apart {
                    let (had, one) = (new.load(own), new.u32(1));
                    let (left, last) =
                        (burn(new, own, toll), new.math(MathFunction::Min, had, one));
                    let left = new.math(MathFunction::Max, left, last);
                    new.store(own, left);
                }
                let (left, zero) = (burn(new, tank, toll), new.u32(0));
                let is_empty = new.binary(left, Op::Equal, zero);
                new.when(is_empty, |new| new.push(Statement::Break));
            });
            copy(self, check, rounds);
        }
        self.effects.apart = outer_depth.max(self.effects.apart + u32::from(is_apart));
        self.blame(tank, before, full, line);
    }

    /// The pointer to a tank, and what that holds when it is full.
    fn tank(&mut self, kind: Tank) -> (Value, Value) {
        let fuel = self.new.parameter(Parameter::Workgroups, Some(Parameter::FUEL));
        match kind {
            Tank::Own => (self.new.global(self.rewriter.globals.tank), fuel),
            Tank::Common => (self.common_tank(), fuel),
            Tank::Apart(root) => {
                let word = globals::word(&mut self.rewriter.module);
                let new = &mut self.new;
                let fuel = new.value(Expression::As { expr: fuel, target: Scalar::F32 });
                let power = new.leaf(Expression::Literal(Literal::F32(1.0 / root as f32)));
                let share = new.math(MathFunction::Pow, fuel, power);
                let share = new.value(Expression::As { expr: share, target: Scalar::U32 });
                let tank = new.local(word);
                new.store(tank, share);
                (tank, share)
            }
        }
    }

    /// The pointer to the common tank, which this makes the function's last parameter.
    pub(super) fn common_tank(&mut self) -> Value {
        if !std::mem::replace(&mut self.effects.takes_tank, true) {
            let base = globals::word(&mut self.rewriter.module);
            let pointer = TypeInner::Pointer { base, space: AddressSpace::Function };
            let ty = globals::unnamed(&mut self.rewriter.module, pointer);
            let tank = FunctionArgument { name: Some("tank".into()), ty, binding: None };
            self.new.function.arguments.push(tank);
        }
        self.new.leaf(Expression::FunctionArgument(self.new.function.arguments.len() as u32 - 1))
    }

    /// Lowers the limit of a loop to one round more than there is `fuel` for, so that its rounds
    /// need no check. Returns what its counter starts as.
    fn shorten(&mut self, counted: &Counted<'_>, fuel: Value, toll: Value) -> Value {
        counted.opening().for_each(|old| self.evaluate(old));
        let [start, limit, runs] =
            [counted.first, counted.limit, counted.condition].map(|old| self.operand(old));
        let target = self.old.type_of(counted.first).scalar().expect("a counter is an integer");
        let new = &mut self.new;
        let (paid, one) = (new.binary(fuel, Op::Divide, toll), new.u32(1));
        let (allowed, wanted) = (new.binary(paid, Op::Add, one), distance(new, start, limit));
        let rounds = new.math(MathFunction::Min, allowed, wanted);
        let rounds = new.value(Expression::As { expr: rounds, target });
        let end = new.binary(start, Op::Add, rounds);
        let end = new.select(runs, end, limit);
        self.limits.insert(counted.condition, end);
        start
    }

    /// Notes the loop that has just ended, if the tank ran dry in it. The one to blame is the
    /// innermost that began with over half of the fuel: those inside it kept ending.
    fn blame(&mut self, tank: Value, before: Value, full: Value, line: u32) {
        let (globals, new) = (&self.rewriter.globals, &mut self.new);
        let (left, [zero, two]) = (new.load(tank), [0, 2].map(|value| new.u32(value)));
        let is_empty = new.binary(left, Op::Equal, zero);
        new.when(is_empty, |new| {
            let [overrun, fault] = [globals.overrun, globals.fault].map(|it| new.global(it));
            let (known, fault) = (new.load(overrun), new.load(fault));
            let [likely, certain, strayed] =
                [Status::LIKELY, Status::CERTAIN, STRAYED].map(|value| new.u32(value));
            // A stray read gives zero, on which a sound kernel may loop for ever.
            let (is_sound, is_known) =
                (new.binary(fault, Op::Less, strayed), new.binary(known, Op::Greater, zero));
            let is_cause = new.binary(is_sound, Op::InclusiveOr, is_known);
            let (is_open, had_fuel) =
                (new.binary(known, Op::Less, certain), new.binary(before, Op::Greater, zero));
            let is_news = new.binary(is_open, Op::And, had_fuel);
            let is_news = new.binary(is_news, Op::And, is_cause);
            let half = new.binary(full, Op::Divide, two);
            let began_early = new.binary(before, Op::Greater, half);
            let (degree, line) = (new.select(began_early, certain, likely), new.u32(line));
            let code = new.binary(degree, Op::InclusiveOr, line);
            let code = new.select(is_news, code, known);
            new.store(overrun, code);
        });
    }
}

/// Takes up to `amount` out of a tank, and returns what is left.
fn burn(new: &mut Builder, tank: Value, amount: Value) -> Value {
    let fuel = new.load(tank);
    let enough = new.math(MathFunction::Max, fuel, amount);
    let left = new.binary(enough, Op::Subtract, amount);
    new.store(tank, left);
    left
}

/// The steps from one integer up to another, as a `u32`.
fn distance(new: &mut Builder, from: Value, to: Value) -> Value {
    let [from, to] = [from, to].map(|expr| new.value(Expression::As { expr, target: Scalar::U32 }));
    new.binary(to, Op::Subtract, from)
}
