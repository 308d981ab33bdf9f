//! A volunteer as JavaScript sees it: its options, its controls and its events.

pub(crate) mod devices;

use std::{cell::RefCell, pin::pin, rc::Rc, time::Duration};

use futures::{
    StreamExt,
    channel::mpsc::{self, UnboundedSender},
    stream,
};
use js_sys::{Date, Function, Promise};
use pitchin_core::{id::WorkerId, limits::MIB, link::Link};
use pitchin_worker::{Cache, Config, Control, Manners, OnBattery, Power, Shelf};
use serde::{Deserialize, Serialize};
use wasm_bindgen::prelude::*;

use self::devices::Hardware;

#[wasm_bindgen(typescript_custom_section)]
const TYPES: &str = include_str!("volunteer/types.d.ts");

const CACHE_BYTES: u64 = 256 * MIB;
/// How often the local clock is read.
const GLANCE: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Options {
    name: String,
    identity: Option<String>,
    cache_bytes: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StatedManners {
    intensity: f64,
    hours: Option<String>,
    on_battery: Option<OnBattery>,
}

/// What the volunteer has asked for. It outlasts a worker, which has one set of devices for life.
struct Wishes {
    manners: Manners,
    hardware: Hardware,
    power: Power,
    paused: bool,
    stopped: bool,
    worker: Option<UnboundedSender<Control>>,
}

/// The controls of a volunteer at work.
#[wasm_bindgen]
pub(crate) struct Contribution {
    wishes: Rc<RefCell<Wishes>>,
    ended: Promise,
}

fn read_manners(value: JsValue) -> Result<(Manners, Hardware), JsError> {
    let StatedManners { intensity: stated, hours, on_battery } =
        serde_wasm_bindgen::from_value(value.clone())?;
    let Some(intensity) = (1..=100).find(|&percent| f64::from(percent) == stated) else {
        return Err(JsError::new("the intensity is a whole number from 1 to 100"));
    };
    let hours = hours.map(|hours| hours.parse()).transpose()?;
    let manners = Manners { intensity, hours, on_battery: on_battery.unwrap_or_default() };
    Ok((manners, serde_wasm_bindgen::from_value(value)?))
}

/// Begins to lend this machine's devices to the broker at `link`.
#[wasm_bindgen]
#[expect(unreachable_pub, reason = "wasm-bindgen exports only what is `pub`")]
pub fn contribute(
    link: String,
    #[wasm_bindgen(unchecked_param_type = "Options")] options: JsValue,
    #[wasm_bindgen(js_name = spawnCore, unchecked_param_type = "() => Core")] spawn_core: Function,
    #[wasm_bindgen(js_name = onEvent, unchecked_param_type = "(event: WorkerEvent) => void")]
    on_event: Function,
) -> Result<Contribution, JsError> {
    let link: Link = link.parse()?;
    let (manners, hardware) = read_manners(options.clone())?;
    let Options { name, identity, cache_bytes } = serde_wasm_bindgen::from_value(options)?;
    let id = identity.map_or_else(|| Ok(pitchin_net::random()), |id| u64::from_str_radix(&id, 16));
    let id = WorkerId(id.map_err(|_| JsError::new("an identity is up to 16 hexadecimal digits"))?);
    let (power, paused, stopped, worker) = Default::default();
    let wishes =
        Rc::new(RefCell::new(Wishes { manners, hardware, power, paused, stopped, worker }));

    let shared = wishes.clone();
    let ended = wasm_bindgen_futures::future_to_promise(async move {
        let cache = match Shelf::open().await {
            Some(shelf) => Cache::open(shelf, cache_bytes.unwrap_or(CACHE_BYTES), &link).await,
            None => None,
        };
        while !shared.borrow().stopped {
            let (sender, controls) = mpsc::unbounded();
            let (manners, hardware) = shared.borrow_mut().begin(sender);
            let devices = devices::open(hardware, &spawn_core, |event| emit(&on_event, &event));
            let devices = devices.await.map_err(|reason| JsError::new(&reason))?;
            let config = Config { id, name: name.clone(), manners };
            let controls = pin!(stream::select(controls, clock()));
            let observe = |event| emit(&on_event, &event);
            pitchin_worker::work(link.clone(), config, devices, cache.clone(), controls, observe)
                .await
                .map_err(JsError::from)?;
        }
        Ok(JsValue::UNDEFINED)
    });
    Ok(Contribution { wishes, ended })
}

impl Wishes {
    /// Brings a new worker up to date.
    fn begin(&mut self, worker: UnboundedSender<Control>) -> (Manners, Hardware) {
        self.worker = Some(worker);
        self.tell(Control::Power(self.power));
        self.tell(if self.paused { Control::Pause } else { Control::Resume });
        (self.manners, self.hardware)
    }

    fn tell(&self, control: Control) {
        self.worker.iter().for_each(|worker| _ = worker.unbounded_send(control));
    }
}

#[wasm_bindgen]
#[expect(unreachable_pub, reason = "wasm-bindgen exports only what is `pub`")]
impl Contribution {
    /// Resolves after `stop`, or rejects with an error whose message is meant for the volunteer.
    #[wasm_bindgen(getter, unchecked_return_type = "Promise<void>")]
    pub fn ended(&self) -> Promise {
        self.ended.clone()
    }

    /// Stops computing at once, and hands the work back.
    pub fn pause(&self) {
        self.change(Control::Pause, |wishes| wishes.paused = true);
    }

    /// Takes back a pause.
    pub fn resume(&self) {
        self.change(Control::Resume, |wishes| wishes.paused = false);
    }

    /// Delivers the results that are finished, hands back the rest, and ends.
    pub fn stop(&self) {
        self.change(Control::Stop, |wishes| wishes.stopped = true);
    }

    /// Replaces all manners. A change of `gpu`, `cores` or `memoryBytes` opens the devices afresh.
    pub fn set(
        &self,
        #[wasm_bindgen(unchecked_param_type = "Manners")] manners: JsValue,
    ) -> Result<(), JsError> {
        let (manners, hardware) = read_manners(manners)?;
        let is_same = self.wishes.borrow().hardware == hardware;
        let control = if is_same { Control::Manners(manners) } else { Control::Stop };
        self.change(control, |wishes| (wishes.manners, wishes.hardware) = (manners, hardware));
        Ok(())
    }

    /// Says what the machine runs on, which only a page can find out.
    #[wasm_bindgen(js_name = setPower)]
    pub fn set_power(
        &self,
        #[wasm_bindgen(unchecked_param_type = "Power")] power: JsValue,
    ) -> Result<(), JsError> {
        let power = serde_wasm_bindgen::from_value(power)?;
        self.change(Control::Power(power), |wishes| wishes.power = power);
        Ok(())
    }

    fn change(&self, control: Control, remember: impl FnOnce(&mut Wishes)) {
        let mut wishes = self.wishes.borrow_mut();
        remember(&mut wishes);
        wishes.tell(control);
    }
}

/// The local time, at once and then now and again.
fn clock() -> impl futures::Stream<Item = Control> {
    let ticks = stream::repeat(GLANCE).then(pitchin_net::sleep);
    stream::iter([()]).chain(ticks).map(|()| {
        let now = Date::new_0();
        let seconds = (now.get_hours() * 60 + now.get_minutes()) * 60 + now.get_seconds();
        Control::TimeOfDay(Duration::from_millis((seconds * 1000 + now.get_milliseconds()).into()))
    })
}

fn emit(listener: &Function, event: &impl Serialize) {
    // A listener that throws is the page's business, and no reason to stop working.
    if let Ok(event) = serde_wasm_bindgen::to_value(event) {
        _ = listener.call1(&JsValue::UNDEFINED, &event);
    }
}
