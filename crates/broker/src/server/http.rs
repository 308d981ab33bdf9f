//! A connection while it speaks HTTP: it fetches pages, or becomes a WebSocket.

use std::{
    convert::Infallible,
    net::IpAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use http_body_util::Full;
use hyper::{Method, Request, StatusCode, body::Incoming, header, server::conn::http1};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;

use super::{Shared, pages, peer, strangers::Stranger};

/// How long a peer may take over a TLS handshake, a request's head, or its first message.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
/// How long a connection may go on fetching pages.
const LIFETIME: Duration = Duration::from_secs(300);
/// The bytes of a request's head.
const HEAD_BYTES: usize = 32 << 10;

/// Serves one connection. It counts as a `stranger` until it has shown a token.
pub(super) async fn serve(
    (stream, from): (TcpStream, IpAddr),
    tls: Option<TlsAcceptor>,
    stranger: Stranger,
    shared: Arc<Shared>,
) {
    _ = stream.set_nodelay(true);
    match tls {
        None => converse(stream, from, stranger, shared).await,
        Some(tls) => {
            if let Ok(Ok(stream)) = timeout(PATIENCE, tls.accept(stream)).await {
                converse(stream, from, stranger, shared).await;
            }
        }
    }
}

async fn converse<S>(stream: S, from: IpAddr, stranger: Stranger, shared: Arc<Shared>)
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let upgrade = Mutex::new(None);
    let respond = |mut request: Request<Incoming>| {
        let (upgrade, shared) = (&upgrade, shared.clone());
        async move {
            if request.method() != Method::GET || !request.uri().path().ends_with("/socket") {
                return Ok::<_, Infallible>(
                    pages::respond(request.into_parts().0, from, shared).await,
                );
            }
            let response = create_response_with_body(&request, Full::default).inspect(|_| {
                let origin = pages::text(request.headers(), header::ORIGIN).map(String::from);
                *upgrade.lock().expect("nothing panics with it") =
                    Some((hyper::upgrade::on(&mut request), origin));
            });
            Ok(response
                .unwrap_or_else(|error| pages::plain(StatusCode::BAD_REQUEST, &error.to_string())))
        }
    };
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(PATIENCE)
        .max_buf_size(HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), hyper::service::service_fn(respond));
    _ = timeout(LIFETIME, connection.with_upgrades()).await;
    if let Ok(Some((upgrade, origin))) = upgrade.into_inner()
        && let Ok(upgraded) = upgrade.await
    {
        peer::serve(TokioIo::new(upgraded), (from, origin), stranger, shared).await;
    }
}
