//! A connection while it speaks HTTP: it fetches the page, or becomes a WebSocket.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use http_body_util::Full;
use hyper::{Method, Request, Response, StatusCode, body::Incoming, header, server::conn::http1};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::OwnedSemaphorePermit,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;

use super::{Asset, Shared, peer};

/// How long a peer may take over a TLS handshake, a request's head, or its first message.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
/// How long a connection may go on fetching the page.
const LIFETIME: Duration = Duration::from_secs(300);
/// The bytes of a request's head.
const HEAD_BYTES: usize = 64 << 10;

const POLICY: &str = "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; \
                      img-src 'self' data:; frame-ancestors 'none'";

/// Serves one connection. It counts as a `stranger` until it has shown a token.
pub(super) async fn serve(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    stranger: OwnedSemaphorePermit,
    shared: Arc<Shared>,
) {
    _ = stream.set_nodelay(true);
    match tls {
        None => converse(stream, stranger, shared).await,
        Some(tls) => {
            if let Ok(Ok(stream)) = timeout(PATIENCE, tls.accept(stream)).await {
                converse(stream, stranger, shared).await;
            }
        }
    }
}

async fn converse<S>(stream: S, stranger: OwnedSemaphorePermit, shared: Arc<Shared>)
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let upgrade = Mutex::new(None);
    let respond = |mut request: Request<Incoming>| {
        // A proxy may or may not strip the path under which it mounts the broker.
        let file = request.uri().path().rsplit('/').next().unwrap_or_default();
        let response = match (request.method(), file) {
            (&Method::GET, "socket") => match create_response_with_body(&request, Full::default) {
                Ok(response) => {
                    *upgrade.lock().expect("nothing panics with it") =
                        Some(hyper::upgrade::on(&mut request));
                    response
                }
                Err(error) => plain(StatusCode::BAD_REQUEST, error.to_string()),
            },
            (&Method::GET | &Method::HEAD, _) => page(shared.assets, request.uri().path()),
            _ => plain(StatusCode::METHOD_NOT_ALLOWED, "only GET is served".into()),
        };
        std::future::ready(Ok::<_, Infallible>(response))
    };
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(PATIENCE)
        .max_buf_size(HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), hyper::service::service_fn(respond));
    _ = timeout(LIFETIME, connection.with_upgrades()).await;
    if let Ok(Some(upgrade)) = upgrade.into_inner()
        && let Ok(upgraded) = upgrade.await
    {
        peer::serve(TokioIo::new(upgraded), stranger, shared).await;
    }
}

fn page(assets: &[Asset], path: &str) -> Response<Full<Bytes>> {
    let wanted = |(name, ..): &&Asset| match path.strip_suffix(name) {
        Some(folder) => folder.ends_with('/'),
        None => *name == "index.html" && path.ends_with('/'),
    };
    match assets.iter().find(wanted) {
        Some(&(_, content_type, bytes)) => respond(StatusCode::OK, content_type, bytes.into()),
        None => plain(StatusCode::NOT_FOUND, "there is no such page".into()),
    }
}

fn plain(status: StatusCode, text: String) -> Response<Full<Bytes>> {
    respond(status, "text/plain; charset=utf-8", text.into())
}

fn respond(status: StatusCode, content_type: &str, body: Bytes) -> Response<Full<Bytes>> {
    Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, content_type)
        .header(header::CACHE_CONTROL, "no-cache")
        .header(header::CONTENT_SECURITY_POLICY, POLICY)
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        .body(body.into())
        .expect("the headers are fixed, and valid")
}
