//! Peers that break the protocol are told why they are turned away, and the broker lives.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    thread,
};

use pitchin_core::{
    JobSpec, Profile, Program,
    blob::{Blob, Slice},
    id::{JobId, LeaseId, WorkerId},
    limits::MESSAGE_BYTES,
    link::Link,
    wire::{
        self, Cause, Delivery, FromSubmitter, FromWorker, Greeting, Hello, Purpose, Refusal,
        ToSubmitter, ToWorker,
    },
};
use tokio_tungstenite::tungstenite::{self, Message, WebSocket};

use crate::{
    harness::{Broker, Device, Job, PATIENCE, Pool, Worker, each, kernel},
    invites::invite,
};

/// A connection, and what it has been greeted for, if it has.
struct Peer(WebSocket<TcpStream>, Option<Purpose>);

impl Peer {
    fn connect(broker: &Broker, purpose: Option<Purpose>) -> Self {
        Self::greeted(broker, &broker.admin, purpose).unwrap()
    }

    fn greeted(broker: &Broker, link: &str, purpose: Option<Purpose>) -> Result<Self, Refusal> {
        let link: Link = link.parse().unwrap();
        let stream = TcpStream::connect(broker.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut peer = Self(tungstenite::client(link.socket_url(), stream).unwrap().0, purpose);
        if let Some(purpose) = purpose {
            peer.send(wire::encode(&Hello { version: wire::VERSION, token: link.token, purpose }));
            wire::decode::<Greeting>(&peer.receive()).unwrap()?;
        }
        Ok(peer)
    }

    /// The next message for a worker that `pick` takes.
    fn expect<T>(&mut self, pick: impl Fn(ToWorker) -> Option<T>) -> T {
        loop {
            if let Some(picked) = pick(wire::decode(&self.receive()).unwrap()) {
                return picked;
            }
        }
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

#[test]
fn a_message_that_would_decode_to_much_memory_is_refused() {
    let broker = Broker::start();
    let steps = vec![Delivery::Finished(None); 2 << 20];
    let mut peer = Peer::connect(&broker, Some(Purpose::Work));
    peer.send(wire::encode(&FromWorker::Deliver(LeaseId(1), steps)));
    peer.await_refusal(Cause::Protocol, "too many parts");
    // A delivery that claims 2^62 steps.
    let mut peer = Peer::connect(&broker, Some(Purpose::Work));
    peer.send(wire::encode(&(4u8, LeaseId(1), 1u64 << 62)));
    peer.await_refusal(Cause::Protocol, "malformed message");
}

#[test]
fn one_links_connections_cannot_take_the_memory_of_the_others() {
    // A submitter's link gets 8 MiB of that.
    let mut broker = Broker::with_flags("127.0.0.1:0", "--peer-memory 64MiB");
    let [idle, halting, deaf, honest] = [(); 4].map(|()| invite(&broker, "--submitter")[0].clone());
    let greet = |link| Peer::greeted(&broker, link, Some(Purpose::Submit));
    let _worker = Worker::start(&broker.invite, "desktop", Device::Cpu);

    let crowd: Vec<_> = (0..33).map(|_| greet(&idle)).collect();
    assert!(crowd[..32].iter().all(Result::is_ok));
    assert!(crowd[32].as_ref().is_err_and(|refusal| refusal.cause == Cause::Busy));

    let head = [&[0x82, 0xff], &MESSAGE_BYTES.to_be_bytes()[..], &[0; 4]].concat();
    let mut halfway = [(); 2].map(|()| greet(&halting).unwrap());
    let job = Job::collatz(300_000);
    let id: JobId = job.finish(job.start(&deaf)).succeeds().id().parse().unwrap();
    let mut reader = greet(&deaf).unwrap();

    for peer in &mut halfway {
        peer.send_raw(&[&head[..], &vec![0; 9 << 19]].concat());
    }
    broker.process.await_line("8 MiB of memory for this link's connections");
    let download = FromSubmitter::Download(id, Slice { buffer: 0, bytes: 0..1 << 20 }, None);
    (0..12_000).for_each(|_| _ = reader.0.send(wire::encode(&download).into()));
    broker.process.await_line("8 MiB of memory for this link's connections");

    job.finish(job.start(&honest)).succeeds();
    job.assert_collatz();
}

#[test]
fn a_connection_that_shows_no_token_is_closed_in_time() {
    let (plain, secure) = (Broker::start(), Broker::listening("0.0.0.0:0"));
    let endless = [&b"GET / HTTP/1.1\r\ncookie: "[..], &[b'a'; 40_000]].concat();
    let openings: [(_, &[u8]); 5] = [
        (&plain, b""),
        (&plain, b"GET / HTTP/1.1\r\nhost: po"),
        (&plain, &endless),
        (&secure, b""),
        (&secure, &[22, 3, 1, 2, 0, 1]),
    ];
    let streams = openings.map(|(broker, opening)| {
        let mut stream = TcpStream::connect(broker.address).unwrap();
        stream.write_all(opening).unwrap();
        stream
    });
    Peer::connect(&plain, None).await_refusal(Cause::Protocol, "did not come in time");
    streams.into_iter().for_each(await_closed);
}

#[track_caller]
fn await_closed(mut stream: TcpStream) {
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let error = stream.read_to_end(&mut Vec::new()).err().map(|error| error.kind());
    assert!(matches!(error, None | Some(std::io::ErrorKind::ConnectionReset)), "{error:?}");
}

#[test]
fn connections_that_are_held_open_keep_nobody_out() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: current.max(Some(4096)), maximum }).unwrap();
    let pool = Pool::native(Device::Cpu);
    // Each has had an answer, so the broker has taken it, and is good for five minutes.
    let hold = |_| {
        let mut stream = TcpStream::connect(pool.broker.address).unwrap();
        stream.write_all(b"GET /healthz HTTP/1.1\r\n\r\n").unwrap();
        stream.read_exact(&mut [0; 12]).unwrap();
        stream
    };
    let mut held: Vec<_> = (0..2100).map(hold).collect();
    pool.runs_a_job();
    await_closed(held.remove(0));
}

#[test]
fn a_volunteer_reads_only_what_its_leases_need_and_only_while_it_holds_them() {
    let buffers = "var<storage> table: array<u32>;\nvar<storage, read_write> xs: array<u32>;";
    let job =
        Job::new(kernel(buffers, "xs[i] += table[xs[i]];")).args("--grid 65536 --task-size 1");
    let (job, broker) =
        (job.input("table", 0..9999).input("xs", 0..65536).output("xs"), Broker::start());
    job.detach(&broker.admin);
    let device = pitchin_device::cpu::Cpu::describe(1);
    let device = Profile { memory_bytes: 1 << 30, ops_per_second: 1.0, ..device };
    let join = |id, held| {
        let mut peer = Peer::greeted(&broker, &broker.invite, Some(Purpose::Work)).unwrap();
        let (id, name, devices) = (WorkerId(id), "spy".into(), vec![device.clone()]);
        peer.send(wire::encode(&FromWorker::Register { id, name, devices, held }));
        peer
    };
    let mut spy = join(1, Vec::new());
    let lease = spy.expect(|it| if let ToWorker::Lease(lease) = it { Some(lease) } else { None });
    assert_eq!(lease.items, 0..1);
    // Whether it gets the table, its hash, the lease's rows, and the rows of the last item.
    let readable = |peer: &mut Peer| {
        let fetch = |buffer, bytes| FromWorker::Fetch(lease.plan, Slice { buffer, bytes });
        let identify = FromWorker::Identify(lease.plan, Slice { buffer: 0, bytes: 0..39_996 });
        [fetch(0, 0..4), identify, fetch(1, 0..256), fetch(1, 262_140..262_144)].map(|request| {
            peer.send(wire::encode(&request));
            peer.expect(|answer| match answer {
                ToWorker::Data(bytes) => Some(bytes.is_some()),
                ToWorker::Identity(hash) => Some(hash.is_some()),
                _ => None,
            })
        })
    };
    assert_eq!(readable(&mut spy), [true, true, true, false]);
    assert_eq!(readable(&mut Peer::connect(&broker, Some(Purpose::Work))), [false; 4]);
    let stolen = readable(&mut join(2, vec![lease.clone()]));
    assert_eq!(stolen[2..], [false; 2]);

    let steps = vec![Delivery::Part(Blob::new(vec![0; 256].into())), Delivery::Finished(None)];
    spy.send(wire::encode(&FromWorker::Deliver(lease.id, steps)));
    assert_eq!(readable(&mut spy)[2..], [false; 2]);
    spy.send(wire::encode(&FromWorker::Rest(Some("paused".into()))));
    assert_eq!(readable(&mut spy), [false; 4]);
    assert_eq!(readable(&mut join(1, vec![lease.clone()]))[2..], [false; 2]);
}
