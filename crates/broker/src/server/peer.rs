//! A connection once it is a WebSocket: the handshake, the limits, and the bytes in and out.

use std::{convert::Infallible, net::IpAddr, sync::Arc, time::Duration};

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
    sync::{OwnedSemaphorePermit, mpsc},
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
    hub::{Request, Session},
};
use crate::{
    record::Tensor,
    state::{Caller, Outgoing},
    store::Reader,
};

type Socket = WebSocketStream<TokioIo<Upgraded>>;

/// The bytes of a peer's first message, in this and any later version.
const HELLO_BYTES: usize = 4096;
/// The messages a second that one peer may keep up, and how long it may save them up for.
const MESSAGE_RATE: u32 = 10_000;
const BURST: Duration = Duration::from_secs(2);
/// Hashing and copying this many bytes takes less time than handing them to another thread.
const QUICK_BYTES: u64 = 64 << 10;
/// How long a refused peer has to read why.
const LINGER: Duration = Duration::from_secs(2);

/// Why a connection ends: a refusal to send, or `None` if the peer is gone.
type End = Option<Refusal>;

async fn open(stream: TokioIo<Upgraded>, message_bytes: usize) -> Socket {
    let config = WebSocketConfig::default()
        .read_buffer_size(message_bytes.min(128 << 10))
        .max_message_size(Some(message_bytes))
        .max_frame_size(Some(message_bytes));
    WebSocketStream::from_raw_socket(stream, Role::Server, Some(config)).await
}

pub(super) async fn serve(
    stream: TokioIo<Upgraded>,
    (from, origin): (IpAddr, Option<String>),
    stranger: OwnedSemaphorePermit,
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
        Ok::<_, End>((hello.purpose, pass))
    };
    let log = |end: &End| {
        end.as_ref().inspect(|refusal| tracing::warn!(%from, reason = text::one_line(&refusal.message), "peer refused"));
    };
    let (purpose, pass) = match hello.await {
        Ok(admitted) => admitted,
        Err(end) => {
            log(&end);
            return refuse(socket, end.map(|refusal| wire::encode(&Greeting::Err(refusal)))).await;
        }
    };
    drop(stranger);
    // A peer sends nothing until it is greeted, so no byte is lost with the small buffer.
    let mut socket = open(socket.into_inner(), MESSAGE_BYTES as usize).await;
    if send(&mut socket, wire::encode(&Greeting::Ok(()))).await.is_err() {
        return;
    }

    let (session, outbox) = shared.hub.connect();
    let (mut sink, mut stream) = socket.split();
    let Err(end) = tokio::select! {
        end = read(&mut stream, (purpose, &pass.caller), &session, &shared) => end,
        end = write(&mut sink, (purpose, &pass.caller), outbox, &shared) => end,
        refusal = pass.ended() => Err(Some(refusal)),
    };
    log(&end);
    drop(session);
    let last_words = end.map(|refusal| match purpose {
        Purpose::Work => wire::encode(&ToWorker::Refused(refusal)),
        Purpose::Submit => wire::encode(&ToSubmitter::Refused(refusal)),
    });
    refuse(sink.reunite(stream).expect("the halves are of one socket"), last_words).await;
}

async fn read(
    stream: &mut SplitStream<Socket>,
    (purpose, caller): (Purpose, &Caller),
    session: &Session,
    shared: &Arc<Shared>,
) -> Result<Infallible, End> {
    let mut allowance = Allowance::new();
    loop {
        let bytes = receive(stream, &mut allowance).await?;
        let size = bytes.len();
        let request = match purpose {
            Purpose::Work => Request::Worker(decode(bytes).await?),
            Purpose::Submit => submission(decode(bytes).await?, caller, shared).await?,
        };
        session.request(request, size).await;
    }
}

/// Does the part of a submitter's request that is not the state machine's.
async fn submission(
    mut message: FromSubmitter,
    caller: &Caller,
    shared: &Arc<Shared>,
) -> Result<Request, End> {
    let mut kernels = Vec::new();
    match &mut message {
        FromSubmitter::Submit(_, spec) => {
            // The public must not get to put text before the compiler.
            let conformed = caller.narrowing().map_or(Ok(()), |narrowing| narrowing.conform(spec));
            conformed.map_err(|breach| Cause::Input.because(breach))?;
            for program in spec.kernels().iter().take(PASSES) {
                let admitted = (shared.admit)(program.clone()).await;
                kernels
                    .push(admitted.map_err(|it| Cause::Input.because(it.render(&program.name)))?);
            }
        }
        FromSubmitter::Invite(request) if *caller.grant == Grant::Admin => {
            let (request, shared) = (request.clone(), shared.clone());
            return aside(false, move || Ok(Request::Answered(shared.gate.answer(request)?))).await;
        }
        _ => {}
    }
    Ok(Request::Submitter(caller.clone(), message, kernels))
}

/// Does `work` here if it is `quick`, and otherwise where it holds up no other connection.
async fn aside<T: Send + 'static>(
    quick: bool,
    work: impl FnOnce() -> Result<T, End> + Send + 'static,
) -> Result<T, End> {
    if quick { work() } else { tokio::task::spawn_blocking(work).await.map_err(|_| None)? }
}

async fn decode<T: DeserializeOwned + Send + 'static>(bytes: Bytes) -> Result<T, End> {
    let quick = bytes.len() as u64 <= QUICK_BYTES;
    aside(quick, move || wire::decode(&bytes).map_err(|error| Some(Cause::Protocol.because(error))))
        .await
}

async fn write(
    sink: &mut SplitSink<Socket, Message>,
    (purpose, caller): (Purpose, &Caller),
    mut outbox: mpsc::Receiver<Result<Outgoing, Refusal>>,
    shared: &Arc<Shared>,
) -> Result<Infallible, End> {
    loop {
        let bytes = match (timeout(HEARTBEAT, outbox.recv()).await, purpose) {
            (Err(_), Purpose::Work) => wire::encode(&ToWorker::Heartbeat),
            (Err(_), Purpose::Submit) => wire::encode(&ToSubmitter::Heartbeat),
            (Ok(None), _) if shared.hub.has_stopped() => return Err(None),
            (Ok(None), _) => {
                return Err(Some(
                    Cause::Busy.because("this peer does not keep up with its messages"),
                ));
            }
            (Ok(Some(Ok(Outgoing::Submitter(ToSubmitter::Status(status))))), _)
                if caller.narrowing().is_some() =>
            {
                wire::encode(&ToSubmitter::Status(status.without_names()))
            }
            (Ok(Some(outgoing)), _) => encode(outgoing?, purpose, shared).await?,
        };
        sink.feed(Message::Binary(bytes)).await.map_err(|_| None)?;
        if outbox.is_empty() {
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
    use tungstenite::Error::{Capacity, Protocol};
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
            Ok(Message::Close(_)) | Err(_) => return Err(None),
        };
        return Err(Some(Cause::Protocol.because(fault)));
    }
}

/// Says why, then reads on for a moment: closing with bytes unread would reset the connection, and
/// the peer would lose the reason.
async fn refuse(mut socket: Socket, last_words: Option<Bytes>) {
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
