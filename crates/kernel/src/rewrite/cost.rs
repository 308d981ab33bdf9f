//! Estimates what code costs, and finds the loops that are provably too small to need fuel.

use naga::{AddressSpace, Block, Expression, Handle, Statement};

use super::Target;
use crate::{
    Kernel,
    admit::ir,
    chain::Typed,
    counted::{self, Counted, Writes},
};

/// The operations that one unit of fuel pays for.
const UNIT: u64 = 16;
/// What an access to a buffer counts for. It may wait far longer than arithmetic does.
const BUFFER_ACCESS: u64 = 48;
/// What a barrier, a built-in function or an access to workgroup memory counts for.
const SLOW_OPERATION: u64 = 8;
/// The most operations in a loop whose rounds are not checked.
const SMALL_LOOP: u64 = 1 << 18;
/// The most in one that is free although others have fuel. A loop around it pays for it in every
/// round, also in those that skip it.
const FREE_LOOP: u64 = 1 << 9;
/// The most in an invocation, with all such loops. Past it, every loop has fuel.
const SMALL_KERNEL: u64 = 1 << 23;
/// The most rounds that are counted to find a loop small.
const SMALL_ROUNDS: u32 = 4096;

/// What a kernel costs.
pub(super) struct Costs {
    /// Its loops, in the order in which they begin.
    pub(super) loops: Vec<Loop>,
    /// The fuel that an invocation is worth, with one round of each loop that is not free.
    pub(super) fixed: u32,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Loop {
    pub(super) toll: Toll,
    /// Whether it holds a barrier.
    pub(super) waits: bool,
    /// Whether each round must look at its tank, even if the rounds can be counted beforehand.
    pub(super) is_checked: bool,
}

/// The fuel that a loop burns.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Toll {
    #[default]
    Free,
    /// It pays this for all its rounds before the first, and so keeps its constant bounds.
    Once(u32),
    EachRound(u32),
}

#[derive(Clone, Copy, Default)]
struct Cost {
    operations: u64,
    waits: bool,
    burns: bool,
}

#[derive(Clone, Copy)]
struct Rules {
    small_loop: u64,
    free_loop: u64,
    /// Whether a loop [is checked](Loop::is_checked) if it holds one that burns fuel.
    checks_nests: bool,
}

struct Walk<'a> {
    scope: Typed<'a>,
    writes: Writes,
    callees: &'a [Cost],
    loops: &'a mut Vec<Loop>,
    rules: Rules,
}

impl Rules {
    const LENIENT: Self =
        Self { small_loop: SMALL_LOOP, free_loop: SMALL_LOOP, checks_nests: false };
}

impl Costs {
    pub(super) fn of(kernel: &Kernel, target: Target) -> Self {
        let lenient = Self::bounded(kernel, Rules::LENIENT);
        match target {
            Target::Wgsl if lenient.burns_fuel() => {
                Self::bounded(kernel, Rules { free_loop: FREE_LOOP, ..Rules::LENIENT })
            }
            _ => lenient,
        }
    }

    /// The costs for tanks that are filled each time their loop begins, which only a check in the
    /// loops around them can bound.
    pub(super) fn with_checked_nests(kernel: &Kernel) -> Self {
        Self::bounded(kernel, Rules { checks_nests: true, ..Rules::LENIENT })
    }

    pub(super) fn burns_fuel(&self) -> bool {
        self.loops.iter().any(|each| each.toll != Toll::Free)
    }

    fn bounded(kernel: &Kernel, rules: Rules) -> Self {
        Some(Self::with(kernel, rules))
            .filter(|costs| u64::from(costs.fixed) * UNIT <= SMALL_KERNEL)
            .unwrap_or_else(|| Self::with(kernel, Rules { small_loop: 0, ..rules }))
    }

    fn with(kernel: &Kernel, rules: Rules) -> Self {
        let (mut loops, mut functions) = (Vec::new(), Vec::new());
        for scope in kernel.admitted.functions() {
            let (writes, callees) = (counted::writes(scope), &functions[..]);
            let mut walk = Walk { scope, writes, callees, loops: &mut loops, rules };
            let mut cost = walk.block(&scope.function.body);
            for (_, variable) in scope.function.local_variables.iter() {
                cost +=
                    work(scope.module.types[variable.ty].inner.size(scope.module.to_ctx()) / 16);
            }
            functions.push(cost);
        }
        Self { loops, fixed: fuel(functions[functions.len() - 1].operations) }
    }
}

/// At most a quarter of a `u32`, so that sums with a tank's content do not wrap.
fn fuel(operations: u64) -> u32 {
    operations.div_ceil(UNIT).clamp(1, 1 << 30) as u32
}

fn work(operations: impl Into<u64>) -> Cost {
    Cost { operations: operations.into(), ..Cost::default() }
}

impl std::ops::AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.operations = self.operations.saturating_add(other.operations);
        self.waits |= other.waits;
        self.burns |= other.burns;
    }
}

impl Walk<'_> {
    fn block(&mut self, block: &Block) -> Cost {
        let mut cost = Cost::default();
        block.iter().for_each(|statement| cost += self.statement(statement));
        cost
    }

    fn statement(&mut self, statement: &Statement) -> Cost {
        let mut cost = work(1u64);
        match *statement {
            Statement::Emit(ref range) => {
                return work(range.clone().map(|value| self.expression(value)).sum::<u64>());
            }
            Statement::Loop { ref body, ref continuing, .. } => {
                let position = self.loops.len();
                self.loops.push(Loop::default());
                cost += self.block(body);
                cost += self.block(continuing);
                let Rules { small_loop, free_loop, checks_nests } = self.rules;
                let is_checked = checks_nests && cost.burns;
                let most = (small_loop / cost.operations).min(SMALL_ROUNDS.into()) as u32;
                let counted = Counted::of(self.scope, body, continuing).filter(|_| !is_checked);
                let rounds = counted.and_then(|counted| counted.rounds(&self.writes, most));
                let toll = match rounds.map(|rounds| cost.operations * u64::from(rounds)) {
                    None => Toll::EachRound(fuel(cost.operations)),
                    Some(whole) if whole > free_loop => Toll::Once(fuel(whole)),
                    Some(whole) => {
                        cost.operations = whole;
                        Toll::Free
                    }
                };
                cost.burns |= toll != Toll::Free;
                self.loops[position] = Loop { toll, waits: cost.waits, is_checked };
            }
            Statement::Store { pointer, .. } | Statement::Atomic { pointer, .. } => {
                cost += work(self.access(pointer));
            }
            Statement::ControlBarrier(_)
            | Statement::MemoryBarrier(_)
            | Statement::WorkGroupUniformLoad { .. } => {
                cost += Cost { waits: true, ..work(SLOW_OPERATION) };
            }
            Statement::Call { function, .. } => cost += self.callees[function.index()],
            // Lanes that disagree take every side of a branch.
            _ => ir::blocks(statement).into_iter().for_each(|block| cost += self.block(block)),
        }
        cost
    }

    fn expression(&self, value: Handle<Expression>) -> u64 {
        match self.scope.function.expressions[value] {
            _ if self.scope.is_pointer(value) => 1,
            Expression::Load { pointer } => self.access(pointer),
            Expression::Math { .. } => SLOW_OPERATION,
            _ => u64::from(self.scope.type_of(value).size(self.scope.module.to_ctx())).div_ceil(8),
        }
    }

    fn access(&self, pointer: Handle<Expression>) -> u64 {
        let (module, ty) = (self.scope.module, self.scope.type_of(pointer));
        let pointee = ty.pointer_base_type().expect("an access goes through a pointer");
        let words = u64::from(pointee.inner_with(&module.types).size(module.to_ctx())) / 4;
        match ty.pointer_space() {
            Some(AddressSpace::Storage { .. }) => BUFFER_ACCESS + words,
            Some(AddressSpace::WorkGroup) => SLOW_OPERATION + words,
            _ => words / 2,
        }
    }
}
