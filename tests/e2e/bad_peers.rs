//! Peers that break the protocol are told why they are turned away, and the broker lives.

use std::{
    io::Write,
    net::{TcpListener, TcpStream},
    thread,
};

use pitchin_core::{
    JobSpec, Program,
    id::JobId,
    limits::MESSAGE_BYTES,
    link::Link,
    wire::{self, Cause, FromSubmitter, Greeting, Hello, Purpose, Refusal, ToSubmitter, ToWorker},
};
use tokio_tungstenite::tungstenite::{self, Message, WebSocket};

use crate::harness::{Broker, Device, Job, PATIENCE, Pool, Worker, each, kernel};

/// A connection, and what it has been greeted for, if it has.
struct Peer(WebSocket<TcpStream>, Option<Purpose>);

impl Peer {
    fn connect(broker: &Broker, purpose: Option<Purpose>) -> Self {
        let link: Link = broker.admin.parse().unwrap();
        let stream = TcpStream::connect(broker.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut peer = Self(tungstenite::client(link.socket_url(), stream).unwrap().0, purpose);
        if let Some(purpose) = purpose {
            peer.send(wire::encode(&Hello { version: wire::VERSION, token: link.token, purpose }));
            assert_eq!(wire::decode::<Greeting>(&peer.receive()).unwrap(), Ok(()));
        }
        peer
    }

    fn send(&mut self, message: impl Into<Message>) {
        self.0.send(message.into()).unwrap();
    }

    fn send_raw(&mut self, bytes: &[u8]) {
        self.0.get_mut().write_all(bytes).unwrap();
    }

    fn receive(&mut self) -> tungstenite::Bytes {
        self.0.read().unwrap().into_data()
    }

    #[track_caller]
    fn await_refusal(mut self, cause: Cause, words: &str) {
        let refusal: Refusal = loop {
            let bytes = self.receive();
            match self.1 {
                None => break wire::decode::<Greeting>(&bytes).unwrap().unwrap_err(),
                Some(Purpose::Work) if let Ok(ToWorker::Refused(why)) = wire::decode(&bytes) => {
                    break why;
                }
                Some(Purpose::Submit)
                    if let Ok(ToSubmitter::Refused(why)) = wire::decode(&bytes) =>
                {
                    break why;
                }
                Some(_) => {}
            }
        };
        println!("refused: {refusal}");
        assert!(refusal.cause == cause && refusal.message.contains(words), "{refusal:?}");
        assert!(self.0.read().unwrap().is_close());
    }
}

#[test]
fn malformed_frames_are_refused_before_and_after_the_greeting() {
    type Offence = fn(&mut Peer);
    let offences: [(&str, Cause, Offence); 6] = [
        ("malformed message", Cause::Protocol, |peer| peer.send(vec![wire::VERSION as u8, 0xff])),
        ("malformed message", Cause::Protocol, |peer| peer.send(vec![])),
        ("it is text", Cause::Protocol, |peer| peer.send("hello")),
        ("malformed frame", Cause::Protocol, |peer| peer.send_raw(&[0x83, 0x80, 0, 0, 0, 0])),
        // Only the head of the frame, so the refusal cannot have waited for the rest.
        ("past the limit", Cause::Protocol, |peer| {
            peer.send_raw(
                &[&[0x82, 0xff], &(MESSAGE_BYTES + 1).to_be_bytes()[..], &[0; 4]].concat(),
            );
        }),
        // Empty pongs, the cheapest message there is.
        ("messages a second", Cause::Busy, |peer| {
            peer.send_raw(&[0x8a, 0x80, 0, 0, 0, 0].repeat(200_000))
        }),
    ];
    let pool = Pool::native(Device::Gpu);
    let stages = [None, Some(Purpose::Work), Some(Purpose::Submit)];
    let cases =
        stages.into_iter().flat_map(|stage| offences.map(|case| ((stage, case.0), (stage, case))));
    each(cases, |(stage, (words, cause, offend))| {
        let mut peer = Peer::connect(&pool.broker, stage);
        offend(&mut peer);
        peer.await_refusal(cause, words);
    });
    pool.runs_a_job();
}

#[test]
fn peers_of_different_versions_refuse_each_other() {
    let pool = Pool::native(Device::Gpu);
    let mut peer = Peer::connect(&pool.broker, None);
    peer.send(vec![99; 100]);
    peer.await_refusal(Cause::Version, "version 99");
    pool.runs_a_job();

    let newer = TcpListener::bind("127.0.0.1:0").unwrap();
    let own = newer.local_addr().unwrap().to_string();
    let link = pool.broker.admin.replace(&pool.broker.address.to_string(), &own);
    thread::spawn(move || {
        for stream in newer.incoming() {
            let mut peer = Peer(tungstenite::accept(stream.unwrap()).unwrap(), None);
            peer.receive();
            peer.send(wire::encode(&Greeting::Err(Cause::Version.because("update this program"))));
        }
    });
    let job = Job::collatz(10);
    job.finish(job.start(&link)).fails(1, &["update this program"]);
    Worker::launch(&link, "old", Device::Gpu).process.finish().fails(1, &["update this program"]);
}

#[test]
fn the_broker_does_not_trust_a_submitter_to_have_checked_its_kernel() {
    let out = "var<storage, read_write> out: array<u32>;";
    let brackets = format!("out[0] = {}i{};", "(".repeat(100_000), ")".repeat(100_000));
    let structs: String = (0..1000).map(|k| format!("struct S{} {{ a: S{k} }}\n", k + 1)).collect();
    let pool = Pool::native(Device::Gpu);
    for (source, words) in [
        (kernel(out, &brackets), "deep.wgsl:5:"),
        (kernel(&format!("alias S0 = u32;\n{structs}{out}"), "var s: S1000; out[0] = 1;"), "nest"),
        (kernel(out, &" ".repeat(2 << 20)), "1 MiB"),
    ] {
        let program = Program { name: "deep.wgsl".into(), source, ..Program::default() };
        let (grid, buffers) = (Some(vec![1]), Default::default());
        let spec = JobSpec::dispatch(program, grid, buffers);
        let mut peer = Peer::connect(&pool.broker, Some(Purpose::Submit));
        peer.send(wire::encode(&FromSubmitter::Submit(JobId(1), Box::new(spec))));
        peer.await_refusal(Cause::Input, words);
    }
    pool.runs_a_job();
}
