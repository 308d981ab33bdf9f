//! The submitter. `web/package/roles/submitter.ts` passes it the orders of a pool.

mod held;
mod views;

use std::{cell::RefCell, pin::pin, rc::Rc, time::Duration};

use futures::{
    FutureExt,
    future::{self, Either},
};
use js_sys::{Function, Map, Promise, Uint8Array};
use pitchin_client::{
    Client, Event, Labels,
    arrays::{Arrays, Layout, Piece},
    request::{Prepared, Request, RequestError},
};
use pitchin_core::{
    Plan,
    access::InviteRequest,
    census::{Activity, Census, Member},
    id::JobId,
    job::{Phase, State},
    link::Link,
    plan::Role,
    wire,
};
use pitchin_kernel::Kernel;
use pitchin_local::Local;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::{JsFuture, future_to_promise};

use self::{
    held::Held,
    views::{Told, View, object},
};
use crate::volunteer::devices;

/// The connections that are kept for later orders.
const IDLE_CLIENTS: usize = 8;
/// How often a job that is found is asked whether its inputs have arrived.
const UPLOAD_POLL: Duration = Duration::from_millis(200);

#[wasm_bindgen]
extern "C" {
    /// What is asked for. Which of the other fields it has depends on its `type`.
    pub type Order;
    #[wasm_bindgen(method, getter, js_name = type)]
    fn kind(this: &Order) -> String;
    #[wasm_bindgen(method, getter)]
    fn link(this: &Order) -> String;
    #[wasm_bindgen(method, getter)]
    fn hardware(this: &Order) -> JsValue;
    #[wasm_bindgen(method, getter)]
    fn request(this: &Order) -> JsValue;
    #[wasm_bindgen(method, getter)]
    fn files(this: &Order) -> Map;
    #[wasm_bindgen(method, getter)]
    fn id(this: &Order) -> Option<String>;
    #[wasm_bindgen(method, getter)]
    fn outputs(this: &Order) -> Option<Vec<String>>;
    #[wasm_bindgen(method, getter)]
    fn layout(this: &Order) -> Vec<u8>;
    #[wasm_bindgen(method, getter)]
    fn format(this: &Order) -> String;
    #[wasm_bindgen(method, getter)]
    fn rows(this: &Order) -> f64;
    #[wasm_bindgen(method, getter)]
    fn arrays(this: &Order) -> Vec<Uint8Array>;

    /// The other end of an order while it is carried out.
    pub type Caller;
    #[wasm_bindgen(method)]
    fn tell(this: &Caller, event: JsValue);
    /// Resolves if the order's job is to be cancelled.
    #[wasm_bindgen(method, getter)]
    fn cancelled(this: &Caller) -> Promise;
    /// Resolves if the order is to be given up.
    #[wasm_bindgen(method, getter)]
    fn dropped(this: &Caller) -> Promise;
}

/// Carries out the orders of one pool. The first is `connect` or `local`.
#[wasm_bindgen]
pub(crate) struct Submitter(Rc<Venue>);

struct Venue {
    spawn_core: Function,
    local: RefCell<Option<Rc<Local>>>,
    link: RefCell<Option<Link>>,
    /// A job has a connection to itself, so that a refusal concerns no other.
    idle: RefCell<Vec<Client>>,
}

#[wasm_bindgen]
#[expect(unreachable_pub, reason = "wasm-bindgen exports only what is `pub`")]
impl Submitter {
    /// Connects to nothing yet.
    #[wasm_bindgen(constructor)]
    pub fn new(#[wasm_bindgen(unchecked_param_type = "() => Core")] spawn_core: Function) -> Self {
        let (local, link, idle) = Default::default();
        Self(Rc::new(Venue { spawn_core, local, link, idle }))
    }

    /// Resolves with the answer, or rejects with an object that has a `code` and a `message`.
    pub fn obey(
        &self,
        #[wasm_bindgen(unchecked_param_type = "object")] order: Order,
        #[wasm_bindgen(unchecked_param_type = "object")] caller: Caller,
    ) -> Promise {
        let venue = self.0.clone();
        future_to_promise(async move {
            let dropped = JsFuture::from(caller.dropped());
            match future::select(dropped, pin!(venue.obey(&order, &caller))).await {
                Either::Left(_) => Ok(JsValue::UNDEFINED),
                Either::Right((answer, _)) => answer.map_err(|Told(error)| error),
            }
        })
    }
}

impl Order {
    fn job(&self) -> Result<JobId, Told> {
        self.id().and_then(|id| id.parse().ok()).ok_or_else(|| self.unknown())
    }

    fn unknown(&self) -> Told {
        Told::new("input", &format!("there is no job {}", self.id().unwrap_or_default()))
    }

    /// Admits what the request runs, and plans its job.
    fn prepare(&self) -> Result<Prepared, Told> {
        let request: Request = serde_wasm_bindgen::from_value(self.request())?;
        let files = Rc::new(Held(self.files()));
        if let Some(program) = &request.program {
            let tool = request.tool(program, files)?;
            // Workers rewrite the module for themselves, so only the verdict counts here.
            pitchin_wasi::admit(&tool.module, tool.memory_bytes)
                .map_err(|error| Told::new("input", &format!("{}: {error}", request.name)))?;
            let needs_each = RequestError::Needs("a WASI program", "--each");
            return Ok(tool.each(request.each.as_ref().ok_or(needs_each)?)?);
        }
        let (passes, mut reflections) = (request.passes(&*files)?, Vec::new());
        for kernel in &passes.kernels {
            let admitted = Kernel::admit(&kernel.program);
            let admitted = admitted.map_err(|error| Told::kernel(&kernel.program.name, &error))?;
            reflections.push(admitted.reflection().clone());
        }
        Ok(request.plan(&passes, &reflections, files)?)
    }

    /// The file that holds some arrays.
    fn encode(&self) -> Result<JsValue, Told> {
        let layout: Layout = wire::decode(&self.layout()).map_err(|it| Told::new("input", &it))?;
        let arrays: Vec<_> = self.arrays().iter().map(Uint8Array::to_vec).collect();
        Ok(layout.file(&self.format(), self.rows() as u64, &arrays)?[..].view())
    }
}

impl Caller {
    fn observe(&self, event: &Event<'_>) {
        views::event(event).into_iter().for_each(|event| self.tell(event));
    }
}

impl Venue {
    async fn obey(&self, order: &Order, caller: &Caller) -> Result<JsValue, Told> {
        let local = self.local.borrow().clone();
        match (&order.kind()[..], local) {
            ("connect", _) => {
                let link: Link = order.link().parse().map_err(|it| Told::new("link", &it))?;
                self.keep(Client::connect(link.clone()).await?);
                self.link.replace(Some(link));
            }
            ("local", _) => {
                let hardware = serde_wasm_bindgen::from_value(order.hardware())?;
                let devices = devices::open(hardware, &self.spawn_core, |_| {}).await;
                let devices = devices.map_err(|reason| Told::new("device", &reason))?;
                self.local.replace(Some(Rc::new(Local::new(devices))));
            }
            ("encode", _) => return order.encode(),
            ("workers", Some(local)) => return Ok(census(&local).view()),
            ("describe" | "follow" | "cancel", Some(_)) => return Err(order.unknown()),
            (kind @ ("check" | "run" | "describe" | "follow"), local) => {
                return self.see_through(kind, local.as_deref(), order, caller).await;
            }
            (kind, _) => return self.ask(kind, order).await,
        }
        Ok(JsValue::UNDEFINED)
    }

    fn client(&self) -> Result<Client, Told> {
        let fresh = || self.link.borrow().clone().map(Client::new);
        let client = self.idle.borrow_mut().pop().or_else(fresh);
        client.ok_or_else(|| Told::new("input", &"that takes a broker, and this pool is local"))
    }

    fn keep(&self, client: Client) {
        let mut idle = self.idle.borrow_mut();
        if idle.len() < IDLE_CLIENTS {
            idle.push(client);
        }
    }

    /// Describes the job of a request, or one that is found. To `run` or to `follow` it, that is
    /// told as an event, and its results follow.
    async fn see_through(
        &self,
        kind: &str,
        local: Option<&Local>,
        order: &Order,
        caller: &Caller,
    ) -> Result<JsValue, Told> {
        let (id, name, plan, labels, mut own) = match kind {
            "check" | "run" => {
                let Prepared { job, inputs, labels, .. } = order.prepare()?;
                (job.id, job.spec.name.clone(), job.plan.clone(), labels, Some((job, inputs)))
            }
            _ => {
                let (name, plan, labels) =
                    self.find(order.job()?, kind == "follow", caller).await?;
                (order.job()?, name, plan, labels, None)
            }
        };
        let take = |piece: Piece<'_>| caller.tell(views::piece(piece, &labels));
        let cancelled = JsFuture::from(caller.cancelled()).map(drop).boxed_local();
        let mut arrays =
            Arrays::new((&plan, &labels), order.outputs().as_deref(), &take, cancelled)?;
        let description = views::description(&name, &plan, &arrays.outputs);
        if matches!(kind, "check" | "describe") {
            return Ok(description);
        }
        caller.tell(object! { type: "planned", id: id.to_string(), description: description });

        let observe: &mut dyn FnMut(Event<'_>) = &mut |event| caller.observe(&event);
        let status = match (&mut own, local) {
            (Some((job, inputs)), Some(local)) => {
                local.run(job, inputs, &mut arrays, observe).await?
            }
            (own, _) => {
                let mut client = self.client()?;
                let status = match own {
                    Some((job, inputs)) => client.run(job, inputs, &mut arrays, observe).await?,
                    None => client.follow(id, &plan, &mut arrays, observe).await?,
                };
                if arrays.takes_all && status.phase.state() == State::Done {
                    // The results are here either way. This lets the job make way in a quota.
                    _ = client.collected(id).await;
                }
                self.keep(client);
                status
            }
        };
        Told::check(&status, &labels).map(|()| JsValue::UNDEFINED)
    }

    /// A job's name, its plan and its labels. Who is `patient` waits for a broker that is down.
    async fn find(
        &self,
        job: JobId,
        patient: bool,
        caller: &Caller,
    ) -> Result<(String, Plan, Labels), Told> {
        let (mut client, mut may_be_stale) = (self.client()?, true);
        let (name, plan, has_labels) = loop {
            let attempt = async {
                let (name, plan) = client.describe(job).await?;
                let labels = plan.buffer_with(&Role::Labels);
                let labels = labels.filter(|&index| plan.buffers[index].bytes > 0);
                let Some(labels) = labels else { return Ok(Some((name, plan, false))) };
                let status = client.status(job).await?;
                // A job that has ended with no results keeps no labels.
                let is_kept = !matches!(status.phase, Phase::Ended(_))
                    || status.ready.bytes.get(labels).is_some_and(|&bytes| bytes > 0);
                let found = (status.phase != Phase::Uploading).then_some((name, plan, is_kept));
                Ok::<_, pitchin_net::Error>(found)
            };
            match attempt.await {
                Ok(Some(found)) => break found,
                Ok(None) => pitchin_net::sleep(UPLOAD_POLL).await,
                Err(error)
                    if error.is_transient() && (std::mem::take(&mut may_be_stale) || patient) =>
                {
                    caller.observe(&Event::Reconnecting(&error.to_string()));
                }
                Err(error) => return Err(error.into()),
            }
        };
        let labels = match has_labels {
            true => client.labels(job, &plan, |event| caller.observe(&event)).await?,
            false => Labels::numbers(&plan),
        };
        self.keep(client);
        Ok((name, plan, labels))
    }

    /// Asks the broker a question, and again if the connection was lost while it lay idle.
    async fn ask(&self, kind: &str, order: &Order) -> Result<JsValue, Told> {
        loop {
            let was_idle = !self.idle.borrow().is_empty();
            let mut client = self.client()?;
            let answer = match kind {
                "cancel" => client.cancel(order.job()?).await.map(|_| JsValue::UNDEFINED),
                "explain" => client.explain(order.job()?).await.map(|all| all.view()),
                "jobs" => client.list().await.map(|all| all.view()),
                "workers" => client.census().await.map(|census| census.view()),
                "invites" => client.invites(InviteRequest::List).await.map(|all| all.view()),
                _ => {
                    let unknown = |_| Told::new("input", &"there is no such invite");
                    let invite = order.id().map(|id| id.parse()).transpose().map_err(unknown)?;
                    let code = client.join_code(invite).await;
                    code.map(|(code, left)| object! { code: code, left: left })
                }
            };
            match answer {
                Err(error) if error.is_transient() && was_idle => self.idle.borrow_mut().clear(),
                answer => return Ok(answer.inspect(|_| self.keep(client))?),
            }
        }
    }
}

fn census(local: &Local) -> Census {
    let member = |profile: &pitchin_core::Profile| Member {
        connection: 0,
        name: "local".into(),
        profile: profile.clone(),
        activity: Activity::Idle,
        items: 0,
        connected: Duration::ZERO,
    };
    Census { devices: local.profiles().map(member).collect(), ..Census::default() }
}
