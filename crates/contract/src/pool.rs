//! The faults in a pool whose only device is the one that suffers them.

use std::{
    net::Ipv4Addr,
    rc::Rc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures::{FutureExt, stream};
use pitchin_broker::{Durability, Exposure, Options, Server};
use pitchin_client::{Client, Inputs, Job, data::DataError};
use pitchin_core::{
    JobSpec, Plan,
    blob::Slice,
    id::WorkerId,
    job::{Ending, Phase},
};
use pitchin_device::{Device, DeviceError, Sample};
use pitchin_kernel::Kernel;
use pitchin_worker::{Config, Manners, Supervisor, in_process, work};
use tokio::time::{sleep, timeout};

use crate::{BUDGET, Books, Fault, Faulty};

/// The longest that the suite waits for anything.
const PATIENCE: Duration = Duration::from_secs(180);

struct Input<'a>(&'a Sample, &'a Plan);

impl Inputs for Input<'_> {
    fn read(&mut self, slice: &Slice) -> Result<Bytes, DataError> {
        Ok(self.0.input(self.1, slice).expect("the sample has its input"))
    }
}

pub(crate) async fn check<D: Device>(
    open: impl AsyncFn() -> Result<D, DeviceError> + 'static,
    sample: &Sample,
    faults: &[Fault],
) {
    let folder = tempfile::tempdir().expect("there is room for a store");
    let server = Server::bind(Options {
        listen: (Ipv4Addr::LOCALHOST, 0).into(),
        exposure: Exposure::Direct,
        url: None,
        name: "contract suite".into(),
        about: String::new(),
        data: folder.path().into(),
        durability: Durability::Scratch,
        peer_memory_bytes: 4 * BUDGET,
        assets: &[],
        admit: Box::new(|program| {
            let admitted = Kernel::admit(&program).map(|kernel| kernel.reflection().clone());
            std::future::ready(admitted).boxed()
        }),
    });
    let server = server.await.expect("the broker starts");
    let (link, books) = (server.local_admin(), Rc::<Books>::default());

    let shared = Rc::new((open, books.clone()));
    let open = move || {
        let shared = shared.clone();
        async move { Ok(Faulty::new(shared.0().await?, shared.1.clone())) }
    };
    let device = Supervisor::start(in_process(open, BUDGET)).await.expect("the device is usable");
    let profile = device.profile().clone();
    let config = Config { id: WorkerId(1), name: "suite".into(), manners: Manners::FLAT_OUT };
    let worker = work(link.clone(), config, vec![device], None, stream::pending(), drop);

    let jobs = async {
        let mut client = Client::connect(link).await.expect("the broker answers");
        for &fault in faults {
            let opened = books.opened.get();
            if !books.arm(fault, &profile) {
                continue;
            }
            let output = timeout(PATIENCE, run(&mut client, sample)).await;
            let output = output.unwrap_or_else(|_| panic!("the job hangs after {fault:?}"));
            assert!(
                output == Ok(sample.output.1.clone()),
                "the job after {fault:?}: {output:.80?}"
            );
            let reopened = books.opened.get() - opened;
            assert_eq!(reopened, u32::from(fault.is_fatal()), "fresh devices after {fault:?}");
            let deadline = Instant::now() + PATIENCE;
            while books.outstanding() > 0 {
                assert!(Instant::now() < deadline, "buffers are left after {fault:?}");
                sleep(Duration::from_millis(5)).await;
            }
            books.audit(fault);
        }
    };
    tokio::select! {
        () = jobs => {}
        outcome = worker => panic!("the worker has stopped: {outcome:?}"),
        Err(error) = server.run() => panic!("the broker has stopped: {error}"),
    }
}

/// Runs the sample as one task, which is the most that can be lost at once.
async fn run(client: &mut Client, sample: &Sample) -> Result<Bytes, Phase> {
    let kernel = Kernel::admit(&sample.kernel).expect("the sample's kernel is valid");
    let kernels = std::slice::from_ref(kernel.reflection());
    let items = sample.plan(&kernels[0]).expect("the sample is a job").items;
    let spec = JobSpec { task_size: Some(items), ..sample.spec(&kernels[0]) };
    let (job, mut output) = (Job::new(spec, kernels).expect("the sample is a job"), Vec::new());
    let status = client.run(&job, &mut Input(sample, &job.plan), &mut output, |_| ()).await;
    match status.expect("the broker takes the job").phase {
        Phase::Ended(Ending::Done(_)) => Ok(output.into()),
        other => Err(other),
    }
}
