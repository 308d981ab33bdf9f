//! What a function's loops cost, and which locals each of them carries from round to round.

use wasmparser::Operator::*;

use super::body::Step;

/// A set of the first 128 locals. Compilers give the low numbers to the busiest ones.
pub(super) type Locals = u128;

fn only(local: u32) -> Locals {
    Locals::checked_shl(1, local).unwrap_or(0)
}

/// A loop.
pub(super) struct Round {
    /// How many steps lie between it and its `end`.
    pub(super) length: usize,
    /// Its steps, without those of the loops inside it.
    pub(super) fuel: u32,
    /// Whether a step inside it is exposed.
    pub(super) exposes: bool,
    /// The locals that it reads, and whose values matter as a round begins.
    pub(super) carried: Locals,
}

/// A construct whose `end` has been passed, going backwards.
#[derive(Default)]
struct Open {
    end: usize,
    is_loop: bool,
    /// What is live after its end.
    after: Locals,
    /// What is live on entering its `else`.
    otherwise: Option<Locals>,
    read: Locals,
    exposes: bool,
    fuel: u32,
}

/// Returns the function's own fuel, and its loops in order.
pub(super) fn survey(steps: &[Step]) -> (u32, Vec<Round>) {
    // For each `end`, whether it closes a loop.
    let (mut kinds, mut ends) = (Vec::new(), Vec::new());
    for step in steps {
        match step.operator {
            Block { .. } | If { .. } => kinds.push(false),
            Loop { .. } => kinds.push(true),
            End => ends.push(kinds.pop() == Some(true)),
            _ => {}
        }
    }

    // One pass is enough: going round again makes nothing live that was not already.
    let (mut open, mut loops, mut live) = (Vec::<Open>::new(), Vec::new(), 0);
    for (index, step) in steps.iter().enumerate().rev() {
        let target = |depth: u32| match &open[open.len() - 1 - depth as usize] {
            Open { is_loop: true, .. } => 0,
            Open { after, .. } => *after,
        };
        let mut inner = Open { exposes: step.exposed.is_some(), ..Open::default() };
        match &step.operator {
            End => open.push(Open {
                end: index,
                is_loop: ends.pop() == Some(true),
                after: live,
                ..inner
            }),
            Else => {
                let last = open.len() - 1;
                open[last].otherwise = Some(std::mem::replace(&mut live, open[last].after));
            }
            Block { .. } | If { .. } | Loop { .. } => {
                inner = open.pop().unwrap_or_default();
                if inner.is_loop {
                    let fuel = std::mem::take(&mut inner.fuel);
                    let (length, exposes) = (inner.end - index - 1, inner.exposes);
                    loops.push(Round { length, fuel, exposes, carried: live & inner.read });
                } else if matches!(step.operator, If { .. }) {
                    live |= inner.otherwise.unwrap_or(inner.after);
                }
            }
            &Br { relative_depth } => live = target(relative_depth),
            &BrIf { relative_depth } => live |= target(relative_depth),
            BrTable { targets } => {
                let depths = targets.targets().flatten().chain([targets.default()]);
                live = depths.fold(0, |live, depth| live | target(depth));
            }
            Return | Unreachable => live = 0,
            &LocalGet { local_index } => {
                inner.read = only(local_index);
                live |= inner.read;
            }
            &(LocalSet { local_index } | LocalTee { local_index }) => live &= !only(local_index),
            _ => {}
        }
        if let Some(innermost) = open.last_mut() {
            innermost.read |= inner.read;
            innermost.exposes |= inner.exposes;
            innermost.fuel += inner.fuel + 1;
        }
    }
    loops.reverse();
    (open.first().map_or(0, |function| function.fuel), loops)
}
