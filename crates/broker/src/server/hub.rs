//! Runs the state machine: feeds it what connections and the store report, and routes its effects.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
        mpsc as blocking,
    },
    thread::JoinHandle,
    time::{Duration, Instant},
};

use bytes::Bytes;
use pitchin_core::{
    Reflection,
    access::InviteId,
    id::JobId,
    wire::{self, FromSubmitter, FromWorker, Refusal, ToSubmitter, ToWorker},
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use super::{
    ServerError,
    memory::{Budget, Hold},
};
use crate::{
    record::Write,
    state::{Broker, Caller, Effect, Gauges, Outgoing, PeerId, Receipt},
    store::{Outcome, Writer},
};

/// The bytes of messages that have been read and are not durable yet. Past it, no socket is read.
const BACKLOG_BYTES: usize = 48 << 20;
/// What a message counts for at least, which bounds the number in a queue.
const MESSAGE_OVERHEAD: usize = 1024;
/// How long a write that can wait does so.
const COMPANY: Duration = Duration::from_millis(2);
/// The inputs that are handled before their effects are carried out.
const INPUTS_AT_ONCE: usize = 16;

/// A peer's message.
pub(super) enum Request {
    Worker(FromWorker),
    /// What the server has answered by itself, to be sent in its turn.
    Answered(ToSubmitter),
    /// With the reflection of each kernel that it submits.
    Submitter(Caller, FromSubmitter, Vec<Reflection>),
}

/// What waits to be sent to a peer.
pub(super) enum Queued {
    Encoded(Bytes),
    /// It is in the store, or is shared by all its receivers, so it takes no memory until its turn.
    Later(Outgoing),
}

/// A peer's messages with the memory that they hold, and in the end perhaps why it is closed.
pub(super) type Queue = mpsc::UnboundedReceiver<Result<(Queued, Hold), Refusal>>;

struct Outbox {
    queue: mpsc::UnboundedSender<Result<(Queued, Hold), Refusal>>,
    budget: Arc<Budget>,
    is_visitor: bool,
    /// Ends the connection at once. A peer that does not read would never come to a refusal.
    overflow: oneshot::Sender<Refusal>,
}

impl Outbox {
    fn push(&self, outgoing: Outgoing) -> Result<(), Refusal> {
        let queued = match outgoing {
            Outgoing::Submitter(ToSubmitter::Status(status)) if self.is_visitor => {
                Queued::Encoded(wire::encode(&ToSubmitter::Status(status.without_names())))
            }
            Outgoing::Submitter(message) => Queued::Encoded(wire::encode(&message)),
            Outgoing::Worker(message) if !matches!(message, ToWorker::Brief(_)) => {
                Queued::Encoded(wire::encode(&message))
            }
            later => Queued::Later(later),
        };
        let bytes = if let Queued::Encoded(bytes) = &queued { bytes.len() } else { 0 };
        let hold = self.budget.hold((bytes + MESSAGE_OVERHEAD) as u64)?;
        _ = self.queue.send(Ok((queued, hold)));
        Ok(())
    }
}

enum Input {
    Connected(PeerId, Outbox),
    Request(PeerId, Request, OwnedSemaphorePermit),
    Disconnected(PeerId),
    Unreadable(JobId, String),
    Gauges(oneshot::Sender<Gauges>),
    Usage(oneshot::Sender<BTreeMap<InviteId, u64>>),
}

/// The writes that some inputs caused, and their shares of the backlog.
type Writes = (Vec<(Write, Receipt)>, Vec<OwnedSemaphorePermit>);

/// The way in to the hub.
#[derive(Clone)]
pub(super) struct HubHandle {
    inputs: mpsc::UnboundedSender<Input>,
    backlog: Arc<Semaphore>,
    peers: Arc<AtomicU64>,
}

/// One peer's way in. Dropping it disconnects the peer.
pub(super) struct Session {
    hub: HubHandle,
    peer: PeerId,
}

pub(super) struct Hub {
    broker: Broker,
    inputs: mpsc::UnboundedReceiver<Input>,
    outboxes: HashMap<PeerId, Outbox>,
    written: mpsc::UnboundedReceiver<Vec<(Receipt, Outcome)>>,
    /// Taken only to stop the thread.
    writer: Option<(blocking::Sender<Writes>, JoinHandle<()>)>,
}

impl HubHandle {
    /// Also gives the peer's queue, and what says that there is no memory for that.
    pub(super) fn connect(
        &self,
        caller: &Caller,
        budget: Arc<Budget>,
    ) -> (Session, Queue, oneshot::Receiver<Refusal>) {
        let peer = PeerId(self.peers.fetch_add(1, Ordering::Relaxed));
        let ((queue, outgoing), (overflow, overflowed)) =
            (mpsc::unbounded_channel(), oneshot::channel());
        let is_visitor = caller.narrowing().is_some();
        self.send(Input::Connected(peer, Outbox { queue, budget, is_visitor, overflow }));
        (Session { hub: self.clone(), peer }, outgoing, overflowed)
    }

    /// `None` if the hub has stopped.
    pub(super) async fn gauges(&self) -> Option<Gauges> {
        let (reply, gauges) = oneshot::channel();
        self.send(Input::Gauges(reply));
        gauges.await.ok()
    }

    /// What the jobs of each invite count for, or `None` if the hub has stopped.
    pub(super) async fn usage(&self) -> Option<BTreeMap<InviteId, u64>> {
        let (reply, usage) = oneshot::channel();
        self.send(Input::Usage(reply));
        usage.await.ok()
    }

    pub(super) fn unreadable(&self, job: JobId, reason: String) {
        self.send(Input::Unreadable(job, reason));
    }

    fn send(&self, input: Input) {
        // Only a hub that has stopped does not listen, and its connections are about to end.
        _ = self.inputs.send(input);
    }
}

impl Session {
    /// Hands over a message that takes `bytes` of memory, once the backlog has room for it.
    pub(super) async fn request(&self, request: Request, bytes: usize) {
        let share = self.hub.backlog.clone().acquire_many_owned((bytes + MESSAGE_OVERHEAD) as u32);
        let share = share.await.expect("the backlog is never closed");
        self.hub.send(Input::Request(self.peer, request, share));
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.hub.send(Input::Disconnected(self.peer));
    }
}

/// All the writes that have queued up, once one of them cannot wait any longer.
fn next_group(queued: &blocking::Receiver<Writes>) -> Option<Vec<Writes>> {
    let mut group = vec![queued.recv().ok()?];
    let deadline = Instant::now() + COMPANY;
    while group[group.len() - 1].0.iter().all(|(_, receipt)| receipt.can_wait)
        && let Some(patience) = deadline.checked_duration_since(Instant::now())
        && let Ok(next) = queued.recv_timeout(patience)
    {
        group.push(next);
    }
    group.extend(queued.try_iter());
    Some(group)
}

impl Hub {
    pub(super) fn new(broker: Broker, mut writer: Writer) -> (Self, HubHandle) {
        let (sender, inputs) = mpsc::unbounded_channel();
        let (queue, queued) = blocking::channel::<Writes>();
        let (report, written) = mpsc::unbounded_channel();
        let thread = std::thread::spawn(move || {
            while let Some(group) = next_group(&queued) {
                let each = || group.iter().flat_map(|(writes, _)| writes);
                let writes: Vec<_> = each().map(|(write, receipt)| (receipt.job, write)).collect();
                let receipts = each().map(|(_, receipt)| receipt.clone());
                _ = report.send(receipts.zip(writer.commit(&writes)).collect());
            }
        });
        let hub = Self {
            broker,
            inputs,
            outboxes: HashMap::new(),
            written,
            writer: Some((queue, thread)),
        };
        let backlog = Arc::new(Semaphore::new(BACKLOG_BYTES));
        (hub, HubHandle { inputs: sender, backlog, peers: Arc::default() })
    }

    pub(super) async fn run(&mut self) -> ServerError {
        loop {
            let (mut inputs, mut shares) = (Vec::new(), Vec::new());
            tokio::select! {
                written = self.written.recv() => {
                    let Some(written) = written else { return ServerError::WriterStopped };
                    for (receipt, outcome) in written {
                        self.broker.handle_written(receipt, outcome, Instant::now());
                    }
                }
                1.. = self.inputs.recv_many(&mut inputs, INPUTS_AT_ONCE) => {
                    shares.extend(inputs.into_iter().filter_map(|input| self.handle(input, Instant::now())));
                }
                () = tokio::time::sleep_until(self.broker.poll_timeout().into()) => {
                    self.broker.handle_timeout(Instant::now());
                }
            }
            self.route(shares);
        }
    }

    fn handle(&mut self, input: Input, now: Instant) -> Option<OwnedSemaphorePermit> {
        match input {
            Input::Connected(peer, outbox) => drop(self.outboxes.insert(peer, outbox)),
            Input::Disconnected(peer) => self.close(peer, now),
            Input::Unreadable(job, reason) => self.broker.handle_unreadable(job, &reason, now),
            Input::Gauges(reply) => _ = reply.send(self.broker.gauges()),
            Input::Usage(reply) => _ = reply.send(self.broker.usage()),
            Input::Request(peer, ..) if !self.outboxes.contains_key(&peer) => {}
            Input::Request(peer, request, share) => {
                let broker = &mut self.broker;
                let verdict = match request {
                    Request::Worker(message) => broker.handle_worker(peer, message, now),
                    Request::Answered(answer) => {
                        self.outboxes[&peer].push(Outgoing::Submitter(answer))
                    }
                    Request::Submitter(caller, message, kernels) => {
                        broker.handle_submitter((peer, &caller), message, &kernels, now)
                    }
                };
                if let Err(refusal) = verdict {
                    _ = self.outboxes[&peer].queue.send(Err(refusal));
                    self.close(peer, now);
                }
                return Some(share);
            }
        }
        None
    }

    fn close(&mut self, peer: PeerId, now: Instant) {
        if self.outboxes.remove(&peer).is_some() {
            self.broker.handle_disconnected(peer, now);
        }
    }

    /// Carries out the effects. Their writes go together, and so share a transaction.
    fn route(&mut self, shares: Vec<OwnedSemaphorePermit>) {
        let mut writes = Vec::new();
        while let Some(effect) = self.broker.poll_effect() {
            match effect {
                Effect::Write(write, receipt) => writes.push((write, receipt)),
                Effect::Send(peer, outgoing) => {
                    if let Some(Err(refusal)) = self.outboxes.get(&peer).map(|it| it.push(outgoing))
                        && let Some(outbox) = self.outboxes.remove(&peer)
                    {
                        _ = outbox.queue.send(Err(refusal.clone()));
                        _ = outbox.overflow.send(refusal);
                        self.broker.handle_disconnected(peer, Instant::now());
                    }
                }
            }
        }
        if let Some((queue, _)) = self.writer.as_ref().filter(|_| !writes.is_empty()) {
            // If the thread has stopped, `written` ends and says so.
            _ = queue.send((writes, shares));
        }
    }
}

impl Drop for Hub {
    /// Waits for the store to close, so that its folder can be removed or opened again.
    fn drop(&mut self) {
        if let Some((queue, thread)) = self.writer.take() {
            drop(queue);
            _ = thread.join();
        }
    }
}
