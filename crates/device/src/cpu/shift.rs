//! Shares out the runs of a WASI program among cores. They are begun in order and all that are begun
//! are finished, so whenever a shift ends, the results are those of its first items.

use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{FutureExt, channel::oneshot, future::LocalBoxFuture};
use pitchin_core::command::Invocation;
use web_time::Instant;

use super::{Cpu, Message, Ran, Terms, gone, host};
use crate::DeviceError;

/// How long a shift goes on beginning runs. They can take any time, and write any amount, whatever
/// those before them did.
const LONGEST: Duration = Duration::from_secs(2);
const MOST_BYTES: usize = 16 << 20;

/// What a core needs before a job's first run.
pub(crate) struct Setting {
    /// Tells jobs apart.
    pub(crate) serial: u64,
    pub(crate) executable: host::Executable,
    pub(crate) terms: Terms,
    pub(crate) keep_going: bool,
}

/// Ends work whose results nobody wants.
#[derive(Clone, Debug, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    /// No more of it begins. What is under way ends too, unless a GPU or a JavaScript thread has it.
    pub fn pull(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether it has been.
    pub fn is_pulled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

pub(super) struct Shift {
    setting: Arc<Setting>,
    stop: Stop,
    state: Mutex<State>,
}

struct State {
    waiting: std::vec::IntoIter<(u64, Invocation)>,
    /// One for each run that has begun, in order.
    results: Vec<Option<Result<Ran, DeviceError>>>,
    running: usize,
    began: Option<Instant>,
    bytes: usize,
    reply: Option<oneshot::Sender<Result<Vec<Ran>, DeviceError>>>,
}

impl Cpu {
    pub(crate) async fn compile_program(
        &self,
        rewritten: &[u8],
    ) -> Result<host::Executable, DeviceError> {
        self.host.compile_program(rewritten).await
    }

    /// Runs some items, or the first of them, on up to `cores` cores.
    pub(crate) fn run_programs(
        &self,
        setting: Arc<Setting>,
        items: Vec<(u64, Invocation)>,
        cores: usize,
        stop: Stop,
    ) -> LocalBoxFuture<'static, Result<Vec<Ran>, DeviceError>> {
        let (reply, replied) = oneshot::channel();
        let (waiting, reply) = (items.into_iter(), Some(reply));
        let state =
            State { waiting, results: Vec::new(), running: 0, began: None, bytes: 0, reply };
        let shift = Arc::new(Shift { setting, stop, state: Mutex::new(state) });
        for core in self.cores.iter().take(cores) {
            _ = core.unbounded_send(Message::Shift(shift.clone()));
        }
        replied.map(|results| results.unwrap_or_else(|_| Err(gone()))).boxed_local()
    }
}

impl Shift {
    /// One core's part.
    pub(super) async fn work(&self, core: &mut host::Core) {
        while let Some((position, item, invocation)) = self.begin() {
            let ran = core.run_program(&self.setting, item, invocation, &self.stop).await;
            self.end(position, ran);
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn begin(&self) -> Option<(usize, u64, Invocation)> {
        let mut state = self.state();
        let began = *state.began.get_or_insert_with(Instant::now);
        let is_enough =
            !state.results.is_empty() && (began.elapsed() > LONGEST || state.bytes > MOST_BYTES);
        if let Some((item, invocation)) =
            state.waiting.next().filter(|_| !is_enough && !self.stop.is_pulled())
        {
            state.results.push(None);
            state.running += 1;
            return Some((state.results.len() - 1, item, invocation));
        }
        state.waiting = Default::default();
        if state.running == 0
            && let Some(reply) = state.reply.take()
        {
            _ = reply.send(self.results(std::mem::take(&mut state.results)));
        }
        None
    }

    fn end(&self, position: usize, ran: Result<Ran, DeviceError>) {
        let mut state = self.state();
        if ran.as_ref().map_or(true, |ran| self.is_last(ran)) {
            state.waiting = Default::default();
        }
        state.bytes += ran.as_ref().map_or(0, Ran::size);
        state.running -= 1;
        state.results[position] = Some(ran);
    }

    fn is_last(&self, ran: &Ran) -> bool {
        ran.failure.is_some() && !self.setting.keep_going
    }

    /// The results up to the first that ends the job, or that the device could not give.
    fn results(&self, all: Vec<Option<Result<Ran, DeviceError>>>) -> Result<Vec<Ran>, DeviceError> {
        let mut results = Vec::new();
        for ran in all.into_iter().flatten() {
            match ran {
                Ok(ran) => results.push(ran),
                Err(error) if results.is_empty() || matches!(error, DeviceError::Lost(_)) => {
                    return Err(error);
                }
                Err(_) => break,
            }
            if results.last().is_some_and(|ran| self.is_last(ran)) {
                break;
            }
        }
        Ok(results)
    }
}
