//! Takes a job's outputs as they come, and puts each where it was asked for.

use std::{collections::BTreeMap, io};

use futures::future::LocalBoxFuture;
use pitchin_core::{
    Plan,
    command::{Feed, Way},
    id::BufferIndex,
    plan::Role,
    task::Failure,
    text,
};

use super::{
    outcomes::Outcomes,
    tensors::{Route, Tensor},
    tree::Tree,
};
use crate::{
    Labels, Outputs,
    data::{DataError, Draft, Finished},
    request::{Named, RequestError, distinct},
    results::{FailedItem, Frames},
};

/// Where that part of a job's results goes which is for no file. It keeps their order.
pub trait Screen {
    /// Takes a run's standard output.
    fn stdout(&mut self, bytes: &[u8]);
    /// Passes on all standard output so far.
    fn flush(&mut self) -> LocalBoxFuture<'_, io::Result<()>>;
    /// Takes a run's standard error.
    fn stderr(&mut self, bytes: &[u8]);
    /// Takes a line for the user.
    fn report(&mut self, line: &str);
}

/// What is wanted of a job.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    /// The job's plan.
    pub plan: &'a Plan,
    /// The file for each output.
    pub outputs: &'a [Named<String>],
    /// The file that lists failed items.
    pub failures: Option<&'a str>,
    /// The items that have results, if those are only the first of the job's.
    pub partial: Option<u64>,
}

/// What is known of the items of the job at hand.
pub(super) struct Items {
    pub(super) labels: Labels,
    /// Those that are collected.
    pub(super) count: u64,
    /// The lines of a pipe that earlier jobs ran.
    before: u64,
    /// In ascending order.
    failed: Vec<u64>,
}

impl Items {
    pub(super) fn has_failed(&self, item: u64) -> bool {
        self.failed.binary_search(&item).is_ok()
    }

    pub(super) fn describe(&self, item: u64) -> String {
        self.labels.describe(item, self.before)
    }
}

/// Writes a job's results. Dropping it leaves only the files of single items behind.
pub struct Collector<S> {
    screen: S,
    items: Items,
    is_partial: bool,
    keep_going: bool,
    tensors: BTreeMap<BufferIndex, Tensor>,
    outcomes: Option<(BufferIndex, Outcomes)>,
    failures: (Option<BufferIndex>, Frames<Failure>),
    list: Option<Draft>,
    tree: Tree,
}

type Routes = (Vec<(BufferIndex, Route)>, Option<(BufferIndex, Outcomes)>);

impl Wanted<'_> {
    /// Refuses, without touching a file, outputs that cannot hold the job's results.
    pub fn check(&self, labels: &Labels) -> Result<(), RequestError> {
        self.routes(labels).map(drop)
    }

    /// The names by which the outputs of a job of kernels can be asked for.
    pub fn kept(plan: &Plan) -> impl Iterator<Item = (BufferIndex, &String)> {
        let buffers = plan.buffers.iter().enumerate();
        let own = buffers.filter(|(_, it)| !matches!(it.role, Role::Failures | Role::Outcomes));
        own.filter_map(|(index, buffer)| Some((index, buffer.output.as_ref()?)))
    }

    fn routes(&self, labels: &Labels) -> Result<Routes, RequestError> {
        let Self { plan, outputs, partial, .. } = *self;
        distinct("--out", outputs)?;
        if let Some(buffer) = plan.buffer_with(&Role::Outcomes) {
            // A pipe's first job may have one line, and more to come.
            let feed = plan.command.as_ref().map(|command| &command.feed);
            let is_piped = matches!(feed, Some(Feed::Records(Way::Line { .. }, _)));
            let several = labels.count() != 1 || is_piped;
            return Ok((Vec::new(), Some((buffer, Outcomes::new(outputs, labels, several)?))));
        }
        let route = |out: &Named<String>| {
            let (index, _) =
                Self::kept(plan).find(|(_, name)| **name == out.name).ok_or_else(|| {
                    let kept = text::names(Self::kept(plan).map(|(_, name)| name));
                    RequestError::NotKept { name: out.name.clone(), kept }
                })?;
            let items = partial.unwrap_or(plan.items);
            Route::new(plan, &plan.buffers[index], out, labels, items).map(|route| (index, route))
        };
        let routes = outputs.iter().map(|out| route(out).map_err(|error| out.place.blame(error)));
        Ok((routes.collect::<Result<_, _>>()?, None))
    }
}

impl<S: Screen> Collector<S> {
    /// Makes sure before the job runs that its outputs can be written.
    pub fn new(wanted: Wanted<'_>, labels: Labels, screen: S) -> Result<Self, RequestError> {
        let Wanted { plan, outputs, failures, partial } = wanted;
        let ((routes, mut outcomes), mut tree) = (wanted.routes(&labels)?, Tree::default());
        let list = failures.map(Draft::create).transpose()?;
        list.iter().try_for_each(|list| tree.claim(list.path()))?;
        let mut tensors = BTreeMap::new();
        for ((buffer, route), out) in routes.into_iter().zip(outputs) {
            tensors.insert(buffer, route.open(&mut tree).map_err(|error| out.place.blame(error))?);
        }
        outcomes.iter_mut().try_for_each(|(_, outcomes)| outcomes.open(&mut tree))?;
        let items =
            Items { labels, count: partial.unwrap_or(plan.items), before: 0, failed: Vec::new() };
        let failures = (plan.buffer_with(&Role::Failures), Frames::default());
        let (is_partial, keep_going) = (partial.is_some(), plan.keep_going);
        Ok(Self { screen, items, is_partial, keep_going, tensors, outcomes, failures, list, tree })
    }

    /// Checks that no file for the whole job would replace one that is there, as that of a job
    /// which tries failed items again must not.
    pub fn check_fresh(&self) -> Result<(), RequestError> {
        let list = self.list.as_ref().map(Draft::path);
        let old = self.tree.claims().find(|&path| path.exists() && Some(&**path) != list);
        old.map_or(Ok(()), |path| Err(RequestError::Retry(path.display().to_string())))
    }

    /// Goes on to a pipe's next job, whose lines have these labels.
    pub fn advance(&mut self, labels: Labels) {
        let before = self.items.before + self.items.count;
        self.items = Items { count: labels.count(), labels, before, failed: Vec::new() };
        self.outcomes.iter_mut().for_each(|(_, outcomes)| outcomes.item = 0);
    }

    /// An item of the job at hand, as messages call it.
    pub fn describe(&self, item: u64) -> String {
        self.items.describe(item)
    }

    /// Whether the job holds nothing that was not asked for.
    pub fn has_taken_all(&self, plan: &Plan) -> bool {
        Wanted::kept(plan).all(|(buffer, _)| self.tensors.contains_key(&buffer))
            && self.outcomes.iter().all(|(_, outcomes)| outcomes.unwanted.is_none())
    }

    /// Makes every output durable, and puts those of the whole job in place: none appears unless
    /// all are whole. It returns how many of the files that were wanted are missing.
    pub fn finish(mut self) -> Result<u64, DataError> {
        let (mut files, mut missing) = (Vec::new(), 0);
        let has_gaps = self.keep_going && !self.items.failed.is_empty();
        if has_gaps && self.tensors.values().any(Tensor::is_whole) {
            let notice = "notice: a failed item is zeroes in a stacked output, and has no part in a reduced one";
            self.screen.report(notice);
        }
        for tensor in self.tensors.into_values() {
            files.extend(tensor.finish(self.is_partial, &self.items, &mut self.tree)?);
        }
        if let Some((_, outcomes)) = self.outcomes {
            missing = outcomes.missing;
            files.extend(outcomes.finish(&mut self.screen)?);
        }
        files.extend(self.list.map(Draft::finish).transpose()?);
        self.tree.sync()?;
        files.into_iter().try_for_each(Finished::persist)?;
        Ok(missing)
    }

    fn fail(&mut self, failure: &Failure) -> Result<(), DataError> {
        self.items.failed.push(failure.item);
        let mut listed = FailedItem::new(failure, &self.items.labels);
        listed.item += self.items.before;
        // Otherwise the job ends with this failure, which is then told in full.
        if self.keep_going {
            let (item, words) = (self.describe(failure.item), last_words(&listed.stderr));
            self.screen.report(&format!("{item} {}{words}", text::one_line(&listed.reason)));
        }
        let line = serde_json::to_string(&listed).expect("its keys are strings") + "\n";
        self.list.iter_mut().try_for_each(|list| list.write(line.as_bytes()))
    }
}

/// The end of a program's standard error, for the end of a line.
fn last_words(stderr: &str) -> String {
    const BYTES: usize = 240;
    let words = stderr.split_whitespace().collect::<Vec<_>>().join(" ");
    match words.ceil_char_boundary(words.len().saturating_sub(BYTES)) {
        _ if words.is_empty() => words,
        0 => format!(": {words}"),
        start => format!(": ...{}", &words[start..]),
    }
}

impl<S: Screen> Outputs for Collector<S> {
    fn wants(&self, buffer: BufferIndex) -> bool {
        let outcomes = self.outcomes.as_ref().map(|(own, _)| *own);
        self.tensors.contains_key(&buffer) || [outcomes, self.failures.0].contains(&Some(buffer))
    }

    fn write(&mut self, buffer: BufferIndex, bytes: &[u8]) -> Result<(), DataError> {
        match (self.tensors.get_mut(&buffer), &mut self.outcomes) {
            (Some(tensor), _) => tensor.write(bytes, &self.items, &mut self.tree),
            (None, Some((own, outcomes))) if *own == buffer => {
                outcomes.write(bytes, &self.items, &mut self.tree, &mut self.screen)
            }
            _ => self.failures.1.push(bytes)?.iter().try_for_each(|failure| self.fail(failure)),
        }
    }

    fn flush(&mut self) -> LocalBoxFuture<'_, Result<(), DataError>> {
        let closed = |error| DataError::new("write to standard output", error);
        Box::pin(async move { self.screen.flush().await.map_err(closed) })
    }
}
