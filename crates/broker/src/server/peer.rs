//! A connection once it is a WebSocket: the handshake, the limits, and the bytes in and out.

use std::{
    convert::Infallible,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::{
    Sink, SinkExt, Stream, StreamExt,
    stream::{SplitSink, SplitStream},
};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use pitchin_core::{
    access::Grant,
    limits::{MESSAGE_BYTES, PASSES},
    text::{self, Size},
    wire::{
        self, Cause, FromSubmitter, Greeting, HEARTBEAT, Hello, Purpose, Refusal, ToSubmitter,
        ToWorker,
    },
};
use serde::de::DeserializeOwned;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::{Instant, timeout},
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        self, Message,
        error::{CapacityError, ProtocolError},
        protocol::{Role, WebSocketConfig},
    },
};

use super::{
    Shared,
    http::PATIENCE,
    hub::{Queue, Queued, Request, Session},
    memory::{Budget, Intake},
    strangers::Stranger,
};
use crate::{
    record::Tensor,
    state::{Caller, Outgoing},
    store::Reader,
};

type Socket = WebSocketStream<Intake<TokioIo<Upgraded>>>;

/// The bytes of a peer's first message, in this and any later version.
const HELLO_BYTES: usize = 4096;
/// The messages a second that one peer may keep up, and how long it may save them up for.
const MESSAGE_RATE: u32 = 10_000;
const BURST: Duration = Duration::from_secs(2);
/// Hashing and copying this many bytes takes less time than handing them to another thread.
const QUICK_BYTES: u64 = 64 << 10;
/// About how much more a reflection takes in memory than encoded.
const REFLECTION_GROWTH: u64 = 8;
/// What a socket reads at a time, and what it gathers before it writes.
const BUFFER_BYTES: usize = 128 << 10;
/// How long a refused peer has to read why.
const LINGER: Duration = Duration::from_secs(2);

/// Why a connection ends: a refusal to send, or `None` if the peer is gone.
type End = Option<Refusal>;

async fn open<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    message_bytes: usize,
) -> WebSocketStream<S> {
    let buffer_bytes = message_bytes.min(BUFFER_BYTES);
    let config = WebSocketConfig::default()
        .read_buffer_size(buffer_bytes)
        .write_buffer_size(buffer_bytes)
        // Pongs would otherwise pile up for a peer that pings and does not read.
        .max_write_buffer_size(message_bytes + 2 * buffer_bytes)
        .max_message_size(Some(message_bytes))
        .max_frame_size(Some(message_bytes));
    WebSocketStream::from_raw_socket(stream, Role::Server, Some(config)).await
}

pub(super) async fn serve(
    stream: TokioIo<Upgraded>,
    (from, origin): (IpAddr, Option<String>),
    stranger: Stranger,
    shared: Arc<Shared>,
) {
    let mut socket = open(stream, HELLO_BYTES).await;
    let hello = async {
        let late = || Cause::Protocol.because("the first message did not come in time");
        let bytes = timeout(PATIENCE, receive(&mut socket, &mut Allowance::new()))
            .await
            .map_err(|_| late())??;
        let hello = Hello::decode(&bytes)?;
        let pass = shared.gate.check(&hello.token)?;
        pass.allows(hello.purpose, origin.as_deref())?;
        let budget = shared.memory.budget(&pass.caller);
        let buffers = budget.hold(2 * BUFFER_BYTES as u64)?;
        Ok::<_, End>((hello.purpose, pass, budget, buffers))
    };
    let log = |end: &End| {
        end.as_ref().inspect(|refusal| tracing::warn!(%from, reason = text::one_line(&refusal.message), "peer refused"));
    };
    let (purpose, pass, budget, _buffers) = match hello.await {
        Ok(admitted) => admitted,
        Err(end) => {
            log(&end);
            return refuse(socket, end.map(|refusal| wire::encode(&Greeting::Err(refusal)))).await;
        }
    };
    drop(stranger);
    // A peer sends nothing until it is greeted, so no byte is lost with the small buffer.
    let pending = Arc::<AtomicU64>::default();
    let stream = Intake::new(socket.into_inner(), &budget, pending.clone());
    let mut socket = open(stream, MESSAGE_BYTES as usize).await;
    if send(&mut socket, wire::encode(&Greeting::Ok(()))).await.is_err() {
        return;
    }

    let (session, queue, overflowed) = shared.hub.connect(&pass.caller, budget.clone());
    let (mut sink, mut stream) = socket.split();
    let Err(end) = tokio::select! {
        Ok(refusal) = overflowed => Err(Some(refusal)),
        end = write(&mut sink, purpose, (queue, &budget), &shared) => end,
        end = read((&mut stream, &pending), (purpose, &pass.caller), (&session, &budget), &shared) => end,
        refusal = pass.ended() => Err(Some(refusal)),
    };
    log(&end);
    drop(session);
    let last_words = end.map(|refusal| match purpose {
        Purpose::Work => wire::encode(&ToWorker::Refused(refusal)),
        Purpose::Submit => wire::encode(&ToSubmitter::Refused(refusal)),
    });
    let mut socket = sink.reunite(stream).expect("the halves are of one socket");
    socket.get_mut().stop_counting();
    refuse(socket, last_words).await;
}

async fn read(
    (stream, pending): (&mut SplitStream<Socket>, &AtomicU64),
    (purpose, caller): (Purpose, &Caller),
    (session, budget): (&Session, &Arc<Budget>),
    shared: &Arc<Shared>,
) -> Result<Infallible, End> {
    let mut allowance = Allowance::new();
    loop {
        let bytes = receive(stream, &mut allowance).await?;
        pending.store(0, Ordering::Relaxed);
        let (request, weight) = match purpose {
            Purpose::Work => decode(bytes, Request::Worker, shared).await?,
            Purpose::Submit => {
                let caller = caller.clone();
                decode(bytes, |it| Request::Submitter(caller, it, Vec::new()), shared).await?
            }
        };
        let mut hold = budget.hold(weight as u64)?;
        let request = match request {
            Request::Submitter(caller, message, _) => {
                submission(message, caller, |more| hold.reach(weight as u64 + more), shared).await?
            }
            other => other,
        };
        session.request(request, weight).await;
    }
}

/// Does the part of a submitter's request that is not the state machine's. `afford` is told the
/// bytes that this adds to it.
async fn submission(
    mut message: FromSubmitter,
    caller: Caller,
    mut afford: impl FnMut(u64) -> Result<(), Refusal>,
    shared: &Arc<Shared>,
) -> Result<Request, End> {
    let (mut kernels, mut described) = (Vec::new(), 0);
    match &mut message {
        FromSubmitter::Submit(_, spec) => {
            // The public must not get to put text before the compiler.
            let conformed = caller.narrowing().map_or(Ok(()), |narrowing| narrowing.conform(spec));
            conformed.map_err(|breach| Cause::Input.because(breach))?;
            for program in spec.kernels().iter().take(PASSES) {
                let admitted = (shared.admit)(program.clone()).await;
                let kernel =
                    admitted.map_err(|it| Cause::Input.because(it.render(&program.name)))?;
                described += wire::encoded_size(&kernel) as u64;
                if described > MESSAGE_BYTES {
                    let most = Size(MESSAGE_BYTES);
                    let why =
                        format!("the types of the job's kernels take over {most} to describe");
                    return Err(Some(Cause::Input.because(why)));
                }
                afford(described * REFLECTION_GROWTH)?;
                kernels.push(kernel);
            }
        }
        FromSubmitter::Invite(request) if *caller.grant == Grant::Admin => {
            let (request, shared) = (request.clone(), shared.clone());
            let usage = shared.hub.usage().await.ok_or(None)?;
            let answer = move || Ok(Request::Answered(shared.gate.answer(request, &usage)?));
            return aside(false, answer).await;
        }
        _ => {}
    }
    Ok(Request::Submitter(caller, message, kernels))
}

/// Does `work` here if it is `quick`, and otherwise where it holds up no other connection.
async fn aside<T: Send + 'static>(
    quick: bool,
    work: impl FnOnce() -> Result<T, End> + Send + 'static,
) -> Result<T, End> {
    if quick { work() } else { tokio::task::spawn_blocking(work).await.map_err(|_| None)? }
}

/// The request that `bytes` hold, and the memory that it takes.
async fn decode<T: DeserializeOwned + Send + 'static>(
    bytes: Bytes,
    request: impl FnOnce(T) -> Request,
    shared: &Shared,
) -> Result<(Request, usize), End> {
    let quick = bytes.len() as u64 <= QUICK_BYTES;
    let _turn = if quick { None } else { shared.decoders.acquire().await.ok() };
    let decode =
        move || wire::decode_weighed(&bytes).map_err(|it| Some(Cause::Protocol.because(it)));
    aside(quick, decode).await.map(|(message, weight)| (request(message), weight))
}

async fn write(
    sink: &mut SplitSink<Socket, Message>,
    purpose: Purpose,
    (mut queue, budget): (Queue, &Arc<Budget>),
    shared: &Arc<Shared>,
) -> Result<Infallible, End> {
    let mut buffer = budget.hold(0)?;
    loop {
        let bytes = match (timeout(HEARTBEAT, queue.recv()).await, purpose) {
            (Err(_), Purpose::Work) => wire::encode(&ToWorker::Heartbeat),
            (Err(_), Purpose::Submit) => wire::encode(&ToSubmitter::Heartbeat),
            (Ok(next), _) => match next.ok_or(None)?? {
                (Queued::Encoded(bytes), _) => bytes,
                (Queued::Later(outgoing), _) => {
                    if let Outgoing::Data(.., slice) = &outgoing {
                        buffer.reach(slice.size())?;
                    }
                    encode(outgoing, purpose, shared).await?
                }
            },
        };
        buffer.reach(bytes.len() as u64)?;
        sink.feed(Message::Binary(bytes)).await.map_err(|_| None)?;
        if queue.is_empty() {
            sink.flush().await.map_err(|_| None)?;
        }
    }
}

async fn encode(outgoing: Outgoing, purpose: Purpose, shared: &Arc<Shared>) -> Result<Bytes, End> {
    let (job, tensor, slice) = match outgoing {
        Outgoing::Worker(message) => return Ok(wire::encode(&message)),
        Outgoing::Submitter(message) => return Ok(wire::encode(&message)),
        Outgoing::Identity(job, slice) => {
            let chunks = shared.reader.find(job, Tensor::Input, &slice).unwrap_or_default();
            let hash =
                chunks.into_iter().find(|chunk| chunk.slice == slice).map(|chunk| chunk.hash);
            return Ok(wire::encode(&ToWorker::Identity(hash)));
        }
        Outgoing::Plan(job, name) => {
            let shared = shared.clone();
            let read =
                move || shared.reader.plan(job).map_err(|it| Some(Cause::Storage.because(it)));
            return Ok(wire::encode(&ToSubmitter::Plan(name, aside(false, read).await?.into())));
        }
        Outgoing::Data(job, tensor, slice) => (job, tensor, slice),
    };
    let shared = shared.clone();
    let found = (slice.size() <= QUICK_BYTES)
        .then(|| shared.reader.find(job, tensor, &slice).ok())
        .flatten();
    let inline = found.filter(|chunks| chunks.iter().all(|chunk| chunk.inline.is_some()));
    let quick = inline.is_some();
    let read = move |reader: &Reader| match inline {
        Some(chunks) => reader.join(chunks, &slice),
        None => reader.read(job, tensor, &slice),
    };
    let answer = move || match (read(&shared.reader), purpose) {
        (Ok(bytes), Purpose::Work) => Ok(wire::encode(&ToWorker::Data(Some(bytes)))),
        (Ok(bytes), Purpose::Submit) => Ok(wire::encode(&ToSubmitter::Data(bytes))),
        (Err(error), _) if !error.is_final() => {
            tracing::error!(%job, %error, "the store cannot be read");
            Err(Some(Cause::Busy.because("it cannot read its store just now")))
        }
        (Err(error), Purpose::Submit) => Err(Some(Cause::Storage.because(error))),
        (Err(error), Purpose::Work) => {
            shared.hub.unreadable(job, error.to_string());
            Ok(wire::encode(&ToWorker::Data(None)))
        }
    };
    aside(quick, answer).await
}

async fn send(socket: &mut (impl Sink<Message> + Unpin), bytes: Bytes) -> Result<(), End> {
    socket.send(Message::Binary(bytes)).await.map_err(|_| None)
}

/// The next binary message.
async fn receive(
    socket: &mut (impl Stream<Item = tungstenite::Result<Message>> + Unpin),
    allowance: &mut Allowance,
) -> Result<Bytes, End> {
    use tungstenite::Error::{Capacity, Io, Protocol};
    loop {
        let message = socket.next().await.ok_or(None)?;
        allowance.spend()?;
        let fault = match message {
            Ok(Message::Binary(bytes)) => return Ok(bytes),
            Ok(Message::Ping(_) | Message::Pong(_) | Message::Frame(_)) => continue,
            Ok(Message::Text(_)) => {
                "malformed message: it is text, and the protocol is binary".into()
            }
            Err(Capacity(CapacityError::MessageTooLong { size, max_size })) => {
                format!(
                    "a message of {} is past the limit of {}",
                    Size(size as u64),
                    Size(max_size as u64)
                )
            }
            Err(Protocol(error)) if error != ProtocolError::ResetWithoutClosingHandshake => {
                format!("malformed frame: {error}")
            }
            Err(Io(error)) => return Err(error.downcast().ok()),
            Ok(Message::Close(_)) | Err(_) => return Err(None),
        };
        return Err(Some(Cause::Protocol.because(fault)));
    }
}

/// Says why, then reads on for a moment: closing with bytes unread would reset the connection, and
/// the peer would lose the reason.
async fn refuse<S: AsyncRead + AsyncWrite + Unpin>(
    mut socket: WebSocketStream<S>,
    last_words: Option<Bytes>,
) {
    let Some(last_words) = last_words else { return };
    _ = timeout(LINGER, async {
        if send(&mut socket, last_words).await.is_ok() && socket.close(None).await.is_ok() {
            _ = tokio::io::copy(socket.get_mut(), &mut tokio::io::sink()).await;
        }
    })
    .await;
}

/// The time up to which a peer has used its rate of messages.
struct Allowance(Instant);

impl Allowance {
    fn new() -> Self {
        Self(Instant::now())
    }

    fn spend(&mut self) -> Result<(), Refusal> {
        let now = Instant::now();
        self.0 = self.0.max(now) + Duration::from_secs(1) / MESSAGE_RATE;
        if self.0 > now + BURST {
            return Err(
                Cause::Busy.because(format!("a peer may send {MESSAGE_RATE} messages a second"))
            );
        }
        Ok(())
    }
}
