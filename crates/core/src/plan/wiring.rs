//! Finds the buffer behind each binding of each pass, through `bind`, rounds and swaps.

use std::collections::{BTreeMap, BTreeSet};

use super::{Cycle, PlanError};
use crate::{
    Reflection,
    id::BufferIndex,
    limits,
    reflection::Binding,
    spec::{self, Group, Pipeline, ROUND},
    text,
};

/// A job's buffers, before they have sizes, and the passes that bind them.
#[derive(Debug)]
pub struct Wiring<'a> {
    /// In the order in which they are first declared.
    pub buffers: Vec<Wired<'a>>,
    pub(super) passes: Vec<WiredPass<'a>>,
    pub(super) cycles: Vec<Cycle>,
    /// The buffers that have each other's names at some time.
    pub(super) twins: Vec<[BufferIndex; 2]>,
    /// The buffer that has each name, after the passes so far.
    holders: BTreeMap<String, BufferIndex>,
    has_several_passes: bool,
}

/// One buffer of a job.
#[derive(Debug)]
pub struct Wired<'a> {
    /// Its name when the job starts.
    pub name: String,
    /// The first binding that uses it or, if none does, that declares it.
    pub binding: &'a Binding,
    /// The members that need a starting value, if it is a struct.
    pub members_read: Vec<String>,
    /// Whether any pass writes it.
    pub written: bool,
}

#[derive(Debug)]
pub(super) struct WiredPass<'a> {
    /// Its position among the passes that the submitter stated.
    pub(super) stated: usize,
    pub(super) spec: &'a spec::Pass,
    pub(super) name: &'a str,
    pub(super) kernel: &'a Reflection,
    /// One for each binding.
    pub(super) buffers: Vec<BufferIndex>,
}

impl<'a> WiredPass<'a> {
    /// The bindings that the kernel uses, each with its buffer.
    pub(super) fn used(&self) -> impl Iterator<Item = (&'a Binding, BufferIndex)> + Clone {
        let all = self.kernel.bindings.iter().zip(self.buffers.iter().copied());
        all.filter(|(binding, _)| binding.usage.used)
    }
}

impl<'a> Wiring<'a> {
    /// Wires up `pipeline`, whose kernels are described by `kernels`. What it says about buffers is
    /// not looked at, so a submitter can learn here what to say.
    pub fn new(pipeline: &'a Pipeline, kernels: &'a [Reflection]) -> Result<Self, PlanError> {
        let (buffers, passes, cycles, twins, holders) = Default::default();
        let has_several_passes =
            pipeline.groups.iter().map(|group| group.passes.len()).sum::<usize>() > 1;
        let mut wiring = Self { buffers, passes, cycles, twins, holders, has_several_passes };
        let mut stated = 0;
        for group in &pipeline.groups {
            wiring.add_group(group, stated, pipeline, kernels)?;
            stated += group.passes.len();
        }
        match wiring.cycles.iter().fold(0u64, |sum, cycle| sum.saturating_add(cycle.len)) {
            0 => Err(PlanError::NoPass),
            1..=limits::LAUNCHES => Ok(wiring),
            _ => Err(PlanError::TooManyRounds),
        }
    }

    /// The buffer that has `name` when the job starts.
    pub fn first_called(&self, name: &str) -> Result<BufferIndex, PlanError> {
        let position = self.buffers.iter().position(|buffer| buffer.name == name);
        position.ok_or_else(|| self.unknown(name))
    }

    /// The buffer that has `name` when the job ends.
    pub fn last_called(&self, name: &str) -> Result<BufferIndex, PlanError> {
        self.holders.get(name).copied().ok_or_else(|| self.unknown(name))
    }

    /// Each pass that uses a buffer, with its binding there.
    pub(super) fn uses(
        &self,
        buffer: BufferIndex,
    ) -> impl Iterator<Item = (&WiredPass<'a>, &'a Binding)> + Clone {
        self.passes.iter().flat_map(move |pass| {
            pass.used().filter(move |&(_, own)| own == buffer).map(move |(used, _)| (pass, used))
        })
    }

    /// Says which pass an error is about, where that is not plain.
    pub(super) fn in_pass(&self, stated: usize, kernel: &str, error: PlanError) -> PlanError {
        if !self.has_several_passes {
            return error;
        }
        PlanError::InPass { number: stated + 1, kernel: kernel.into(), error: Box::new(error) }
    }

    fn unknown(&self, name: &str) -> PlanError {
        let (name, known) = (name.into(), text::names(self.buffers.iter().map(|it| &it.name)));
        if self.has_several_passes {
            PlanError::UnknownBuffer { name, known }
        } else {
            PlanError::UnknownBinding { name, known }
        }
    }

    fn add_group(
        &mut self,
        Group { passes, repeat, swap }: &'a Group,
        first_stated: usize,
        pipeline: &'a Pipeline,
        kernels: &'a [Reflection],
    ) -> Result<(), PlanError> {
        if *repeat == 0 || passes.is_empty() {
            return Err(if *repeat == 0 { PlanError::NoRound } else { PlanError::NoPass });
        }
        let mut swapped = BTreeSet::new();
        if let Some(name) = swap.iter().flatten().find(|&name| !swapped.insert(name)) {
            return Err(PlanError::SwappedTwice(name.clone()));
        }
        // After this many rounds, the same buffers are bound again.
        let mut names = passes.iter().flat_map(|pass| pass.bind.values());
        let period = match swap.is_empty() {
            _ if names.any(|name| name.contains(ROUND)) => *repeat,
            true => 1,
            false => 2.min(*repeat),
        };
        let first = self.passes.len();
        for round in 0..period {
            if round > 0 {
                self.swap(swap)?;
            }
            for (stated, spec) in (first_stated..).zip(passes) {
                let program = pipeline.kernels.get(spec.kernel).zip(kernels.get(spec.kernel));
                let (program, kernel) = program.ok_or(PlanError::NoPass)?;
                let buffers = self.bind(spec, kernel, round);
                let buffers =
                    buffers.map_err(|error| self.in_pass(stated, &program.name, error))?;
                self.passes.push(WiredPass { stated, spec, name: &program.name, kernel, buffers });
            }
            if self.passes.len() > limits::PASSES || self.buffers.len() > limits::BUFFERS {
                return Err(PlanError::TooManyPasses);
            }
        }
        for [one, other] in swap {
            self.twins.push([self.last_called(one)?, self.last_called(other)?]);
        }
        if (repeat - period) % 2 == 1 {
            self.swap(swap)?;
        }
        let len = repeat.saturating_mul(passes.len() as u64);
        self.cycles.push(Cycle { passes: first..self.passes.len(), len });
        Ok(())
    }

    fn swap(&mut self, pairs: &[[String; 2]]) -> Result<(), PlanError> {
        for [one, other] in pairs {
            let (first, second) = (self.last_called(one)?, self.last_called(other)?);
            self.holders.extend([(one.clone(), second), (other.clone(), first)]);
        }
        Ok(())
    }

    fn bind(
        &mut self,
        pass: &spec::Pass,
        kernel: &'a Reflection,
        round: u64,
    ) -> Result<Vec<BufferIndex>, PlanError> {
        let declared = || kernel.bindings.iter().map(|binding| &binding.name);
        if let Some(name) = pass.bind.keys().find(|&name| declared().all(|own| own != name)) {
            let known = text::names(declared());
            return Err(PlanError::UnknownBinding { name: name.clone(), known });
        }
        if kernel.bindings.iter().all(|binding| binding.usage.written.is_none()) {
            return Err(PlanError::NoEffect);
        }
        let mut buffers = Vec::new();
        for binding in &kernel.bindings {
            let name = pass.bind.get(&binding.name).unwrap_or(&binding.name);
            let buffer = self.declare(name.replace(ROUND, &round.to_string()), binding);
            let mut earlier = kernel.bindings.iter().zip(&buffers);
            let alias = earlier.find(|&(other, &own)| {
                let both_used = binding.usage.used && other.usage.used;
                own == buffer && both_used && (binding.writable || other.writable)
            });
            if let Some((other, _)) = alias {
                return Err(PlanError::Aliased(other.name.clone(), binding.name.clone()));
            }
            buffers.push(buffer);
        }
        Ok(buffers)
    }

    fn declare(&mut self, name: String, binding: &'a Binding) -> BufferIndex {
        let index = *self.holders.entry(name).or_insert_with_key(|name| {
            let (name, members_read) = (name.clone(), Vec::new());
            self.buffers.push(Wired { name, binding, members_read, written: false });
            self.buffers.len() - 1
        });
        let (buffer, usage) = (&mut self.buffers[index], &binding.usage);
        if usage.used && !buffer.binding.usage.used {
            buffer.binding = binding;
        }
        if !buffer.written && binding.ty == buffer.binding.ty {
            let fresh = usage.members_read.iter().filter(|&it| !buffer.members_read.contains(it));
            buffer.members_read.extend(fresh.cloned().collect::<Vec<_>>());
        }
        buffer.written |= usage.written.is_some();
        index
    }
}
