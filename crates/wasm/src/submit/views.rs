//! What a submitter is told, as the objects that `web/package` declares.

use std::time::Duration;

use js_sys::{Array, Object, Reflect, Uint8Array};
use pitchin_client::{
    Event, Labels,
    arrays::{Output, Piece},
    data::{DataError, Plain},
    request::RequestError,
};
use pitchin_core::{
    Plan, Profile,
    access::Invite,
    census::{Activity, Census, Member, Totals},
    job::{Contribution, Ending, Listing, Phase, Standing, Status},
    reflection::KernelError,
    task::{Failure, Verdict},
    wire::{self, Cause},
};
use wasm_bindgen::prelude::*;

/// What JavaScript can be shown.
pub(super) trait View {
    fn view(&self) -> JsValue;
}

/// An object. Built by calls and not by `serde`, since that takes a tenth of the code.
macro_rules! object {
    ($($key:ident: $value:expr),* $(,)?) => {
        $crate::submit::views::assemble(&[$((stringify!($key), &$value)),*])
    };
}
pub(super) use object;

pub(super) fn assemble(fields: &[(&str, &dyn View)]) -> JsValue {
    let object = Object::new();
    for (key, value) in fields {
        _ = Reflect::set(&object, &(*key).into(), &value.view());
    }
    object.into()
}

macro_rules! views {
    ($($ty:ty: |$this:pat_param| $view:expr;)*) => {
        $(impl View for $ty {
            fn view(&self) -> JsValue {
                let $this = self;
                $view.into()
            }
        })*
    };
}

impl<T: View> View for Option<T> {
    fn view(&self) -> JsValue {
        self.as_ref().map_or(JsValue::UNDEFINED, T::view)
    }
}

impl<T: View> View for Vec<T> {
    fn view(&self) -> JsValue {
        self.iter().map(T::view).collect::<Array>().into()
    }
}

impl<T: View + ?Sized> View for &T {
    fn view(&self) -> JsValue {
        T::view(self)
    }
}

views! {
    JsValue: |value| value;
    bool: |&truth| truth;
    u32: |&number| number;
    u64: |&number| number as f64;
    f64: |&number| number;
    str: |text| text;
    String: |text| text;
    [u8]: |bytes| Uint8Array::from(bytes);
    Duration: |time| time.as_secs_f64() * 1000.0;
    Contribution: |Contribution { name, device, items }| {
        object! { name: name, device: device, items: items }
    };
    Standing: |Standing { name, device, items, reason }| {
        object! { name: name, device: device, items: items, reason: reason }
    };
    Listing: |it| object! {
        id: it.job.to_string(), name: it.name, state: it.state.to_string(),
        items: it.items, done: it.done, failures: it.failures, ended: it.ended,
    };
    Invite: |it| object! {
        id: it.id.to_string(), label: it.label, grant: it.grant,
        terms: it.terms, left: it.left, link: it.link,
    };
    Profile: |it @ Profile { features, .. }| object! {
        name: it.name, kind: it.kind.to_string().to_ascii_lowercase(),
        vendor: it.vendor, backend: it.backend,
        features: object! { f16: features.f16, subgroups: features.subgroups, wasi: features.wasi },
        memoryBytes: it.memory_bytes, cores: it.cores, opsPerSecond: it.ops_per_second,
    };
    Totals: |it| object! {
        items: it.items, tasks: it.tasks, jobsDone: it.jobs_done, jobsFailed: it.jobs_failed,
    };
    Census: |it| object! { devices: it.devices, throughput: it.throughput, totals: it.totals };
    Member: |it| {
        let (activity, job, reason) = match &it.activity {
            Activity::Working(id, name) => {
                ("working", Some(object! { id: id.to_string(), name: name }), None)
            }
            Activity::Stalled => ("stalled", None, None),
            Activity::Resting(reason) => ("resting", None, Some(reason)),
            Activity::Benched(reason) => ("benched", None, Some(reason)),
            Activity::Idle => ("idle", None, None),
        };
        object! {
            connection: it.connection, name: it.name, profile: it.profile, activity: activity,
            job: job, reason: reason, items: it.items, connected: it.connected,
        }
    };
    Output: |Output { layout, arrays, .. }| object! {
        layout: &wire::encode(layout)[..], isList: layout.is_list,
        formats: layout.formats().collect::<Vec<_>>(), arrays: arrays,
    };
    Plain: |it| {
        let members = it.members.iter().map(|(name, numbers)| {
            object! { name: name, offset: numbers.start, length: numbers.end - numbers.start }
        });
        object! {
            name: it.name, type: it.ty.to_string(), scalar: it.scalar.to_string(),
            shape: it.shape, members: members.collect::<Vec<_>>(),
        }
    };
}

pub(super) fn description(name: &str, plan: &Plan, outputs: &Vec<Output>) -> JsValue {
    let kind = match (&plan.command, &plan.sweep) {
        (Some(_), _) => "program",
        (_, Some(_)) => "each",
        _ => "grid",
    };
    object! {
        name: name, kind: kind, items: plan.items, outputs: outputs, notices: plan.notices,
        inputBytes: plan.upload_bytes(),
    }
}

pub(super) fn event(event: &Event<'_>) -> Option<JsValue> {
    Some(match *event {
        Event::Uploading { bytes, .. } => object! { type: "uploaded", bytes: bytes },
        Event::Reconnecting(reason) => object! { type: "reconnecting", reason: reason },
        Event::Downloading { .. } => return None,
        Event::Status(Status { items, done, notices, phase, .. }) => {
            let (devices, reasons, workers) = match phase {
                Phase::Running { devices } => (*devices as u32, None, None),
                Phase::Waiting { reasons } => (0, Some(reasons), None),
                Phase::Ended(Ending::Done(summary)) => (0, None, Some(&summary.workers)),
                Phase::Uploading | Phase::Ended(_) => (0, None, None),
            };
            object! {
                type: "status", state: phase.state().to_string(), items: items, done: done,
                notices: notices, devices: devices, reasons: reasons, workers: workers,
            }
        }
    })
}

pub(super) fn piece(piece: Piece<'_>, labels: &Labels) -> JsValue {
    match piece {
        Piece::Numbers(name, bytes) => object! { type: "numbers", name: name, bytes: bytes },
        Piece::Failure(failed) => object! { type: "failure", failure: failure(failed, labels) },
        Piece::Restart => object! { type: "restart" },
        Piece::Run(item, outcome) => {
            let files =
                outcome.files.iter().map(|(path, bytes)| vec![path.view(), bytes[..].view()]);
            object! {
                type: "run", item: item, value: value(labels, item), stdout: &outcome.stdout[..],
                stderr: &outcome.stderr[..], files: files.collect::<Vec<_>>(),
            }
        }
    }
}

/// A file goes by its name, since its path is only where the request kept it.
fn value(labels: &Labels, item: u64) -> String {
    let label = labels.get(item).into_owned();
    if matches!(labels, Labels::Paths(_)) { label.name } else { label.value }
}

fn failure(Failure { item, verdict, stderr }: &Failure, labels: &Labels) -> JsValue {
    let status = if let Verdict::Exit(status) = verdict { Some(status) } else { None };
    object! {
        item: item, value: value(labels, *item), status: status, reason: verdict.to_string(),
        stderr: &*String::from_utf8_lossy(stderr),
    }
}

/// An error, with the code that JavaScript knows it by.
pub(super) struct Told(pub(super) JsValue);

impl Told {
    pub(super) fn new(code: &str, message: &dyn ToString) -> Self {
        Self(object! { code: code, message: message.to_string() })
    }

    pub(super) fn kernel(name: &str, error: &KernelError) -> Self {
        let place = error.labels.first();
        let diagnosis = object! {
            kernel: name, reason: error.message, line: place.map(|it| it.line),
            column: place.map(|it| it.column), excerpt: place.map(|it| &it.excerpt),
        };
        Self(object! { code: "kernel", message: error.render(name), diagnosis: diagnosis })
    }

    /// What is wrong, if a job has ended otherwise than done.
    pub(super) fn check(status: &Status, labels: &Labels) -> Result<(), Self> {
        Err(match &status.phase {
            Phase::Ended(Ending::Failed(reason)) => Self::new("failed", reason),
            Phase::Ended(Ending::Cancelled) => Self::new("cancelled", &"the job was cancelled"),
            Phase::Ended(Ending::ItemFailed(failed @ Failure { item, verdict, .. })) => {
                let message = format!("item {item} ({}) {verdict}", value(labels, *item));
                Self(object! { code: "item", message: message, failure: failure(failed, labels) })
            }
            _ => return Ok(()),
        })
    }
}

impl From<pitchin_net::Error> for Told {
    fn from(error: pitchin_net::Error) -> Self {
        let code = match &error {
            pitchin_net::Error::Refused(refusal) => match refusal.cause {
                Cause::Input => "input",
                Cause::Rate => "rate",
                Cause::Storage => "failed",
                Cause::Version | Cause::Token | Cause::Protocol | Cause::Busy => "refused",
            },
            _ => "unreachable",
        };
        Self::new(code, &error)
    }
}

impl From<pitchin_client::Error> for Told {
    fn from(error: pitchin_client::Error) -> Self {
        match error {
            pitchin_client::Error::Broker(error) => error.into(),
            pitchin_client::Error::Input(error) => error.into(),
            pitchin_client::Error::Output(error) => Self::new("failed", &error),
        }
    }
}

impl From<pitchin_local::Error> for Told {
    fn from(error: pitchin_local::Error) -> Self {
        match error {
            pitchin_local::Error::NoDevice(_) => Self::new("device", &error),
            pitchin_local::Error::Data(error) => error.into(),
        }
    }
}

impl From<DataError> for Told {
    fn from(error: DataError) -> Self {
        Self::new("input", &error)
    }
}

impl From<RequestError> for Told {
    fn from(error: RequestError) -> Self {
        Self::new("input", &error)
    }
}

impl From<serde_wasm_bindgen::Error> for Told {
    fn from(error: serde_wasm_bindgen::Error) -> Self {
        Self::new(
            "input",
            &String::from(JsValue::from(error).unchecked_into::<js_sys::Error>().message()),
        )
    }
}
