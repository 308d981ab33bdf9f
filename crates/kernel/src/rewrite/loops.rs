//! A stray read gives zero, on which a sound kernel may loop for ever. Its task is void anyway, so
//! an invocation that has strayed leaves its loops, in a way that keeps barriers uniform.

use naga::{
    AddressSpace, BinaryOperator as Op, Block, Expression, Handle, Scalar, Statement,
    StorageAccess, TypeInner,
};

use super::{
    Rewritten, Target, Variant, build, builder::Value, copy::Copier, faults::STRAYED, globals,
};
use crate::{Kernel, admit::barriers_are_uniform, counted::Counted};

/// The rounds of a loop between two looks at whether any of the workgroup has strayed.
const ROUNDS: u32 = 64;
/// The loops that are tried one by one, each at the cost of a rewrite or two.
const TRIALS: usize = 32;
/// What devices' limits on workgroup memory are multiples of.
const WORKGROUP_QUANTUM: u64 = 16 << 10;

/// How a loop is left after a stray.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Exit {
    /// It is not.
    Never,
    /// By each invocation that has strayed: at once, or if the rounds are settled, by not starting.
    Alone,
    /// By the whole workgroup, within some rounds.
    Together,
}

/// Picks a loop's exit from its position among all loops, and from whether it has a barrier.
pub(super) type Exits<'a> = &'a dyn Fn(usize, bool) -> Exit;

/// Rewrites a kernel with a way out of every loop that can have one.
pub(super) fn with_exits(kernel: &Kernel, variant: &Variant) -> Rewritten {
    if !variant.buffers.iter().any(|held| held.split) {
        return build(kernel, variant, Target::Wgsl, &|_, _| Exit::Never);
    }
    // Leaving together takes a word of workgroup memory, and barriers that slow some devices down.
    let bytes = kernel.admitted.workgroup_bytes;
    let has_room = bytes == 0 || !bytes.is_multiple_of(WORKGROUP_QUANTUM);
    let uniform =
        if has_room && rows_steer_barriers(kernel, variant) { Exit::Together } else { Exit::Never };
    let attempt = |exits: Exits<'_>| {
        Some(build(kernel, variant, Target::Wgsl, exits))
            .filter(|built| barriers_are_uniform(&built.module))
    };
    if let Some(rewritten) = attempt(&|_, waits| if waits { uniform } else { Exit::Alone }) {
        return rewritten;
    }

    // Some loop without a barrier decides whether one is reached.
    let mut loops = 0;
    for scope in kernel.admitted.functions() {
        scope.for_each_statement(|each, _| {
            loops += usize::from(matches!(each, Statement::Loop { .. }))
        });
    }
    let mut exits = vec![Exit::Never; loops];
    for position in 0..loops.min(TRIALS) {
        for exit in [Exit::Alone, uniform, Exit::Never] {
            exits[position] = exit;
            if exit == Exit::Never || attempt(&|position, _| exits[position]).is_some() {
                break;
            }
        }
    }
    build(kernel, variant, Target::Wgsl, &|position, _| exits[position])
}

/// Whether what a split buffer holds may decide how often a barrier is reached.
fn rows_steer_barriers(kernel: &Kernel, variant: &Variant) -> bool {
    let mut broadcasts = false;
    for scope in kernel.admitted.functions() {
        scope.for_each_statement(|statement, _| {
            broadcasts |= matches!(statement, Statement::WorkGroupUniformLoad { .. });
        });
    }
    // Loads from a writable buffer are not uniform, so this fails if a barrier depends on one.
    let mut module = kernel.admitted.module.clone();
    let buffers = kernel.reflection.bindings.iter().zip(&variant.buffers);
    for (buffer, _) in buffers.filter(|(_, held)| held.split) {
        let own = module.global_variables.fetch_if(|each| each.name.as_ref() == Some(&buffer.name));
        if let Some(own) = own {
            let access = StorageAccess::LOAD | StorageAccess::STORE;
            module.global_variables[own].space = AddressSpace::Storage { access };
        }
    }
    broadcasts || !barriers_are_uniform(&module)
}

impl Copier<'_, '_> {
    pub(super) fn repeat(
        &mut self,
        body: &Block,
        continuing: &Block,
        break_if: Option<Handle<Expression>>,
    ) {
        let is_settled = break_if.is_none()
            && Counted::of(self.old, body, continuing).is_some_and(|counted| counted.is_settled());
        let outer = std::mem::take(&mut self.effects);
        let body = self.block(body);
        let before = self.new.swap_block(Block::new());
        self.statements(continuing);
        let break_if = break_if.map(|condition| self.operand(condition));
        let continuing = self.new.swap_block(before);
        let inner = self.effects;
        self.effects |= outer;
        let may_go_astray = inner.strays && !is_settled;

        let exit = (self.rewriter.exits)(self.rewriter.loops, inner.synchronises);
        self.rewriter.loops += 1;
        let before = self.new.swap_block(Block::new());
        match exit {
            Exit::Alone if may_go_astray => {
                let strayed = self.compare_fault(Op::GreaterEqual);
                self.new.when(strayed, |new| new.push(Statement::Break));
            }
            Exit::Together => self.leave_together(),
            Exit::Alone | Exit::Never => {}
        }
        let mut checked = self.new.swap_block(before);
        checked.extend_block(body);
        let repeat = Statement::Loop { body: checked, continuing, break_if };
        if exit == Exit::Alone && !may_go_astray {
            let sound = self.compare_fault(Op::Less);
            self.new.when(sound, |new| new.push(repeat));
        } else {
            self.new.push(repeat);
        }
    }

    /// Compares the invocation's fault with the least that a stray has.
    fn compare_fault(&mut self, op: Op) -> Value {
        let (fault, strayed) =
            (self.new.global(self.rewriter.globals.fault), self.new.u32(STRAYED));
        let fault = self.new.load(fault);
        self.new.binary(fault, op, strayed)
    }

    /// Breaks if any of the workgroup has strayed. The count of rounds outlasts the loop and stays
    /// full after a break, so nested loops do not multiply the wait.
    fn leave_together(&mut self) {
        let module = &mut self.rewriter.module;
        let word = globals::unnamed(module, TypeInner::Scalar(Scalar::U32));
        let flag = *self.rewriter.strayed.get_or_insert_with(|| {
            globals::variable(module, "pitchin_strayed", AddressSpace::WorkGroup, word)
        });
        let strayed = self.compare_fault(Op::GreaterEqual);
        let new = &mut self.new;
        let (count, [zero, one, full]) = (new.local(word), [0, 1, ROUNDS].map(|n| new.u32(n)));
        let rounds = new.load(count);
        let condition = new.binary(rounds, Op::Equal, full);
        let accept = new.nested(|new| {
            let pointer = new.global(flag);
            new.when(strayed, |new| new.store(pointer, one));
            let result = new.leaf(Expression::WorkGroupUniformLoadResult { ty: word });
            new.push(Statement::WorkGroupUniformLoad { pointer, result });
            let any = new.binary(result, Op::Equal, one);
            new.when(any, |new| new.push(Statement::Break));
            new.store(count, zero);
        });
        let reject = new.nested(|new| {
            let more = new.binary(rounds, Op::Add, one);
            new.store(count, more);
        });
        new.push(Statement::If { condition, accept, reject });
    }
}
