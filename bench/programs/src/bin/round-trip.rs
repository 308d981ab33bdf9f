//! Runs one-item jobs one after another on an open connection, and prints the median seconds from
//! submitting one to holding its result. Each has an input of its own, and its output is checked.

use std::{env, fs, time::Instant};

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use pitchin_client::{Client, Job, Tensors, data::DataError};
use pitchin_core::{
    JobSpec, Plan, Program, blob::Slice, id::JobId, job::BufferSpec, limits::DEFAULT_TIMEOUT,
};
use pitchin_kernel::Kernel;

const ELEMENTS: u32 = 64;

struct Memory {
    input: Bytes,
    output: Vec<u8>,
}

impl Tensors for Memory {
    fn read(&mut self, _: &Slice) -> Result<Bytes, DataError> {
        Ok(self.input.clone())
    }

    fn write(&mut self, _: &Slice, bytes: &[u8]) -> Result<(), DataError> {
        self.output.extend(bytes);
        Ok(())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args: Vec<_> = env::args().skip(1).collect();
    let [link, kernel, jobs] = &args[..] else {
        bail!("usage: round-trip ADMIN_LINK AFFINE_KERNEL JOBS")
    };
    let program = Program { source: fs::read_to_string(kernel)?, ..Program::default() };
    let kernel = Kernel::admit(&program)?;
    let xs = BufferSpec { shape: Some(vec![ELEMENTS.into()]), input: true, output: false };
    let buffers =
        [("xs".into(), xs), ("ys".into(), BufferSpec { output: true, ..BufferSpec::default() })]
            .into();
    let spec = JobSpec { program, grid: None, buffers, task_size: None, timeout: DEFAULT_TIMEOUT };

    let (mut client, mut times) = (Client::connect(link.parse()?).await?, Vec::new());
    for first in 0..jobs.parse()? {
        let xs = first..first + ELEMENTS;
        let mut memory =
            Memory { input: xs.clone().flat_map(u32::to_le_bytes).collect(), output: Vec::new() };
        let start = Instant::now();
        let job = Job {
            id: JobId(pitchin_net::random()),
            plan: Plan::new(&spec, kernel.reflection())?,
            spec: spec.clone(),
        };
        client.run(&job, &mut memory, |_| ()).await?;
        times.push(start.elapsed());
        ensure!(
            memory.output.into_iter().eq(xs.flat_map(|x| (3 * x + 1).to_le_bytes())),
            "a result is wrong"
        );
    }
    times.sort();
    println!("{}", times[times.len() / 2].as_secs_f64());
    Ok(())
}
