//! Checks that a device computes what it is told to, and measures its speed.

use std::{sync::Arc, time::Duration};

use pitchin_core::{
    JobSpec, Plan, Program, profile::Endurance, reflection::KernelError, spec::BufferSpec,
    task::TaskResult,
};
use pitchin_kernel::Kernel;
use web_time::Instant;

use crate::{Device, RunError, Runner, run::Gauge};

pub(crate) const WORKGROUP: u64 = 64;
/// The arithmetic in one round of the kernel's loop.
const OPS_PER_ROUND: f64 = 10.0;
/// The fuel that it burns.
const FUEL_PER_ROUND: f64 = 2.0;
const SHORT_LOOP: u32 = 1000;
/// Some drivers end every loop after 65,535 rounds, and report success.
const LONG_LOOP: u32 = 70_000;
/// A run that takes this much longer than two of the smallest is long enough to time.
const ENOUGH: Duration = Duration::from_millis(8);
const MOST_WORKGROUPS: u64 = 16_384;

/// Why a device may not take work.
#[derive(Debug, thiserror::Error)]
pub enum SelfTestError {
    /// It could not run the test.
    #[error("it could not run the self-test: {0}")]
    Run(#[from] RunError),
    /// It gets simple arithmetic, a barrier or an atomic wrong.
    #[error("it computes wrong results")]
    WrongResult,
    /// It gets only long loops wrong.
    #[error(
        "its driver ends long loops early and reports success, as the lavapipe of Mesa 22 does; \
         a newer driver may pass"
    )]
    LongLoop,
}

impl<D: Device> Runner<D> {
    /// Tests the device, and records its speed in its profile.
    pub async fn self_test(&mut self) -> Result<(), SelfTestError> {
        if let Some(outcome) = self.test_operations().await {
            return outcome;
        }
        let source = include_str!("self_test.wgsl").into();
        let program = Program { name: "self-test".into(), source, ..Program::default() };
        let kernel = Kernel::admit(&program).map_err(RunError::from)?;
        let plan = Arc::new(plan(program.clone(), &kernel).map_err(RunError::from)?);
        self.gauge = None;
        let job = self.load(&[program], plan, Duration::MAX).await?;

        // Runs `workgroups` from the middle of the grid, and says how long that took if it was right.
        let mut trial = async |workgroups: u64, rounds: u32| -> Result<_, RunError> {
            self.share(&job, 0, 0, rounds.to_le_bytes().to_vec().into()).await;
            let started = Instant::now();
            let batch = self.batch(&job, std::slice::from_ref(&(1..1 + workgroups)));
            let results = self.run(&job, batch).await?;
            let elapsed = started.elapsed();
            Ok(is_right(&results[0], workgroups * WORKGROUP, rounds).then_some(elapsed))
        };
        let mut floor = Duration::MAX;
        for _ in 0..2 {
            floor = floor.min(trial(1, SHORT_LOOP).await?.ok_or(SelfTestError::WrongResult)?);
        }
        let alone = trial(1, LONG_LOOP).await?.ok_or(SelfTestError::LongLoop)?;

        let mut workgroups = 16;
        let elapsed = loop {
            let is_enough = |elapsed| elapsed >= 2 * floor + ENOUGH;
            let mut elapsed =
                trial(workgroups, SHORT_LOOP).await?.ok_or(SelfTestError::WrongResult)?;
            // It may have been slow because a core was starting, or another program running.
            if is_enough(elapsed) {
                let again =
                    trial(workgroups, SHORT_LOOP).await?.ok_or(SelfTestError::WrongResult)?;
                elapsed = elapsed.min(again);
            }
            if is_enough(elapsed) || workgroups == MOST_WORKGROUPS {
                break elapsed.saturating_sub(floor).max(elapsed / 8);
            }
            workgroups *= 4;
        };
        let ops = (workgroups * WORKGROUP) as f64 * f64::from(SHORT_LOOP) * OPS_PER_ROUND;
        self.profile.ops_per_second = ops / elapsed.as_secs_f64().max(1e-4);
        let (endurance, rounds) =
            (self.profile.endurance, self.profile.ops_per_second / OPS_PER_ROUND);
        let serial =
            f64::from(LONG_LOOP) / alone.saturating_sub(floor).max(alone / 8).as_secs_f64();
        // A wave that is too narrow leaves cores idle, and one that is too wide only takes longer.
        let width = ((rounds / serial) as u64).div_ceil(WORKGROUP).clamp(2, 1 << 20);
        let wave = (width.next_power_of_two() * WORKGROUP) as f64;
        let (speed, latency) = (rounds / wave * FUEL_PER_ROUND, floor.as_secs_f64());
        let gauge = Gauge { endurance, wave, speed, latency };
        self.gauge = (endurance < Endurance::Unbounded).then_some(gauge);
        self.trim();
        Ok(())
    }
}

fn plan(program: Program, kernel: &Kernel) -> Result<Plan, KernelError> {
    let buffer = |name: &str, input| {
        (name.into(), BufferSpec { input, output: !input, ..Default::default() })
    };
    let buffers = [buffer("rounds", true), buffer("outcomes", false), buffer("invocations", false)];
    let spec =
        JobSpec::dispatch(program, Some(vec![(1 + MOST_WORKGROUPS) * WORKGROUP]), buffers.into());
    let plan = Plan::new(&spec, std::slice::from_ref(kernel.reflection()));
    plan.map_err(|error| KernelError::new(error.to_string()))
}

/// What the invocation `id` holds after its loop.
fn expected(id: u64, rounds: u32) -> (u32, f32) {
    (0..rounds).fold((id as u32, 0.0), |(state, level), _| {
        let state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223) ^ (state >> 15);
        (state, level * 0.5 + (state >> 24) as f32)
    })
}

/// Checks the count of invocations, and the outcomes of a few that are spread among them.
fn is_right(result: &TaskResult, invocations: u64, rounds: u32) -> bool {
    let (outcomes, _) = result.outputs[0].as_chunks::<4>();
    let mut sample = [0, invocations / 2 + 1, invocations - 1].into_iter();
    result.fault.is_none()
        && result.outputs[1][..] == (invocations as u32).to_le_bytes()
        && sample.all(|at| {
            let id = WORKGROUP + at;
            let [state, level] = [0, 1].map(|member| outcomes[2 * at as usize + member]);
            u32::from_le_bytes(state) == expected(id ^ 1, rounds).0
                && (f32::from_le_bytes(level) - expected(id, rounds).1).abs() < 0.01
        })
}

#[cfg(test)]
mod tests {
    use pitchin_kernel::{Dialect, Target, Variant};

    use super::*;

    /// Were it unrolled, a driver that cuts long loops short would pass.
    #[test]
    fn the_long_loop_reaches_a_driver_as_it_is() {
        let program =
            Program { source: include_str!("self_test.wgsl").into(), ..Program::default() };
        let kernel = Kernel::admit(&program).unwrap();
        let plan = plan(program, &kernel).unwrap();
        let rewritten = kernel.rewrite(&Variant::of(&plan, &plan.passes[0]), Target::Wgsl).unwrap();
        assert_eq!(rewritten.wgsl(Dialect::Naga).unwrap().matches("1664525").count(), 1);
    }
}
