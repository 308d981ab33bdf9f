//! Stands between a peer and its broker, and holds their bytes at a known point. That is how a test
//! gets to the middle of a job however fast or slow the machine is.

use std::{
    io::{Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Condvar, Mutex},
    thread,
};

use super::{Broker, PATIENCE};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Toward {
    Broker,
    Peer,
}

pub(crate) struct Relay {
    pub(crate) invite: String,
    pub(crate) admin: String,
    gate: Arc<Gate>,
}

struct Gate {
    toward: Toward,
    /// The bytes that may still pass.
    allowance: Mutex<usize>,
    changed: Condvar,
}

impl Relay {
    /// Passes about `bytes` bytes in one direction, and then none until it is released.
    pub(crate) fn holding(broker: &Broker, toward: Toward, bytes: usize) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (own, target) = (listener.local_addr().unwrap(), broker.address);
        let gate = Arc::new(Gate { toward, allowance: bytes.into(), changed: Condvar::new() });
        let shared = gate.clone();
        thread::spawn(move || {
            listener.incoming().flatten().for_each(|peer| shared.join(peer, target))
        });
        let relayed = |link: &str| link.replace(&target.to_string(), &own.to_string());
        Self { invite: relayed(&broker.invite), admin: relayed(&broker.admin), gate }
    }

    /// Passes everything, and counts the bytes in one direction.
    pub(crate) fn counting(broker: &Broker, toward: Toward) -> Self {
        Self::holding(broker, toward, usize::MAX)
    }

    /// The bytes that it has counted.
    pub(crate) fn passed(&self) -> usize {
        usize::MAX - *self.gate.allowance.lock().unwrap()
    }

    #[track_caller]
    pub(crate) fn await_held(&self) {
        let Gate { allowance, changed, .. } = &*self.gate;
        let waited =
            changed.wait_timeout_while(allowance.lock().unwrap(), PATIENCE, |left| *left > 0);
        let left = *waited.unwrap().0;
        assert_eq!(left, 0, "the relay still waits for bytes");
    }

    pub(crate) fn release(&self) {
        *self.gate.allowance.lock().unwrap() = usize::MAX;
        self.gate.changed.notify_all();
    }
}

impl Gate {
    fn join(self: &Arc<Self>, peer: TcpStream, broker: SocketAddr) {
        let Ok(broker) = TcpStream::connect(broker) else { return };
        for (from, to, toward) in [(&peer, &broker, Toward::Broker), (&broker, &peer, Toward::Peer)]
        {
            let (gate, from, to) =
                (self.clone(), from.try_clone().unwrap(), to.try_clone().unwrap());
            thread::spawn(move || gate.pump(from, to, toward));
        }
    }

    fn pump(&self, mut from: TcpStream, mut to: TcpStream, toward: Toward) {
        _ = to.set_nodelay(true);
        let mut buffer = vec![0; 64 << 10];
        while let Ok(len @ 1..) = from.read(&mut buffer) {
            if toward == self.toward {
                let allowance = self.allowance.lock().unwrap();
                let mut left = self.changed.wait_while(allowance, |left| *left == 0).unwrap();
                *left = left.saturating_sub(len);
                self.changed.notify_all();
            }
            if to.write_all(&buffer[..len]).is_err() {
                break;
            }
        }
        _ = to.shutdown(Shutdown::Write);
    }
}
