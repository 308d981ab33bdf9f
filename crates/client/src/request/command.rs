//! Makes jobs of a WASI program.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    rc::Rc,
};

use bytes::Bytes;
use pitchin_core::{
    command::{Command, Feed, VALUE, Way},
    limits::{DEFAULT_PROGRAM_MEMORY, MIB, MODULE_BYTES, PROGRAM_MEMORY},
    plan::PlanError,
    records::Marks,
    spec::Work,
};

use super::{
    Each, Files, Named, Prepared, Request, RequestError, Sources, file_name,
    sources::{self, Records},
    values::{Found, Kind},
    within,
};
use crate::{Job, Label, Labels, results::below};

/// A WASI program, with the files that every run of it finds.
pub struct Tool<'a> {
    /// The module.
    pub module: Bytes,
    /// The most memory that one run may have.
    pub memory_bytes: u64,
    request: &'a Request,
    name: String,
    shared: Records,
    /// The names of those.
    names: BTreeSet<String>,
    files: Rc<dyn Files>,
}

fn size(files: &dyn Files, path: &str) -> Result<Option<u64>, RequestError> {
    files.size(path).map_err(|error| RequestError::Unreadable(path.into(), error))
}

fn push_file(
    records: &mut Records,
    name: &str,
    path: String,
    files: &dyn Files,
) -> Result<(), RequestError> {
    let folder = || RequestError::Unreadable(path.clone(), io::Error::other("it is a folder"));
    let size = size(files, &path)?.ok_or_else(folder)?;
    if name.split('/').any(|part| matches!(part, "" | "." | "..")) {
        return Err(RequestError::Outside(name.into(), "/in"));
    }
    records.push_file(name, path, size);
    Ok(())
}

impl Request {
    /// Reads `program`, which is the request's, and finds the files of `--in`.
    pub fn tool(
        &self,
        program: &Named<String>,
        files: Rc<dyn Files>,
    ) -> Result<Tool<'_>, RequestError> {
        self.check_flags()?;
        let Named { value: path, place, .. } = program;
        let module = files.load(path, MODULE_BYTES + 1);
        let module =
            module.map_err(|it| place.blame(RequestError::Unreadable(path.clone(), it)))?;
        let memory_bytes = self.memory_bytes.unwrap_or(DEFAULT_PROGRAM_MEMORY);
        if module.len() as u64 > MODULE_BYTES {
            return Err(place.blame(PlanError::ModuleSize));
        }
        if !(MIB..=PROGRAM_MEMORY).contains(&memory_bytes) {
            return Err(PlanError::ProgramMemory.into());
        }
        // In the order of their names, so that the order of the flags does not show in the job.
        let (mut paths, mut shared) = (BTreeMap::new(), Records::default());
        for input in &self.inputs {
            for Label { name, value: path } in
                expand(input, &*files).map_err(|it| input.place.blame(it))?
            {
                if paths.insert(name.clone(), path).is_some() {
                    return Err(input.place.blame(RequestError::Twice { flag: "--in", name }));
                }
            }
        }
        let names = paths.keys().cloned().collect();
        paths
            .into_iter()
            .try_for_each(|(name, path)| push_file(&mut shared, &name, path, &*files))?;
        let (module, name) = (module.into(), file_name(path));
        Ok(Tool { module, memory_bytes, request: self, name, shared, names, files })
    }
}

/// The files that one `--in` puts under `/in`.
fn expand(input: &Named<String>, files: &dyn Files) -> Result<Vec<Label>, RequestError> {
    let Named { name, value: path, .. } = input;
    let outside = || RequestError::Outside(name.clone(), "/in");
    let name = below("/in", name).ok_or_else(outside)?;
    if size(files, path)?.is_some() {
        let name = if name.is_empty() { file_name(path) } else { name.into() };
        return Ok(vec![Label { name, value: path.clone() }]);
    }
    let found = files.find(path, ".").map_err(|it| RequestError::Unreadable(path.clone(), it))?;
    let prefix = if name.is_empty() { String::new() } else { format!("{name}/") };
    let placed = |file: Label| Label {
        value: within(path, &file.name),
        name: format!("{prefix}{}", file.name),
    };
    Ok(found.into_iter().map(placed).collect())
}

impl Tool<'_> {
    /// The job that runs the program once for each of some values.
    pub fn each(&self, each: &Named<Each>) -> Result<Prepared, RequestError> {
        self.with_values(&each.name, &each.value).map_err(|error| each.place.blame(error))
    }

    fn with_values(&self, name: &str, each: &Each) -> Result<Prepared, RequestError> {
        let (way, kind, takes) = match name {
            "arg" => (Way::Argument, Kind::Texts, "A..B or @LIST; to pass files, use file="),
            "line" => (Way::Line { before: 0 }, Kind::Texts, "@LIST"),
            "stdin" => (Way::Stdin, Kind::Paths, "a glob, a folder or @LIST"),
            "file" => (Way::File, Kind::Paths, "a glob, a folder or @LIST"),
            _ => return Err(RequestError::UnknownWay(name.into())),
        };
        let (found, mut records) = (Found::new(each, kind, &*self.files)?, Records::default());
        match &found.labels {
            &Labels::Range { first, count } if way == Way::Argument => {
                return self.job(Feed::Numbers { first, count }, records, found.into_labels());
            }
            Labels::Paths(paths) if kind == Kind::Paths => {
                for (item, Label { name, .. }) in (0..).zip(paths) {
                    if way == Way::File && self.names.contains(name) {
                        return Err(RequestError::Hidden(name.clone()));
                    }
                    let pushed = push_file(&mut records, name, found.path(item), &*self.files);
                    pushed.map_err(|error| found.place(item).blame(error))?;
                }
            }
            Labels::Values(values, _) => {
                values.iter().for_each(|label| records.push_value(label.value.as_bytes()));
            }
            _ => return Err(RequestError::Takes(name.into(), takes)),
        }
        self.job(Feed::Records(way, Marks::new(records.sizes())), records, found.into_labels())
    }

    /// The job that runs the program once for each of some lines, which `before` others preceded.
    pub fn lines(&self, lines: &[Bytes], before: u64) -> Result<Prepared, RequestError> {
        let is_argument = self.request.arguments.iter().any(|argument| argument.contains(VALUE));
        if let Some(at) = lines.iter().position(|line| is_argument && line.contains(&0)) {
            return Err(RequestError::Nul(before + at as u64 + 1));
        }
        let mut records = Records::default();
        let labels = lines.iter().map(|line| {
            records.push_value(line);
            let value = String::from_utf8_lossy(line).into_owned();
            Label { name: value.clone(), value }
        });
        let labels = Labels::Values(labels.collect(), Bytes::new());
        let feed = Feed::Records(Way::Line { before }, Marks::new(records.sizes()));
        self.job(feed, records, (labels.encode(), labels))
    }

    fn job(
        &self,
        feed: Feed,
        records: Records,
        (uploaded, labels): (Bytes, Labels),
    ) -> Result<Prepared, RequestError> {
        let command = Command {
            arguments: [&self.name].into_iter().chain(&self.request.arguments).cloned().collect(),
            feed,
            seed: self.request.seed.unwrap_or(0),
            memory_bytes: self.memory_bytes,
            module_bytes: self.module.len() as u64,
            files_bytes: self.shared.bytes(),
            label_bytes: uploaded.len() as u64,
        };
        let job = Job::new(self.request.spec(Work::Command(command)), &[])?;
        let mut inputs = Sources::default();
        inputs.insert(Command::MODULE, sources::bytes(self.module.clone()));
        inputs.insert(Command::FILES, self.shared.clone().into_source(self.files.clone()));
        inputs.insert(Command::RECORDS, records.into_source(self.files.clone()));
        inputs.insert(Command::LABELS, sources::bytes(uploaded));
        Ok(Prepared { job, inputs, labels, outputs: self.request.outputs.clone() })
    }
}
