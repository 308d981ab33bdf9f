//! Admits kernels in a child process, which is replaced if one of them kills or stalls it.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use pitchin_core::{Program, Reflection, reflection::KernelError};
use tokio::{sync::Mutex, time::timeout};

use super::process::Process;

/// The longest that checking one kernel may take.
const PATIENCE: Duration = Duration::from_secs(20);

/// The admitted kernels that are remembered. A submitter tends to run one many times.
const REMEMBERED: usize = 16;

#[derive(Clone, Default)]
pub(crate) struct Admitter(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    idle: Option<Process>,
    /// Newest first.
    admitted: VecDeque<(Program, Reflection)>,
}

impl Admitter {
    pub(crate) async fn admit(&self, program: &Program) -> Result<Reflection, KernelError> {
        let State { idle, admitted } = &mut *self.0.lock().await;
        if let Some((_, reflection)) = admitted.iter().find(|(known, _)| known == program) {
            return Ok(reflection.clone());
        }
        let verdict = async {
            // A process that has been waiting may have died of something other than this kernel.
            if let Some(process) = idle.take()
                && let Ok(answer) = ask(process, program).await
            {
                return Ok(answer);
            }
            ask(Process::spawn(&["admit"], |_| ())?, program).await
        };
        let late = || format!("it took more than {} seconds", PATIENCE.as_secs());
        let (process, verdict) =
            timeout(PATIENCE, verdict).await.unwrap_or_else(|_| Err(late())).map_err(|reason| {
                KernelError::new(format!("the compiler could not check the kernel: {reason}"))
            })?;
        *idle = Some(process);
        let reflection = verdict?;
        admitted.truncate(REMEMBERED - 1);
        admitted.push_front((program.clone(), reflection.clone()));
        Ok(reflection)
    }
}

/// Gives the process back only if it has answered, so that no answer can reach the wrong question.
async fn ask(
    mut process: Process,
    program: &Program,
) -> Result<(Process, Result<Reflection, KernelError>), String> {
    process.input.send(program).await;
    let verdict = process.output.receive().await?;
    Ok((process, verdict))
}
