//! Runs one-item jobs one after another on an open connection, and prints the median seconds from
//! submitting one to holding its result. Each has an input of its own, and its output is checked.

use std::{env, fs, time::Instant};

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use pitchin_client::{Client, Inputs, Job, data::DataError};
use pitchin_core::{JobSpec, Program, blob::Slice, spec::BufferSpec};
use pitchin_kernel::Kernel;

const ELEMENTS: u32 = 64;

struct Memory(Bytes);

impl Inputs for Memory {
    fn read(&mut self, _: &Slice) -> Result<Bytes, DataError> {
        Ok(self.0.clone())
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
    let kernels = [kernel.reflection().clone()];
    let xs = BufferSpec { shape: Some(vec![ELEMENTS.into()]), input: true, ..Default::default() };
    let ys = BufferSpec { output: true, ..Default::default() };
    let spec = JobSpec::dispatch(program, None, [("xs".into(), xs), ("ys".into(), ys)].into());

    let (mut client, mut times) = (Client::connect(link.parse()?).await?, Vec::new());
    for first in 0..jobs.parse()? {
        let xs = first..first + ELEMENTS;
        let mut input = Memory(xs.clone().flat_map(u32::to_le_bytes).collect());
        let (start, mut output) = (Instant::now(), Vec::new());
        client.run(&Job::new(spec.clone(), &kernels)?, &mut input, &mut output, |_| ()).await?;
        times.push(start.elapsed());
        ensure!(
            output.into_iter().eq(xs.flat_map(|x| (3 * x + 1).to_le_bytes())),
            "a result is wrong"
        );
    }
    times.sort();
    println!("{}", times[times.len() / 2].as_secs_f64());
    Ok(())
}
