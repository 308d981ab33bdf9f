//! The socket and the timer in a page or a Web Worker.

use std::{
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures::{
    StreamExt,
    channel::{mpsc, oneshot},
};
use js_sys::{Function, Uint8Array};
use pitchin_core::link::Link;
use wasm_bindgen::prelude::*;
use web_sys::{BinaryType, MessageEvent, WebSocket};

use crate::Error;

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_name = setTimeout)]
    fn set_timeout(callback: &Function, milliseconds: f64) -> JsValue;
    #[wasm_bindgen(js_name = clearTimeout)]
    fn clear_timeout(timer: &JsValue);
}

/// Waits for `duration`, or for the 24 days that are the most that a browser's timer holds.
pub async fn sleep(duration: Duration) {
    struct Timer(JsValue);
    impl Drop for Timer {
        fn drop(&mut self) {
            clear_timeout(&self.0);
        }
    }
    let (sender, elapsed) = oneshot::channel();
    let callback = Closure::once(move || _ = sender.send(()));
    let milliseconds = (duration.as_secs_f64() * 1000.0).ceil().min(i32::MAX.into());
    let _timer = Timer(set_timeout(callback.as_ref().unchecked_ref(), milliseconds));
    _ = elapsed.await;
}

enum Event {
    Open,
    Message(Bytes),
    Close,
}

pub(crate) struct Socket {
    socket: WebSocket,
    events: mpsc::UnboundedReceiver<Event>,
    _handlers: [Closure<dyn FnMut(MessageEvent)>; 3],
}

impl Socket {
    pub(crate) async fn open(link: &Link) -> Result<Self, Error> {
        let socket = WebSocket::new(&link.socket_url())
            .map_err(|_| Error::Untrusted(format!("this page may not connect to {}", link.url)))?;
        socket.set_binary_type(BinaryType::Arraybuffer);
        let (sender, events) = mpsc::unbounded();
        let handler = |translate: fn(MessageEvent) -> Event| {
            let sender = sender.clone();
            Closure::new(move |event| _ = sender.unbounded_send(translate(event)))
        };
        let handlers: [Closure<dyn FnMut(MessageEvent)>; 3] = [
            handler(|_| Event::Open),
            handler(|event| Event::Message(Uint8Array::new(&event.data()).to_vec().into())),
            handler(|_| Event::Close),
        ];
        let [open, message, close] = &handlers;
        socket.set_onopen(Some(open.as_ref().unchecked_ref()));
        socket.set_onmessage(Some(message.as_ref().unchecked_ref()));
        socket.set_onclose(Some(close.as_ref().unchecked_ref()));
        // Unlike a browser, Node 20 does not follow a failure to connect with a close.
        socket.set_onerror(Some(close.as_ref().unchecked_ref()));
        let mut socket = Self { socket, events, _handlers: handlers };
        match socket.events.next().await {
            Some(Event::Open) => Ok(socket),
            // Browsers hide the cause, so that a page cannot map the network around it.
            _ => Err(Error::lost("the connection failed")),
        }
    }

    pub(crate) fn send(&mut self, message: Bytes) {
        // A socket that cannot send is closed, which receiving reports.
        _ = self.socket.send_with_u8_array(&message);
    }

    pub(crate) fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, Error>> {
        Poll::Ready(match ready!(self.events.poll_next_unpin(cx)) {
            Some(Event::Message(bytes)) => Ok(bytes),
            _ => Err(Error::lost("the connection to the broker closed")),
        })
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.socket.set_onopen(None);
        self.socket.set_onmessage(None);
        self.socket.set_onclose(None);
        self.socket.set_onerror(None);
        _ = self.socket.close();
    }
}
