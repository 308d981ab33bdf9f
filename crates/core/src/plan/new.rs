//! The first guess at a plan, from the kernels' reflections and the sizes of their data.

use super::{Buffer, List, Plan, PlanError, Sweep, Wiring, size};
use crate::{
    JobSpec, Reflection, limits,
    profile::Needs,
    spec::{Pipeline, Work},
    wire,
};

impl Plan {
    /// Plans the job `spec`, whose kernels, if it has any, are described by `kernels`.
    pub fn new(spec: &JobSpec, kernels: &[Reflection]) -> Result<Self, PlanError> {
        check_settings(spec)?;
        let mut plan = match &spec.work {
            Work::Kernels(pipeline) => Self::of_kernels(pipeline, kernels)?,
            Work::Command(command) => Self::of_command(command)?,
        };
        if spec.keep_going && !plan.is_each() {
            return Err(PlanError::NeedsEach("--keep-going"));
        }
        if plan.is_each()
            && spec.task_size.is_some_and(|size| size.min(plan.items) > limits::LEASE_RUNS)
        {
            return Err(PlanError::TaskTooLarge);
        }
        plan.keep_going = spec.keep_going;
        if plan.streams() {
            plan.buffers.push(Buffer::failures());
        }
        let largest = wire::encoded_size(spec).max(wire::encoded_size(&plan));
        if largest as u64 > limits::DESCRIPTION_BYTES {
            return Err(PlanError::DescriptionTooLarge);
        }
        Ok(plan)
    }

    fn of_kernels(pipeline: &Pipeline, kernels: &[Reflection]) -> Result<Self, PlanError> {
        let wiring = Wiring::new(pipeline, kernels)?;
        let (buffers, passes) = size::settle(pipeline, &wiring)?;
        let needs = wiring.passes.iter().map(|pass| pass.kernel.needs());
        let mut plan = Self {
            items: passes.iter().any(|pass| !pass.grid.contains(&0)).into(),
            buffers,
            passes,
            cycles: wiring.cycles.clone(),
            fixed_needs: needs.fold(Needs::default(), Needs::or),
            ..Self::default()
        };
        let appending = match &pipeline.append {
            Some(append) => List::add(&mut plan, append, pipeline.each.is_some(), &wiring)?,
            None => None,
        };
        match &pipeline.each {
            Some(each) => Sweep::add(&mut plan, each, pipeline, &wiring)?,
            None if pipeline.buffers.values().any(|buffer| buffer.reduce.is_some()) => {
                return Err(PlanError::NeedsEach("--reduce"));
            }
            None => plan.cut(pipeline, &wiring, appending)?,
        }
        Ok(plan)
    }
}

/// Checks what does not depend on the kernels.
fn check_settings(spec: &JobSpec) -> Result<(), PlanError> {
    let mut names = spec.kernels().iter().map(|kernel| &kernel.name).chain([&spec.name]);
    // A broker stores the spec as JSON, which has no such numbers.
    let mut overrides = spec.kernels().iter().flat_map(|kernel| &kernel.overrides);
    match overrides.find(|(_, value)| !value.is_finite()) {
        Some((name, _)) => Err(PlanError::NotFinite(name.clone())),
        None if spec.task_size == Some(0) => Err(PlanError::Zero("--task-size")),
        None if spec.timeout.is_zero() => Err(PlanError::NoTime),
        None if names.any(|name| name.len() > limits::TEXT_BYTES) => Err(PlanError::NameTooLong),
        None => Ok(()),
    }
}
