//! A broker, and the kinds of volunteer.

use std::{io::Write, net::SocketAddr, path::Path, process::Command};

use serde_json::Value;
use tempfile::TempDir;

use super::{Device, Job, Outcome, Process, REMEDY, pitchin};

/// `pitchin serve`
pub(crate) struct Broker {
    pub(crate) process: Process,
    pub(crate) data: TempDir,
    /// Its address on loopback, which the links use too.
    pub(crate) address: SocketAddr,
    pub(crate) invite: String,
    pub(crate) admin: String,
    listen: SocketAddr,
    flags: &'static str,
}

impl Broker {
    pub(crate) fn start() -> Self {
        Self::listening("127.0.0.1:0")
    }

    pub(crate) fn listening(listen: &str) -> Self {
        Self::with_flags(listen, "")
    }

    pub(crate) fn with_flags(listen: &str, flags: &'static str) -> Self {
        let (data, mut listen) = (TempDir::new().unwrap(), listen.parse().unwrap());
        let (process, address, [invite, admin]) = Self::serve(listen, flags, data.path());
        listen.set_port(address.port());
        Self { process, data, address, invite, admin, listen, flags }
    }

    /// `kill -9`, and the same command again, which must print the same links.
    pub(crate) fn crash_and_restart(&mut self) {
        self.process.kill();
        let (process, _, [invite, admin]) = Self::serve(self.listen, self.flags, self.data.path());
        assert_eq!([&invite, &admin], [&self.invite, &self.admin]);
        self.process = process;
    }

    fn serve(listen: SocketAddr, flags: &str, data: &Path) -> (Process, SocketAddr, [String; 2]) {
        let mut command = pitchin(&format!("serve --json --listen {listen} {flags} --data"));
        let mut process = Process::start(command.arg(data));
        let ready: Value = serde_json::from_str(&process.await_line("\"invite\"")).unwrap();
        let links = ["invite", "admin"].map(|key| on_loopback(ready[key].as_str().unwrap()));
        (process, address_of(&links[0]), links)
    }
}

fn address_of(link: &str) -> SocketAddr {
    link.split('/').nth(2).unwrap().parse().unwrap()
}

/// A link to a listener on every interface, as this machine reaches it without its network.
pub(crate) fn on_loopback(link: &str) -> String {
    link.replacen(&address_of(link).ip().to_string(), "127.0.0.1", 1)
}

/// `pitchin work`, or the volunteer for Node, which prints the same events.
pub(crate) struct Worker {
    pub(crate) process: Process,
    _data: Option<TempDir>,
}

impl Worker {
    /// Starts a worker, and waits until it is connected.
    pub(crate) fn start(link: &str, name: &str, device: Device) -> Self {
        let mut worker = Self::launch(link, name, device);
        worker.await_event("connected");
        worker
    }

    /// Starts a worker called "display", whose GPU may not be kept for long.
    pub(crate) fn with_watchdog(link: &str) -> Self {
        let mut worker = Self::with_flags(link, "display", Device::Gpu, &["--watchdog", "yes"]);
        worker.await_event("connected");
        worker
    }

    /// Starts a worker whose GPU rests for half of the time.
    pub(crate) fn at_half_intensity(link: &str) -> Self {
        Self::with_flags(link, "half", Device::Gpu, &["--intensity", "50"])
    }

    pub(crate) fn launch(link: &str, name: &str, device: Device) -> Self {
        Self::with_flags(link, name, device, &[])
    }

    fn with_flags(link: &str, name: &str, device: Device, flags: &[&str]) -> Self {
        let (data, mut command) = (TempDir::new().unwrap(), pitchin("work --json"));
        if !flags.contains(&"--intensity") {
            command.args(["--intensity", "100"]);
        }
        // Neither this user's config file nor this machine's battery has a say.
        command.args(["--config", "/dev/null", "--on-battery", "work"]).args(flags);
        command.args([link, "--name", name]).args(device.flags()).arg("--data").arg(data.path());
        Self { process: Process::start(&mut command), _data: Some(data) }
    }

    /// Starts a volunteer in Node, and waits until it is connected.
    pub(crate) fn node(link: &str, name: &str) -> Self {
        let script = &format!("{}/node/driver.js", pitchin_bundle::FOLDER);
        let process = Process::start(Command::new("node").args([script, link, name, "100"]));
        let mut worker = Self { process, _data: None };
        worker.await_event("connected");
        worker
    }

    #[track_caller]
    pub(crate) fn await_event(&mut self, kind: &str) -> String {
        self.process.await_line(&format!(r#""type":"{kind}""#))
    }
}

/// The volunteer page in Chromium, with Start pressed.
pub(crate) struct Tab(Process);

impl Tab {
    /// Opens a link, and waits until the tab is connected.
    pub(crate) fn open(link: &str, name: &str, device: Device) -> Self {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/js/tests/browser/tab.js");
        assert!(Path::new(script).exists(), "there is no {script}; {REMEDY}");
        let mut node = Command::new("node");
        let mut tab =
            Self(Process::start(node.args([script, link, name]).args(device.tab_arguments())));
        let sighting = loop {
            let sighting = tab.0.await_line(r#""state":"#);
            if !sighting.contains(r#"connecting""#) {
                break sighting;
            }
        };
        assert!(!sighting.contains(r#""state":"error""#), "{sighting}");
        tab
    }

    pub(crate) fn close(&mut self) {
        writeln!(self.0.input(), "close").unwrap();
        self.0.await_line(r#""state":"closed""#);
    }
}

impl Drop for Tab {
    /// Killing tab.js would leave its browser's profile behind.
    fn drop(&mut self) {
        let outcome = self.0.finish();
        if std::thread::panicking() {
            println!("the tab: {}", outcome.stderr);
        }
    }
}

/// A broker with its volunteers.
pub(crate) struct Pool {
    pub(crate) workers: Vec<Worker>,
    pub(crate) tabs: Vec<Tab>,
    pub(crate) broker: Broker,
}

impl Pool {
    /// One native worker.
    pub(crate) fn native(device: Device) -> Self {
        let broker = Broker::start();
        let workers = vec![Worker::start(&broker.invite, "desktop", device)];
        Self { workers, tabs: Vec::new(), broker }
    }

    /// One volunteer in Node.
    pub(crate) fn node() -> Self {
        let broker = Broker::start();
        let workers = vec![Worker::node(&broker.invite, "node")];
        Self { workers, tabs: Vec::new(), broker }
    }

    /// One tab.
    pub(crate) fn tab(device: Device) -> Self {
        let broker = Broker::start();
        let tabs = vec![Tab::open(&broker.invite, "tab", device)];
        Self { workers: Vec::new(), tabs, broker }
    }

    /// Runs a job to its end, whichever that is.
    #[track_caller]
    pub(crate) fn run(&self, job: &Job) -> Outcome {
        job.finish(job.start(&self.broker.admin))
    }

    /// Shows that the pool is unharmed.
    #[track_caller]
    pub(crate) fn runs_a_job(&self) {
        let job = Job::collatz(1000);
        self.run(&job).succeeds();
        job.assert_collatz();
    }
}
