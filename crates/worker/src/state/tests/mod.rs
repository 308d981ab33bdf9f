//! The worker against a scripted broker and engine, on a virtual clock.

mod cache;
mod engines;
mod leases;
mod manners;

use std::time::Duration;

use pitchin_core::{
    Plan,
    blob::{Blob, Slice},
    id::JobId,
    layout::{Scalar, Type},
    limits::MIB,
    plan::{Buffer, Items, Pass, Role, Rows, View},
    profile::{Kind, Limits},
    wire::{Delivery, Lease},
};

use super::*;

const PLAN: PlanId = PlanId { job: JobId(1), revision: 0 };
const SECOND: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(600);
const ROWS: usize = 0;
const TABLE: usize = 1;

/// A worker with one device, and its actions sorted into queues.
struct Rig {
    worker: Worker,
    now: Instant,
    sent: Vec<FromWorker>,
    /// Everything for the engine and the cache.
    orders: Vec<Action>,
    told: Vec<Event>,
}

/// A plan of 1000 items, each a row of `stride` bytes that is changed in place, and a shared table.
fn brief(id: PlanId, stride: u64, table_bytes: u64) -> Arc<Brief> {
    let buffer = |bytes, rows, role| Buffer {
        name: String::new(),
        ty: Type::Scalar(Scalar::U32),
        bytes,
        rows,
        shape: Vec::new(),
        guessed: false,
        input: true,
        output: Some(String::new()),
        role,
    };
    let (rows, split) =
        (Rows { offset: 0, stride, len: 1000 }, Role::Split { rows_per_item: 1, written: true });
    let view =
        |buffer| Some(View { buffer, bytes: 0, rows, uniform: false, written: buffer == ROWS });
    let plan = Plan {
        items: 1000,
        passes: vec![Pass {
            kernel: 0,
            grid: [1000, 1, 1],
            workgroup_size: [1; 3],
            axis: Some(0),
            views: vec![view(ROWS), view(TABLE)],
            status_host: None,
        }],
        buffers: vec![
            buffer(1000 * stride, rows, split),
            buffer(table_bytes, Rows::default(), Role::Shared),
        ],
        ..Plan::default()
    };
    Arc::new(Brief { id, name: "k.wgsl".into(), kernels: Vec::new(), plan, timeout: TIMEOUT })
}

fn profile() -> Profile {
    Profile {
        name: "gpu".into(),
        kind: Kind::Gpu,
        vendor: "acme".into(),
        backend: "vulkan".into(),
        features: Default::default(),
        operations: None,
        limits: Limits { storage_bytes: 32 * MIB, ..Limits::default() },
        endurance: pitchin_core::profile::Endurance::Watchdog,
        memory_bytes: 64 * MIB,
        cores: 1,
        ops_per_second: 1e9,
    }
}

/// A lease of one task.
fn lease(id: u64, items: Items) -> Lease {
    let task_size = items.end - items.start;
    Lease { id: LeaseId(id), plan: PLAN, device: 0, items, task_size, seal: [0; 16] }
}

fn register(held: &[Lease]) -> FromWorker {
    let (id, name) = (WorkerId(5), "ada".into());
    FromWorker::Register { id, name, devices: vec![profile()], held: held.into() }
}

fn fetch(buffer: usize, bytes: std::ops::Range<u64>) -> FromWorker {
    FromWorker::Fetch(PLAN, Slice { buffer, bytes })
}

fn result() -> Vec<Delivery> {
    vec![Delivery::Part(Blob::new("rows".into())), Delivery::Finished(None)]
}

fn abandoned(lease: u64, why: Abandonment) -> FromWorker {
    FromWorker::Deliver(LeaseId(lease), vec![Delivery::Abandoned(why)])
}

fn idle(cause: IdleCause, reason: &str) -> Event {
    Event::Idle { cause, reason: reason.into() }
}

fn waiting() -> Event {
    idle(IdleCause::NoWork, "waiting for a job")
}

fn working() -> Event {
    Event::Working { job: "k.wgsl".into() }
}

fn order(command: Command) -> Action {
    Action::Command(0, command)
}

impl Rig {
    /// A connected worker that knows `PLAN`.
    fn new(intensity: u8, stride: u64, table_bytes: u64) -> Self {
        Self::caching(0, intensity, stride, table_bytes)
    }

    fn caching(cache_bytes: u64, intensity: u8, stride: u64, table_bytes: u64) -> Self {
        let (now, manners) = (Instant::now(), Manners { intensity, ..Manners::FLAT_OUT });
        let config = Config { id: WorkerId(5), name: "ada".into(), manners };
        let (worker, (sent, orders, told)) =
            (Worker::new(config, vec![profile()], cache_bytes, now), Default::default());
        let mut rig = Self { worker, now, sent, orders, told };
        rig.connect();
        rig.receive(ToWorker::Brief(brief(PLAN, stride, table_bytes)));
        rig.has_sent(&[register(&[])]);
        rig.has_told(&[Event::Connected, waiting()]);
        rig
    }

    /// A worker that has these leases, of ten items each, and their input.
    fn fed(intensity: u8, leases: u64) -> Self {
        let mut rig = Self::new(intensity, 4, 0);
        (1..=leases).for_each(|id| rig.give(id));
        rig.told.clear();
        rig
    }

    fn act<T>(&mut self, act: impl FnOnce(&mut Worker, Instant) -> T) -> T {
        let outcome = act(&mut self.worker, self.now);
        while let Some(action) = self.worker.poll_action() {
            match action {
                Action::Send(message) => self.sent.push(message),
                Action::Tell(event) => self.told.push(event),
                order => self.orders.push(order),
            }
        }
        outcome
    }

    fn connect(&mut self) {
        self.act(|worker, _| worker.handle_connected());
    }

    fn disconnect(&mut self) {
        self.act(|worker, _| worker.handle_disconnected("gone".into()));
    }

    fn receive(&mut self, message: ToWorker) {
        self.act(|worker, now| worker.handle_message(message, now)).unwrap();
    }

    fn data(&mut self, bytes: u64) {
        self.receive(ToWorker::Data(Some(vec![0; bytes as usize].into())));
    }

    /// Answers every fetch that has been sent, and those that follow.
    fn serve(&mut self) {
        while let Some(at) = self.sent.iter().position(|it| matches!(it, FromWorker::Fetch(..))) {
            if let FromWorker::Fetch(_, slice) = self.sent.remove(at) {
                self.data(slice.size());
            }
        }
    }

    /// Gives a lease of ten items, and its input.
    fn give(&mut self, id: u64) {
        self.receive(ToWorker::Lease(lease(id, 0..10)));
        self.serve();
    }

    fn report(&mut self, report: Report) {
        self.act(|worker, now| worker.handle_report(0, report, now));
    }

    fn finish(&mut self, lease: u64, steps: Vec<Delivery>) {
        self.report(Report::Results(LeaseId(lease), steps));
        self.report(Report::Over(LeaseId(lease)));
    }

    /// Lets time pass, and wakes the worker whenever it has asked to be.
    fn wait(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(due) = self.worker.poll_timeout().filter(|&due| due <= end) {
            self.now = due.max(self.now);
            self.act(Worker::handle_timeout);
        }
        self.now = end;
    }

    /// The leases that the engine has been told to run, whatever else it was told.
    fn runs(&mut self) -> Vec<u64> {
        let runs = self.orders.drain(..).filter_map(|order| match order {
            Action::Command(_, Command::Run(lease)) => Some(lease.0),
            _ => None,
        });
        runs.collect()
    }

    #[track_caller]
    fn has_sent(&mut self, messages: &[FromWorker]) {
        assert_eq!(std::mem::take(&mut self.sent), messages);
    }

    #[track_caller]
    fn has_ordered(&mut self, orders: &[Action]) {
        assert_eq!(std::mem::take(&mut self.orders), orders);
    }

    #[track_caller]
    fn has_told(&mut self, events: &[Event]) {
        assert_eq!(std::mem::take(&mut self.told), events);
    }
}
