//! Any job file is refused with a reason, or becomes a sound plan whose inputs can be read.

use std::{
    collections::BTreeMap,
    io::{self, Cursor},
    rc::Rc,
    sync::Mutex,
};

use pitchin_client::{
    Inputs, Label,
    data::{DataError, Input},
    files::JobFile,
    request::{Files, Prepared},
};
use pitchin_core::{Program, Reflection, layout::Type, wire};
use pitchin_kernel::Kernel;

/// All the files that there are. No job file gets to name one on the disk.
const FILES: [(&str, &str); 12] = [
    ("collatz", include_str!("../../../examples/collatz.wgsl")),
    ("life", include_str!("../../../examples/life.wgsl")),
    ("mandelbrot", include_str!("../../../examples/mandelbrot.wgsl")),
    ("photons", include_str!("../../../examples/photons.wgsl")),
    ("ripples", include_str!("../../../examples/ripples.wgsl")),
    ("scan", include_str!("../../../examples/prefix-sum/scan.wgsl")),
    ("search", include_str!("../../../examples/search.wgsl")),
    ("tool", "\0asm"),
    ("list", "1\n2\n3\n"),
    ("n.json", "[[1, 2, 3, 4], [5, 6, 7, 8]]"),
    ("a.bin", "four"),
    ("b.bin", "eighteig"),
];

const SEEDS: [&str; 12] = [
    "kernel = 'collatz'\nin.values = 'n.json'\nout.values = 'o.npy'\ntimeout = '5s'",
    "kernel = 'collatz'\ngrid = 999\nshape.values = 999\nout.values = 'o.bin'\ntask-size = 2\nroles.values = 'split'",
    "kernel = 'life'\ngrid = [32, 16]\nset.size = [32, 16]\nshape = { cells = [16, 32], next = 512 }
     repeat = 3\nswap.cells = 'next'\nout.next = 'o.npy'",
    "kernel = 'mandelbrot'\ngrid = [64, 64]\nout.image = 'o.png'
     [set]\nrounds = 9\nview = { size = [64, 64], center = [0.5, -1e3], width = inf }",
    "kernel = 'photons'\ngrid = 1024\nout.absorbed = 'o.json'\nset.seed = 1\nroles.absorbed = 'reduce'",
    "kernel = 'photons'\ngrid = 64\neach.seed = '1..5'\nreduce.absorbed = 'sum'\nout.absorbed = 'o.json'",
    "kernel = 'ripples'\ngrid = [8, 8]\nset = { film.size = [8, 8], film.frames = 3 }
     each.film.frame = [0, 1, 2]\nout.image = '{}.png'\ndetach = true",
    "kernel = 'search'\ngrid = 64\neach.block = '@list'\nappend.hits = 'count'\nstop-after = 2
     out.hits = 'o.json'\nkeep-going = true",
    "kernel = 'search'\ngrid = 4096\nset.block = 0x10\nappend.hits = 'count'\nout.hits = 'o.json'",
    "kernel = 'scan'\nin.values = 'n.json'\nout.values = 'o.npy'\n[[pass]]\nentry = 'within_blocks'
     [[pass]]\nrepeat = 2\n[[pass.pass]]\nentry = 'across_blocks'\ngrid = 256
     [[pass.pass]]\nentry = 'add_offsets'\nbind.values = 'values'",
    "program = 'tool'\nargs = ['{path}', 2]\neach.file = '*.bin'\nin.table = 'list'\nmemory = '2MiB'
     out.'x.txt' = '{}.txt'\nkeep-going = true\nfailures = 'f.jsonl'",
    "program = 'tool'\nargs = ['{}']\neach.arg = '-1..2'\nseed = 3\ndevice = 'cpu'\ncores = 1\njson = true
     broker = 'http://pool/#aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa'",
];

struct Folder;

fn contents(path: &str) -> io::Result<&'static [u8]> {
    let found = FILES.iter().find(|(name, _)| *name == path);
    found.map(|(_, text)| text.as_bytes()).ok_or(io::ErrorKind::NotFound.into())
}

impl Files for Folder {
    fn input(
        &self,
        file: &str,
        name: &str,
        ty: &Type,
        shape: Option<&[u64]>,
    ) -> Result<Input, DataError> {
        Input::from_reader(Cursor::new(contents(file).unwrap_or_default()), file, name, ty, shape)
    }

    fn load(&self, path: &str, limit: u64) -> io::Result<Vec<u8>> {
        contents(path).map(|all| all[..limit.min(all.len() as u64) as usize].into())
    }

    fn size(&self, path: &str) -> io::Result<Option<u64>> {
        contents(path).map(|all| Some(all.len() as u64))
    }

    fn read(&self, path: &str, _: u64, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        io::Read::read_exact(&mut &contents(path)?[offset as usize..], bytes)
    }

    fn find(&self, _: &str, pattern: &str) -> io::Result<Vec<Label>> {
        let names = FILES.iter().map(|(name, _)| *name);
        let found = names.filter(|name| name.ends_with(pattern.trim_start_matches('*')));
        Ok(found.map(|name| Label { value: name.into(), name: name.into() }).collect())
    }
}

/// Admits the kernel that has this program's name. Its source does not count, and can be left out.
pub(crate) fn reflect(program: &Program) -> Option<Reflection> {
    static KNOWN: Mutex<BTreeMap<Vec<u8>, Option<Reflection>>> = Mutex::new(BTreeMap::new());
    let source = String::from_utf8_lossy(contents(&program.name).ok()?).into();
    let admit = || Kernel::admit(&Program { source, ..program.clone() }).ok();
    let mut known = KNOWN.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
    if known.len() > 1000 {
        known.clear();
    }
    let verdict = known.entry(wire::encode(program).into());
    verdict.or_insert_with(|| Some(crate::with_stack(admit)?.reflection().clone())).clone()
}

/// The job that `text` states, or why there is none.
pub fn prepare(text: &str) -> Result<Prepared, Box<dyn std::error::Error>> {
    let request = JobFile::parse("job.toml", text)?.request;
    if let Some(program) = &request.program {
        let tool = request.tool(program, Rc::new(Folder))?;
        return Ok(tool.each(request.each.as_ref().ok_or("its values come through a pipe")?)?);
    }
    let passes = request.passes(&Folder)?;
    let kernels: Option<Vec<_>> = passes.kernels.iter().map(|it| reflect(&it.program)).collect();
    Ok(request.plan(&passes, &kernels.ok_or("a kernel is refused")?, Rc::new(Folder))?)
}

/// Reads `bytes` as a job file, plans its job and reads its inputs.
pub fn check(bytes: &[u8]) {
    match prepare(&String::from_utf8_lossy(bytes)) {
        Err(error) => assert!(!error.to_string().is_empty()),
        Ok(Prepared { job, mut inputs, labels, .. }) => {
            assert!(job.plan.is_sound());
            assert_eq!(wire::decode(&wire::encode(&job.plan)).ok().as_ref(), Some(&job.plan));
            job.plan.least_needs(job.spec.task_size.unwrap_or(1));
            labels.describe(job.plan.items.saturating_sub(1), 0);
            for slice in job.plan.uploads(0).take(8).filter(|slice| slice.size() <= 1 << 16) {
                assert!(inputs.read(&slice).ok().is_none_or(|it| it.len() as u64 == slice.size()));
            }
        }
    }
}

/// A job of each kind.
pub fn seeds() -> Vec<Vec<u8>> {
    SEEDS.map(Vec::from).into()
}
