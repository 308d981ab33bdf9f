//! What follows when a task finds that the plan guessed wrong.

use super::{Plan, Role};
use crate::{
    Program,
    reflection::{Fault, FaultKind},
};

/// What a fault means for its job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Revision {
    /// The plan is as it was, and the task's result stands.
    Unchanged,
    /// The plan has changed. Finished tasks stand, and the others run under the new plan.
    Continue,
    /// The plan has changed, and the job starts again from its inputs.
    Restart,
    /// The job fails, for this reason.
    Fail(String),
    /// No task of this plan can have met this fault.
    Impossible,
}

impl Plan {
    /// The most notices of dropped writes that a job collects.
    const NOTICES: usize = 32;

    /// Takes in a fault that a task met in one of the job's `kernels`.
    pub fn revise(&mut self, kernels: &[Program], fault: Fault) -> Revision {
        let Some(pass) = self.passes.get(fault.pass) else { return Revision::Impossible };
        let place = format!("{}:{}", kernels[pass.kernel].name, fault.line);
        let view = fault.binding.and_then(|binding| *pass.views.get(binding)?);
        let stray = match view {
            Some(view) if view.written => FaultKind::StrayWritten,
            _ => FaultKind::StrayRead,
        };
        let (items, is_cut) = (self.items, self.is_cut());
        match (fault.kind, view.map(|view| &mut self.buffers[view.buffer])) {
            (FaultKind::DroppedWrite, buffer) => {
                let array = buffer.map_or("an array".into(), |buffer| format!("`{}`", buffer.name));
                let notice = format!("{place}: a write past the end of {array} was dropped");
                if self.notices.len() < Self::NOTICES && !self.notices.contains(&notice) {
                    self.notices.push(notice);
                }
                Revision::Unchanged
            }
            (FaultKind::PastGuess, Some(buffer)) if buffer.guessed => Revision::Fail(format!(
                "{place}: the kernel indexes `{name}` past {len} elements, which was a guess of \
                 one for each invocation; state its size with --shape {name}=D0[,D1..]",
                name = buffer.name,
                len = buffer.rows.len,
            )),
            (FaultKind::StrayRead, Some(buffer))
                if matches!(buffer.role, Role::Split { written: false, .. }) =>
            {
                buffer.role = Role::Shared;
                Revision::Continue
            }
            // A pass that only reads a buffer does not know that another writes it.
            (kind, Some(buffer))
                if kind == stray && matches!(buffer.role, Role::Split { written: true, .. }) =>
            {
                // Sizes alone cannot always tell rows by invocation from rows by workgroup.
                let rows_per_item = buffer.rows.len / items.max(1);
                let by_workgroup = Role::Split { rows_per_item, written: true };
                let is_even = rows_per_item * items == buffer.rows.len;
                if is_even && !buffer.guessed && buffer.role != by_workgroup {
                    buffer.role = by_workgroup;
                    return Revision::Restart;
                }
                let name = buffer.name.clone();
                self.join(&format!("{place}: `{name}` is written, and used outside a task's rows"));
                Revision::Restart
            }
            (FaultKind::Gaps, Some(buffer))
                if is_cut && matches!(buffer.role, Role::Append { .. }) =>
            {
                let why = "is not written at just the places that its counter hands out";
                let why = format!("{place}: `{}` {why}", buffer.name);
                self.join(&why);
                Revision::Restart
            }
            _ => Revision::Impossible,
        }
    }

    /// Makes the job one task.
    pub(super) fn join(&mut self, why: &str) {
        self.items = 1;
        self.passes.iter_mut().for_each(|pass| pass.axis = None);
        self.notices.push(format!("{why}, so the job runs in one piece"));
        for buffer in &mut self.buffers {
            if matches!(buffer.role, Role::Split { .. } | Role::Reduce(_)) {
                buffer.role = if buffer.role.is_written() { Role::Whole } else { Role::Shared };
            }
        }
    }
}
