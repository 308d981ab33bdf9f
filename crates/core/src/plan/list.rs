//! The append role: each task fills a list of its own, and the lists are joined.

use serde::{Deserialize, Serialize};

use super::{Plan, PlanError, Role, Wiring, wiring::WiredPass};
use crate::{
    id::BufferIndex,
    layout::{Scalar, Type},
    reflection::Appending,
    spec::Append,
    text,
};

/// A list, and the counter that hands out its places.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct List {
    /// The buffer whose rows are the list.
    pub buffer: BufferIndex,
    /// The buffer that holds the counter, which may be the same.
    pub counter: BufferIndex,
    /// Where the counter is in it.
    pub offset: u32,
    /// The number of entries after which the job is done.
    pub stop_after: Option<u64>,
}

impl List {
    /// The order in which invocations reach a counter is a race. So the rewritten kernel notes, with
    /// each entry, who wrote it, and the entries are sorted by that key. It is four `u32`s: the
    /// workgroup's `z`, `y` and `x`, and one more than the invocation's index in it.
    pub const KEY_BYTES: u64 = 16;

    /// The bytes from one entry to the next when each has its key at its end.
    pub fn keyed_stride(stride: u64) -> u64 {
        stride.saturating_add(2 * Self::KEY_BYTES - 1) / Self::KEY_BYTES * Self::KEY_BYTES
    }

    /// Gives a plan its list. If tasks can each have their own, it returns how the kernel appends.
    pub(super) fn add<'a>(
        plan: &mut Plan,
        Append { list, counter, stop_after }: &Append,
        is_each: bool,
        wiring: &Wiring<'a>,
    ) -> Result<Option<&'a Appending>, PlanError> {
        let find = |target: &str| {
            let (name, field) = text::name_and_field(target);
            let index = wiring.first_called(name)?;
            let buffer = &wiring.buffers[index];
            let member = buffer.binding.ty.member(field);
            let (offset, ty) = member.ok_or_else(|| PlanError::UnknownMember(target.into()))?;
            match &plan.buffers[index] {
                _ if wiring.twins.iter().flatten().any(|&twin| twin == index) => {
                    Err(PlanError::Append(name.into(), "is swapped"))
                }
                own if own.input => Err(PlanError::Append(name.into(), "is given a value")),
                _ if !buffer.written => Err(PlanError::Append(name.into(), "is never written")),
                _ if !buffer.members_read.is_empty() => {
                    Err(PlanError::Append(name.into(), "has members that need a value"))
                }
                _ => Ok((index, offset, ty)),
            }
        };
        let ((buffer, start, ty), (counter_buffer, offset, counter_type)) =
            (find(list)?, find(counter)?);
        let rows = plan.buffers[buffer].rows;
        if ty.spine().is_none_or(|spine| u64::from(start + spine.offset) != rows.offset) {
            return Err(PlanError::NotList(list.clone()));
        }
        let in_header = counter_buffer != buffer || u64::from(offset) < rows.offset;
        if !(is_counter(counter_type) && in_header && plan.buffers[counter_buffer].bytes >= 4) {
            return Err(PlanError::NotCounter(counter.clone()));
        }
        let this = Self { buffer, counter: counter_buffer, offset, stop_after: *stop_after };
        this.check_stop(plan, is_each)?;

        let appending = this.appending(plan, wiring);
        let own = &mut plan.buffers[buffer];
        own.output = Some(own.name.clone());
        own.role = Role::Append { keyed: appending.is_some(), numbered: is_each };
        plan.list = Some(this);
        Ok(appending)
    }

    fn check_stop(&self, plan: &Plan, is_each: bool) -> Result<(), PlanError> {
        let (Some(wanted), list) = (self.stop_after, &plan.buffers[self.buffer]) else {
            return Ok(());
        };
        // How far past its last entry a job gets depends on its cut, and must not show.
        let mut others = plan.buffers.iter().enumerate().filter(|&(index, buffer)| {
            let is_count = index == self.counter && buffer.bytes == 4 && !is_each;
            index != self.buffer && !is_count
        });
        match others.find_map(|(_, buffer)| buffer.output.clone()) {
            _ if wanted == 0 => Err(PlanError::Zero("--stop-after")),
            _ if wanted > list.rows.len && !is_each => {
                Err(PlanError::ListTooShort { name: list.name.clone(), len: list.rows.len, wanted })
            }
            Some(name) => Err(PlanError::OutputWithStop(name)),
            None => Ok(()),
        }
    }

    /// How the list is appended to, if only one dispatch touches it or its counter, and that
    /// cannot tell a list of its own from the whole job's.
    fn appending<'a>(&self, plan: &Plan, wiring: &Wiring<'a>) -> Option<&'a Appending> {
        let of = |pass: &WiredPass<'a>| {
            pass.kernel.appends.iter().find(
                |&Appending { list, counter, offset, limit, .. }| {
                    (pass.buffers[*list], pass.buffers[*counter], *offset)
                        == (self.buffer, self.counter, self.offset)
                        && limit.is_none_or(|limit| {
                            u64::from(limit) >= plan.buffers[self.buffer].rows.len
                        })
                },
            )
        };
        let mut dispatches =
            plan.sequence().map(|position| &wiring.passes[position]).filter(|pass| {
                pass.used().any(|(_, buffer)| buffer == self.buffer || buffer == self.counter)
            });
        dispatches.next().filter(|_| dispatches.next().is_none()).and_then(of)
    }
}

/// Whether `ty` is a whole number, or begins with one and holds nothing that it could be taken for.
fn is_counter(ty: &Type) -> bool {
    match ty {
        Type::Scalar(scalar) => matches!(scalar, Scalar::U32 | Scalar::I32),
        Type::Array { element, .. } => matches!(**element, Type::Scalar(_)) && is_counter(element),
        Type::Struct { members, .. } => matches!(&members[..], [only] if is_counter(&only.ty)),
        Type::Vector { .. } | Type::Matrix { .. } => false,
    }
}
