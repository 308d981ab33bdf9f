//! The socket and the timer under tokio.

use std::{
    collections::VecDeque,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use pitchin_core::{limits::MESSAGE_BYTES, link::Link};
pub use tokio::time::sleep;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Message, client::IntoClientRequest, protocol::WebSocketConfig},
};

use crate::{Error, tls};

trait Stream: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

pub(crate) struct Socket {
    stream: WebSocketStream<Box<dyn Stream>>,
    outbox: VecDeque<Bytes>,
}

impl Socket {
    pub(crate) async fn open(link: &Link) -> Result<Self, Error> {
        let request = link.socket_url().into_client_request();
        let request =
            request.map_err(|error| Error::Untrusted(format!("{}: {error}", link.url)))?;
        let secure = request.uri().scheme_str() == Some("wss");
        let host = request.uri().host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let port = request.uri().port_u16().unwrap_or(if secure { 443 } else { 80 });

        let tcp = TcpStream::connect((host.as_str(), port)).await.map_err(Error::lost)?;
        tcp.set_nodelay(true).map_err(Error::lost)?;
        let stream: Box<dyn Stream> = match secure {
            true => Box::new(tls::connect(tcp, host, link.fingerprint).await?),
            false => Box::new(tcp),
        };
        let config = WebSocketConfig::default().max_message_size(Some(MESSAGE_BYTES as usize));
        let opened = tokio_tungstenite::client_async_with_config(request, stream, Some(config));
        Ok(Self { stream: opened.await.map_err(Error::lost)?.0, outbox: VecDeque::new() })
    }

    pub(crate) fn send(&mut self, message: Bytes) {
        self.outbox.push_back(message);
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        while let Some(message) = self.outbox.front() {
            ready!(self.stream.poll_ready_unpin(cx)).map_err(Error::lost)?;
            self.stream.start_send_unpin(Message::Binary(message.clone())).map_err(Error::lost)?;
            self.outbox.pop_front();
        }
        self.stream.poll_flush_unpin(cx).map_err(Error::lost)
    }

    pub(crate) fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, Error>> {
        // A broker that refuses and hangs up makes sending fail, and its reason is still unread.
        let sending = self.poll_send(cx);
        while let Poll::Ready(message) = self.stream.poll_next_unpin(cx) {
            match message.transpose().map_err(Error::lost)? {
                Some(Message::Binary(bytes)) => return Poll::Ready(Ok(bytes)),
                Some(Message::Close(_)) | None => {
                    return Poll::Ready(Err(Error::lost("the broker closed the connection")));
                }
                Some(_) => {}
            }
        }
        ready!(sending)?;
        Poll::Pending
    }
}
