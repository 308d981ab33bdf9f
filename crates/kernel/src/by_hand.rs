//! What a rewritten kernel does besides its author's work, for an executor that computes a named
//! operation by other means: finding its part of the job, and leaving a status.

use std::ops::Range;

use pitchin_core::id::BindingIndex;

use crate::{
    Rewritten,
    abi::{Content, Parameter, Status},
};

/// What such an executor keeps of a rewritten kernel.
#[derive(Clone, Debug)]
pub struct Interface {
    slots: Vec<Content>,
    status: usize,
    /// The code of a stray access to each binding that can have one.
    strays: Vec<(BindingIndex, u32)>,
}

/// The contents of a dispatch's slot for [`Content::Parameters`].
#[derive(Clone, Copy, Debug)]
pub struct Parameters<'a>(pub &'a [u8]);

/// An access to a row of this binding that exists, and that the task does not hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stray(pub BindingIndex);

impl Parameters<'_> {
    fn get(self, parameter: Parameter) -> [u32; 4] {
        let words = &self.0.as_chunks().0[4 * parameter.position() as usize..];
        [0, 1, 2, 3].map(|component| u32::from_le_bytes(words[component]))
    }

    /// The `global_invocation_id`s on each axis of a dispatch of so many `workgroups` of this `size`,
    /// without those that lie past the job's grid.
    pub fn invocations(self, workgroups: [u32; 3], size: [u32; 3]) -> [Range<u64>; 3] {
        let (origin, last) = (self.get(Parameter::Origin), self.get(Parameter::LastInvocation));
        [0, 1, 2].map(|axis| {
            let [origin, count, size, last] =
                [origin[axis], workgroups[axis], size[axis], last[axis]].map(u64::from);
            origin * size..((origin + count) * size).min(last + 1)
        })
    }

    /// What `arrayLength` gives for a binding: its rows in the whole job.
    pub fn array_length(self, binding: BindingIndex) -> u64 {
        self.get(Parameter::Buffer(binding))[2].into()
    }

    /// Where one of those rows is among the rows that are bound.
    pub fn row(self, binding: BindingIndex, row: u64) -> Result<usize, Stray> {
        let [first, held, ..] = self.get(Parameter::Buffer(binding)).map(u64::from);
        row.checked_sub(first).filter(|&at| at < held).map(|at| at as usize).ok_or(Stray(binding))
    }
}

impl Interface {
    /// That of `kernel`.
    pub fn of(kernel: &Rewritten) -> Self {
        let slots = kernel.slots().iter().map(|slot| slot.content).collect();
        let (status, strays) = kernel.status_and_strays();
        Self { slots, status, strays }
    }

    /// The position among a dispatch's bindings of the one with this content. The kernel must use it.
    pub fn slot(&self, content: Content) -> usize {
        let position = self.slots.iter().position(|&own| own == content);
        position
            .or((content == Content::Status).then_some(self.status))
            .expect("the kernel uses it")
    }

    /// Ends a dispatch. One that has done its work leaves its mark in `status`. One that has strayed
    /// says so there, and its job goes on with a plan that gives it the rows.
    pub fn conclude(
        &self,
        outcome: Result<(), Stray>,
        parameters: Parameters<'_>,
        status: &mut [u8],
    ) {
        let (words, _) = status.as_chunks_mut();
        let mut change = |word: u32, change: &dyn Fn(u32) -> u32| {
            words[word as usize] = change(u32::from_le_bytes(words[word as usize])).to_le_bytes();
        };
        let Err(Stray(binding)) = outcome else {
            return change(Status::MARKS_WORD, &|marks| marks.wrapping_add(1));
        };
        // Where the reference cannot stray the executor is wrong, which the missing mark shows.
        if let Some((_, code)) = self.strays.iter().find(|(own, _)| *own == binding) {
            let tag = parameters.get(Parameter::Origin)[Parameter::TAG as usize];
            change(Status::FAULT_WORD, &|fault| fault.max(code | tag));
        }
    }
}
