//! A small job whose answer is known.

use bytes::Bytes;
use pitchin_core::{
    JobSpec, Plan, Program, Reflection, blob::Slice, reflection::KernelError, spec::BufferSpec,
};

/// A kernel with some input, and the output that it must give.
#[derive(Clone, Debug)]
pub struct Sample {
    /// The kernel. Its name is that of the operation which it defines.
    pub kernel: Program,
    /// The invocations on each axis.
    pub grid: Vec<u64>,
    /// The contents of bindings, by name.
    pub inputs: Vec<(&'static str, Bytes)>,
    /// A binding that the kernel writes, and its very bytes afterwards.
    pub output: (&'static str, Bytes),
}

impl Sample {
    /// The job that runs it, given what admitting its kernel has found.
    pub fn spec(&self, kernel: &Reflection) -> JobSpec {
        let buffers = self.inputs.iter().chain([&self.output]).map(|(name, bytes)| {
            let binding = kernel.bindings.iter().find(|binding| binding.name == *name);
            let rows = binding.and_then(|it| it.ty.spine()).filter(|rows| rows.len.is_none());
            let shape = rows.map(|rows| {
                vec![
                    (bytes.len() as u64).saturating_sub(rows.offset.into())
                        / u64::from(rows.stride),
                ]
            });
            let (input, output) = (self.contents(name).is_some(), *name == self.output.0);
            (name.to_string(), BufferSpec { shape, input, output, ..BufferSpec::default() })
        });
        JobSpec::dispatch(self.kernel.clone(), Some(self.grid.clone()), buffers.collect())
    }

    /// The plan of that job.
    pub fn plan(&self, kernel: &Reflection) -> Result<Plan, KernelError> {
        let plan = Plan::new(&self.spec(kernel), std::slice::from_ref(kernel));
        plan.map_err(|error| KernelError::new(error.to_string()))
    }

    /// Some of the input of that plan, unless the sample has too little.
    pub fn input(&self, plan: &Plan, Slice { buffer, bytes }: &Slice) -> Option<Bytes> {
        let all = self.contents(&plan.buffers[*buffer].name)?;
        (bytes.end <= all.len() as u64).then(|| all.slice(bytes.start as usize..bytes.end as usize))
    }

    fn contents(&self, name: &str) -> Option<&Bytes> {
        self.inputs.iter().find_map(|(own, bytes)| (*own == name).then_some(bytes))
    }
}
