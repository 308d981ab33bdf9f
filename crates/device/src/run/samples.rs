//! Runs samples, which are the self-test of a device that has named operations.

use std::{sync::Arc, time::Duration};

use pitchin_kernel::Kernel;
use web_time::Instant;

use super::{Batch, RunError, Runner};
use crate::{Device, Sample, SelfTestError};

/// The work that one invocation of an operation is taken to be. It sizes only a first lease.
const OPS: f64 = 100.0;

impl<D: Device> Runner<D> {
    /// Runs `sample` in one piece, and says whether its output is right.
    pub async fn passes(&mut self, sample: &Sample) -> Result<bool, RunError> {
        let plan = Arc::new(sample.plan(Kernel::admit(&sample.kernel)?.reflection())?);
        let kernels = std::slice::from_ref(&sample.kernel);
        let (job, items) = (self.load(kernels, plan.clone(), Duration::MAX).await?, 0..plan.items);
        let mut batch = Batch::new(plan.clone(), std::slice::from_ref(&items), 1);
        for slice in plan.inputs_of(&items) {
            let bytes = sample.input(&plan, &slice).ok_or(RunError::Unsound)?;
            match plan.buffers[slice.buffer].is_common() {
                true => self.share(&job, slice.buffer, slice.bytes.start, bytes).await,
                false => batch.fill(slice.buffer, slice.bytes.start, &bytes),
            }
        }
        let results = self.run(&job, batch).await?;
        Ok(results[0].outputs.first() == Some(&sample.output.1))
    }

    /// Tests and times the device on its named operations. `None` if it runs any kernel.
    pub(crate) async fn test_operations(&mut self) -> Option<Result<(), SelfTestError>> {
        let (samples, started) = (self.device.operations()?, Instant::now());
        for sample in &samples {
            match self.passes(sample).await {
                Ok(true) => {}
                Ok(false) => return Some(Err(SelfTestError::WrongResult)),
                Err(error) => return Some(Err(error.into())),
            }
        }
        let invocations: u64 = samples.iter().map(|it| it.grid.iter().product::<u64>()).sum();
        let seconds = started.elapsed().as_secs_f64().max(1e-3);
        self.profile.ops_per_second = invocations as f64 * OPS / seconds;
        self.trim();
        Some(Ok(()))
    }
}
