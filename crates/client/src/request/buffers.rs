//! Gives each buffer of a job of kernels what the request says about it.

use std::{collections::BTreeSet, rc::Rc};

use pitchin_core::{
    Reflection,
    plan::{Role, Wired, Wiring},
    spec::{Append, BufferSpec, Pipeline, ROUND, Work},
    text,
};

use super::{
    Files, Named, Passes, Prepared, Request, RequestError, Sources, is_within,
    sources::{self, Source},
    sweep::Swept,
};
use crate::{Job, Labels, data::Input};

/// What a request says about one buffer's starting value.
#[derive(Clone, Default)]
pub(super) struct Start {
    /// What messages call the buffer.
    pub(super) name: String,
    pub(super) file: Option<Named<String>>,
    pub(super) shape: Option<Vec<u64>>,
    /// JSON, by member.
    pub(super) values: Vec<Named<String>>,
}

/// The round for which `pattern` stands for `name`, which is `{i}` itself if it has none.
fn round_of<'a>(pattern: &str, name: &'a str) -> Option<&'a str> {
    let Some((prefix, _)) = pattern.split_once(ROUND) else {
        return (pattern == name).then_some(ROUND);
    };
    let rest = name.strip_prefix(prefix)?;
    let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
    (1..=digits).map(|len| &rest[..len]).find(|round| pattern.replace(ROUND, round) == name)
}

/// What `list` says about the buffer `name`, and in which round. A plain name goes before a pattern.
fn about<'a, 'b, T>(list: &'a [Named<T>], name: &'b str) -> Option<(&'a Named<T>, &'b str)> {
    let matching = list.iter().filter_map(|named| Some((named, round_of(&named.name, name)?)));
    matching.min_by_key(|(_, round)| *round != ROUND)
}

/// The file that `list` gives the buffer `name`.
fn file_of(list: &[Named<String>], name: &str) -> Option<Named<String>> {
    let (Named { value, place, .. }, round) = about(list, name)?;
    Some(Named { name: name.into(), value: value.replace(ROUND, round), place: place.clone() })
}

/// JSON in which the string `"{i}"` has become the number of the round.
fn in_round(json: &str, round: &str) -> String {
    if round == ROUND { json.into() } else { json.replace("\"{i}\"", round) }
}

impl Start {
    /// Sets the members, in order.
    pub(super) fn set(&self, input: &mut Input) -> Result<(), RequestError> {
        self.values.iter().try_for_each(|Named { name, value, place }| {
            input.set(name, value).map_err(|error| place.blame(error))
        })
    }

    /// The value, if there is one. Each item brings its own `swept` member.
    fn open(
        &self,
        Wired { binding, members_read, .. }: &Wired<'_>,
        swept: Option<&str>,
        files: &dyn Files,
    ) -> Result<Option<Input>, RequestError> {
        let (ty, shape) = (&binding.ty, self.shape.as_deref());
        let is_given = self.file.is_some() || !self.values.is_empty();
        let mut input = match &self.file {
            Some(Named { value: file, place, .. }) => {
                files.input(file, &self.name, ty, shape).map_err(|error| place.blame(error))?
            }
            None if is_given || swept.is_some() => Input::blank(&self.name, ty, shape),
            None => return Ok(None),
        };
        self.set(&mut input)?;
        swept.into_iter().for_each(|field| input.leave(field));
        input.require(members_read)?;
        Ok(is_given.then_some(input))
    }
}

impl Request {
    /// Opens the inputs, and plans the job of `passes`, whose kernels are described by `kernels`.
    pub fn plan(
        &self,
        passes: &Passes,
        kernels: &[Reflection],
        files: Rc<dyn Files>,
    ) -> Result<Prepared, RequestError> {
        passes.check_names(kernels)?;
        let bare = passes.pipeline();
        let wiring = Wiring::new(&bare, kernels)?;
        let starts = wiring.buffers.iter().map(|buffer| self.start(&buffer.name, passes, &wiring));
        let mut starts = starts.collect::<Result<Vec<_>, _>>()?;
        self.check_names(&starts, &wiring, kernels)?;
        let swept = self.each.as_ref().map(|each| {
            self.sweep(each, &wiring, &mut starts, &files).map_err(|error| each.place.blame(error))
        });
        let swept = swept.transpose()?;

        let append = self.append.as_ref().map(|Named { name, value, .. }| Append {
            list: name.clone(),
            counter: value.clone(),
            stop_after: self.stop_after,
        });
        let each = swept.as_ref().map(|swept| swept.each.clone());
        let mut pipeline = Pipeline { items: self.items, each, append, ..bare.clone() };
        let keeps_all = self.detach && self.outputs.is_empty() && self.stop_after.is_none();
        let (mut inputs, mut outputs) = (Sources::default(), Vec::new());
        for (index, (buffer, start)) in wiring.buffers.iter().zip(&starts).enumerate() {
            let target = swept.as_ref().filter(|swept| swept.buffer == index);
            let input = match target.map(|swept| text::name_and_field(&swept.each.target).1) {
                Some("") => None,
                field => start.open(buffer, field, &*files)?,
            };
            let (name, file) = (&buffer.name, file_of(&self.outputs, &buffer.name));
            let reduce = about(&self.reductions, name).map(|(reduction, _)| reduction.value);
            let is_written = wiring.buffers[wiring.last_called(name)?].written;
            let stated = BufferSpec {
                shape: input.as_ref().map_or(start.shape.clone(), Input::shape),
                input: input.is_some(),
                output: file.is_some() || reduce.is_some() || keeps_all && is_written,
                role: about(&self.roles, name).map(|(role, _)| role.value),
                reduce,
            };
            pipeline.buffers.insert(name.clone(), stated);
            outputs.extend(file);
            if let Some(mut input) = input {
                inputs.insert(index, Box::new(move |bytes| input.read(bytes)));
            }
        }

        let job = Job::new(self.spec(Work::Kernels(pipeline)), kernels)?;
        let mut labels = Labels::numbers(&job.plan);
        if let Some(Swept { values, uploaded, labels: own, .. }) = swept {
            let added: [(_, Source); 2] =
                [(Role::Values, values), (Role::Labels, sources::bytes(uploaded))];
            for (role, source) in added {
                if let Some(buffer) = job.plan.buffer_with(&role) {
                    inputs.insert(buffer, source);
                }
            }
            labels = own;
        }
        Ok(Prepared { job, inputs, labels, outputs })
    }

    /// How the buffer `name` starts. A pass's own buffer starts as its base would.
    fn start(
        &self,
        name: &str,
        passes: &Passes,
        wiring: &Wiring<'_>,
    ) -> Result<Start, RequestError> {
        let is_written =
            |name: &str| wiring.first_called(name).is_ok_and(|at| wiring.buffers[at].written);
        let (mut privates, own_is_written) = (passes.privates.iter(), is_written(name));
        let private = privates.find_map(|(own, private)| Some((private, round_of(own, name)?)));
        let name =
            private.map_or(name.into(), |(private, round)| private.base.replace(ROUND, round));
        let values = self.values.iter().filter_map(|Named { name: target, value, place }| {
            let (buffer, field) = text::name_and_field(target);
            let value = in_round(value, round_of(buffer, &name)?);
            Some(Named { name: field.into(), value, place: place.clone() })
        });
        let mut values: Vec<_> = values.collect();
        if let Some((private, round)) = private {
            // Swapping it changes what a name holds just as writing it does.
            let swapped = passes.groups.iter().flat_map(|group| group.swap.as_flattened());
            let changes = swapped.into_iter().any(|other| *other == name)
                || is_written(&name)
                || own_is_written;
            let unseen = match &self.each {
                Some(each) if is_within(&each.name, &name) => Some("the values of --each"),
                _ => changes.then_some("what passes write there"),
            };
            if let Some(unseen) = unseen {
                return Err(private.values[0].place.blame(RequestError::Private(name, unseen)));
            }
            let own = private.values.iter().cloned();
            values.extend(own.map(|own| Named { value: in_round(&own.value, round), ..own }));
        }
        let shape = about(&self.shapes, &name).map(|(shape, _)| shape.value.clone());
        Ok(Start { file: file_of(&self.inputs, &name), shape, values, name })
    }

    /// Checks that each name stands for something.
    fn check_names(
        &self,
        starts: &[Start],
        wiring: &Wiring<'_>,
        kernels: &[Reflection],
    ) -> Result<(), RequestError> {
        fn places<T>(list: &[Named<T>]) -> impl Iterator<Item = (&str, &super::Place)> {
            list.iter().map(|named| (&named.name[..], &named.place))
        }
        let given: BTreeSet<_> = starts.iter().map(|start| &start.name).collect();
        let bound: BTreeSet<_> = wiring.buffers.iter().map(|buffer| &buffer.name).collect();
        let has = |all: &BTreeSet<&String>, pattern| {
            all.iter().any(|name| round_of(pattern, name).is_some())
        };
        let at_start = places(&self.inputs).chain(places(&self.shapes));
        let at_end =
            places(&self.outputs).chain(places(&self.roles)).chain(places(&self.reductions));
        let appended = self.append.iter().flat_map(|Named { name, value, place }| {
            [name, value].map(|target| (text::name_and_field(target).0, place))
        });
        let unknown = at_start.filter(|(name, _)| !has(&given, name));
        for (name, place) in unknown.chain(at_end.chain(appended).filter(|it| !has(&bound, it.0))) {
            wiring.first_called(name).map_err(|error| place.blame(error))?;
        }
        let overrides: BTreeSet<_> = kernels.iter().flat_map(|kernel| &kernel.overrides).collect();
        for Named { name: target, place, .. } in &self.values {
            let (name, _) = text::name_and_field(target);
            if !overrides.contains(target) && !has(&given, name) {
                let (overrides, buffers) = (text::names(overrides), text::names(given));
                let name = name.into();
                return Err(place.blame(RequestError::UnknownValue { name, overrides, buffers }));
            }
        }
        Ok(())
    }
}

impl Passes {
    /// The pipeline, with nothing said about its buffers.
    pub fn pipeline(&self) -> Pipeline {
        let kernels = self.kernels.iter().map(|kernel| kernel.program.clone()).collect();
        Pipeline { kernels, groups: self.groups.clone(), ..Pipeline::default() }
    }
}
