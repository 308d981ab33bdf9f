//! Takes a batch through its rounds, and starts it again when fuel runs out.

use std::{ops::Range, rc::Rc};

use bytes::Bytes;
use futures::{FutureExt, future::LocalBoxFuture};
use pitchin_core::{reflection::FaultKind, task::TaskResult};
use web_time::Instant;

use super::{
    Batch, InFlight, Job, RunError, Runner,
    guard::Lent,
    results::Harvest,
    round::{Cursor, Round},
    throttle::{Remedy, Shortage},
};
use crate::{Completion, Device, NotSubmitted, cpu::Stop};

/// A task that has both strayed and run out of fuel is believed to have strayed once it has had
/// this many seconds. Until then, the stray may come of a loop that was cut short.
const DOUBT: f64 = 0.25;

/// The most times that a batch starts again. A racy kernel may run out in another place each time.
const RESTARTS: u32 = 64;

/// A batch that has begun.
struct Flight {
    batch: Batch,
    /// What each column starts as.
    images: Vec<Bytes>,
    stop: Stop,
    /// Where it goes a wave at a time.
    careful: Range<Cursor>,
    restarts: u32,
    /// What its first piece counts its marks from.
    first_mark: u32,
    /// The marks that each piece must have: one for each dispatch that it has had.
    launched: Vec<u32>,
}

/// A round of a batch that is on the device.
pub struct Running<D: Device> {
    /// Pending until the round is over.
    pub fence: LocalBoxFuture<'static, Finished<D>>,
    /// Whether it is the batch's first round, or the first since its fuel ran out.
    pub is_first: bool,
    /// Whether it is meant to be the last, so that another batch may queue behind it.
    pub is_last: bool,
}

/// A round whose fence is no longer pending. [`Runner::finish`] opens it.
pub struct Finished<D: Device> {
    flight: Flight,
    round: Round,
    memory: Lent<D>,
    completion: Completion,
    submitted: Instant,
    /// The seconds since then, and those of them since another round ended.
    waited: f64,
    busy: f64,
    /// Whether the device had no other round in that time.
    was_alone: bool,
}

/// What has come of a round.
pub enum Progress<D: Device> {
    /// The result of each task; or of none, but for a fault that voids them.
    Done(Vec<TaskResult>),
    /// Another has begun.
    Running(Running<D>),
}

impl<D: Device> Runner<D> {
    /// Begins `batch`, which ends early if `stop` is pulled. On an error nothing was submitted, and
    /// the batch comes back.
    pub async fn start(
        &mut self,
        job: &Rc<Job<D>>,
        mut batch: Batch,
        stop: Stop,
    ) -> Result<Running<D>, (RunError, Box<Batch>)> {
        let spoiled = job.spoiled.borrow().clone();
        let memory = match spoiled {
            Some(error) => Err(error),
            None => self.take_memory(job, &batch).await,
        };
        let memory = match memory {
            Ok(memory) => memory,
            Err(error) => return Err((error, batch.into())),
        };
        for (index, offset, bytes) in job.templates.borrow().iter() {
            batch.fill(*index, *offset, bytes);
        }
        batch.place_values();
        // A reused buffer has the last batch's marks, which must not vouch for this one.
        self.first_mark = self.first_mark.wrapping_add(0x9e37_79b9);
        batch.preset_marks(self.first_mark);
        let images = batch.columns.values_mut().map(|it| std::mem::take(&mut it.image).freeze());
        let (images, (careful, restarts, launched)) = (images.collect(), Default::default());
        let flight = Flight {
            batch,
            images,
            stop,
            careful,
            restarts,
            first_mark: self.first_mark,
            launched,
        };
        self.fly(flight, memory, Cursor::default()).map_err(|(error, flight)| {
            let Flight { mut batch, images, .. } = *flight;
            batch.columns.values_mut().zip(images).for_each(|(it, image)| it.image = image.into());
            (error.into(), batch.into())
        })
    }

    /// Submits the round that goes on from `start`.
    fn fly(
        &mut self,
        mut flight: Flight,
        memory: InFlight<D>,
        start: Cursor,
    ) -> Result<Running<D>, (crate::DeviceError, Box<Flight>)> {
        let (job, is_first) = (&memory.job, start == Cursor::default());
        let round = Round::new(&flight.batch, &job.rations(), start, &flight.careful);
        let images = if is_first { &flight.images[..] } else { &[] };
        let mut work = job.submission_of(&flight.batch, &round, images, &memory.allocations);
        work.stop = flight.stop.clone();
        let (submitted, fence) = (Instant::now(), self.submit(&work));
        drop(work);
        let fence = match fence {
            Ok(fence) => fence,
            Err(NotSubmitted(error)) => return Err((error, flight.into())),
        };
        if is_first {
            flight.launched = vec![0; flight.batch.pieces.len()];
            flight.launched[0] = flight.first_mark;
        }
        for &launch in &round.sequence {
            let marks = &mut flight.launched[round.launches[launch].piece];
            *marks = marks.wrapping_add(1);
        }

        // Each pending fence holds a clone.
        let began_alone = Rc::strong_count(&self.last_end) == 1;
        let (is_last, last_end) = (round.is_last, self.last_end.clone());
        let memory = self.quarantine.lend(memory);
        let fence = fence.map(move |completion| {
            let now = Instant::now();
            let began = submitted.max(last_end.replace(now));
            let [waited, busy] = [submitted, began].map(|since| (now - since).as_secs_f64());
            let was_alone = began_alone && began == submitted;
            Finished { flight, round, memory, completion, submitted, waited, busy, was_alone }
        });
        Ok(Running { fence: fence.boxed_local(), is_first, is_last })
    }

    /// Sees what has come of a round, and begins the next if one is due.
    pub async fn finish(&mut self, finished: Finished<D>) -> Result<Progress<D>, RunError> {
        let Finished { mut flight, round, memory, completion, submitted, waited, busy, was_alone } =
            finished;
        let (reads, memory) = self.settle(completion, memory).await?;
        let job = memory.job.clone();
        if flight.stop.is_pulled() {
            return Err(RunError::Recalled);
        }
        let harvest = Harvest::new(&flight.batch, &job.passes, round.reads(&flight.batch), reads)?;
        let mut throttle = job.throttle.borrow_mut();
        let was_alone = was_alone && self.last_compiled <= submitted;
        throttle.iter_mut().for_each(|throttle| throttle.observe(&round.waves, busy, was_alone));

        let start = match harvest.trouble(round.pieces()) {
            None if round.is_last => {
                job.pace.set(busy / flight.batch.items() as f64);
                self.recycle(memory);
                return harvest.results(&flight.launched).map(Progress::Done);
            }
            None => round.span.end,
            Some((_, None, fault)) => return Ok(Progress::Done(vec![TaskResult::void(fault)])),
            Some((piece, Some(overrun), fault)) => {
                let fuel = *round.fuel.get(overrun.pass).ok_or(RunError::Unfinished)?;
                let is_exact = was_alone && round.waves.iter().sum::<f64>() == 1.0;
                let shortage = Shortage { pass: overrun.pass, fuel, seconds: waited, is_exact };
                let remedy = throttle.as_mut().map_or(Remedy::TimedOut, |it| it.remedy(shortage));
                let has_strayed = fault.is_some_and(|fault| fault.kind != FaultKind::PastGuess);
                let items = flight.batch.pieces[piece].clone();
                flight.restarts += 1;
                let is_settled = (has_strayed && waited >= DOUBT) || flight.restarts > RESTARTS;
                match remedy {
                    Remedy::More | Remedy::Measure if !is_settled => {}
                    _ if has_strayed => return Ok(Progress::Done(vec![TaskResult::void(fault)])),
                    Remedy::TimedOut => return Err(RunError::Endless(items, overrun)),
                    _ => return Err(RunError::TooLong(items, overrun)),
                }
                if remedy == Remedy::Measure {
                    flight.careful = round.span;
                }
                Cursor::default()
            }
        };
        drop(throttle);
        self.fly(flight, memory, start).map(Progress::Running).map_err(|(error, _)| error.into())
    }

    /// Starts a batch and waits for it.
    pub async fn run(
        &mut self,
        job: &Rc<Job<D>>,
        batch: Batch,
    ) -> Result<Vec<TaskResult>, RunError> {
        let mut running =
            self.start(job, batch, Stop::default()).await.map_err(|(error, _)| error)?;
        loop {
            match self.finish(running.fence.await).await? {
                Progress::Done(results) => return Ok(results),
                Progress::Running(next) => running = next,
            }
        }
    }
}
