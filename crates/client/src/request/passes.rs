//! Finds the kernels that a request's passes run, and the buffers that they bind.

use std::collections::BTreeMap;

use pitchin_core::{
    Program, Reflection,
    limits::SOURCE_BYTES,
    plan::PlanError,
    spec::{self, ROUND},
    text,
};

use super::{Files, Group, Named, Pass, Request, RequestError, distinct, file_name};

/// A kernel that has been read, and has yet to be admitted.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// Its file.
    pub path: String,
    /// Its source and its settings.
    pub program: Program,
}

/// A request's passes. Those with the same source, entry and overrides share a kernel.
#[derive(Debug, Default)]
pub struct Passes {
    /// The kernels.
    pub kernels: Vec<Kernel>,
    pub(super) groups: Vec<spec::Group>,
    /// The buffers that belong to one pass each, by names that may hold `{i}`.
    pub(super) privates: BTreeMap<String, Private>,
    /// The bindings that passes name, each with its kernel's position.
    named: Vec<Named<usize>>,
}

/// A pass's own copy of a buffer, some of which it sets.
#[derive(Debug)]
pub(super) struct Private {
    /// The buffer whose values it starts from.
    pub(super) base: String,
    /// The JSON that goes on top, by member.
    pub(super) values: Vec<Named<String>>,
}

fn scalar(json: &str) -> Option<f64> {
    match serde_json::from_str(json).ok()? {
        serde_json::Value::Bool(truth) => Some(u8::from(truth).into()),
        other => other.as_f64(),
    }
}

/// The names of a kernel's overrides. Admission needs their values, so it cannot be asked.
fn overrides(source: &str) -> Vec<&str> {
    let (mut words, mut rest, mut depth) = (Vec::new(), source, 0usize);
    while let Some(first) = rest.chars().next() {
        let is_word = |each: char| each == '_' || each.is_alphanumeric();
        let until = |end: &dyn Fn(char) -> bool| rest.find(end).unwrap_or(rest.len());
        let mut len = first.len_utf8();
        match rest.get(..2) {
            Some("/*") => (depth, len) = (depth + 1, 2),
            Some("*/") if depth > 0 => (depth, len) = (depth - 1, 2),
            Some("//") if depth == 0 => len = until(&|each| each == '\n' || each == '\r'),
            _ if depth == 0 && is_word(first) => {
                len = until(&|each| !is_word(each));
                words.push(&rest[..len]);
            }
            _ => {}
        }
        rest = &rest[len..];
    }
    words.windows(2).filter(|pair| pair[0] == "override").map(|pair| pair[1]).collect()
}

fn read_source(files: &dyn Files, path: &str) -> Result<String, RequestError> {
    let bytes = files.load(path, SOURCE_BYTES + 1);
    let bytes = bytes.map_err(|error| RequestError::Unreadable(path.into(), error))?;
    if bytes.len() as u64 > SOURCE_BYTES {
        return Err(RequestError::LongSource(path.into()));
    }
    String::from_utf8(bytes).map_err(|_| RequestError::Encoding(path.into()))
}

impl Request {
    /// Reads the kernels.
    pub fn passes(&self, files: &dyn Files) -> Result<Passes, RequestError> {
        self.check_flags()?;
        let (mut all, mut numbers) = (Passes::default(), 1..);
        for Group { passes, repeat, swaps } in self.rounds()? {
            if let Some(swap) = swaps.first().filter(|_| repeat.is_none()) {
                return Err(swap.place.blame(RequestError::Needs("--swap", "--repeat")));
            }
            let passes = passes.iter().zip(&mut numbers);
            let passes = passes.map(|(pass, number)| all.add(self, pass, number, files));
            let passes = passes.collect::<Result<_, _>>()?;
            let swap = swaps.into_iter().map(|swap| [swap.name, swap.value]).collect();
            all.groups.push(spec::Group { passes, repeat: repeat.unwrap_or(1), swap });
        }
        Ok(all)
    }

    /// The groups. If none of them repeats, all passes make one, which the job may repeat.
    fn rounds(&self) -> Result<Vec<Group>, RequestError> {
        let repeats = |repeat: Option<u64>, swaps: &[_]| repeat.is_some() || !swaps.is_empty();
        if self.groups.iter().any(|group| repeats(group.repeat, &group.swaps)) {
            let twice = repeats(self.repeat, &self.swaps);
            return if twice { Err(RequestError::RepeatOfGroups) } else { Ok(self.groups.clone()) };
        }
        let mut passes: Vec<_> = self.groups.iter().flat_map(|it| it.passes.clone()).collect();
        passes.extend(self.groups.is_empty().then(Pass::default));
        Ok(vec![Group { passes, repeat: self.repeat, swaps: self.swaps.clone() }])
    }
}

impl Passes {
    fn add(
        &mut self,
        job: &Request,
        pass: &Pass,
        number: usize,
        files: &dyn Files,
    ) -> Result<spec::Pass, RequestError> {
        distinct("`set`", &pass.values)?;
        let file = pass.kernel.as_ref().or(job.kernel.as_ref());
        let Named { value: path, place, .. } =
            file.ok_or_else(|| pass.place.blame(RequestError::NoKernel))?;
        let source = read_source(files, path).map_err(|error| place.blame(error))?;
        let declared = overrides(&source);
        let is_override = |name: &str| declared.contains(&name);
        if let Some(each) = job.each.as_ref().filter(|each| is_override(&each.name)) {
            return Err(each.place.blame(RequestError::SweptOverride(each.name.clone())));
        }
        let mut overrides = BTreeMap::new();
        let values = job.values.iter().chain(&pass.values);
        for Named { name, value, place } in values.filter(|value| is_override(&value.name)) {
            let misfit = || RequestError::Override { name: name.clone(), given: value.clone() };
            overrides.insert(name.clone(), scalar(value).ok_or_else(|| place.blame(misfit()))?);
        }
        let own = pass.values.iter().filter(|value| !is_override(&value.name));
        let own: Vec<_> = own.cloned().collect();

        let entry = pass.entry.clone().or(job.entry.clone().filter(|_| pass.kernel.is_none()));
        let program = Program { name: file_name(path), source, entry, overrides };
        let known = self.kernels.iter().position(|kernel| kernel.program == program);
        let kernel = known.unwrap_or_else(|| {
            self.kernels.push(Kernel { path: path.clone(), program });
            self.kernels.len() - 1
        });

        let mut bind = BTreeMap::new();
        for Named { name, value, place } in &pass.bind {
            self.named.push(Named { name: name.clone(), value: kernel, place: place.clone() });
            bind.insert(name.clone(), value.clone());
        }
        let mut by_binding = BTreeMap::<String, Vec<_>>::new();
        for value in own {
            let (binding, field) = text::name_and_field(&value.name);
            let (name, place) = (binding.to_owned(), value.place.clone());
            self.named.push(Named { name, value: kernel, place });
            by_binding
                .entry(binding.into())
                .or_default()
                .push(Named { name: field.into(), ..value });
        }
        for (binding, values) in by_binding {
            let base = bind.get(&binding).unwrap_or(&binding).clone();
            let varies = base.contains(ROUND) || values.iter().any(|it| it.value.contains(ROUND));
            let round = if varies { "#{i}" } else { "" };
            let name = format!("{binding}#{number}{round}");
            self.privates.insert(name.clone(), Private { base, values });
            bind.insert(binding, name);
        }
        Ok(spec::Pass { kernel, grid: pass.grid.clone().or(job.grid.clone()), bind })
    }

    /// Checks the names in each `bind` and `set`, whose lines the plan would not know.
    pub(super) fn check_names(&self, kernels: &[Reflection]) -> Result<(), RequestError> {
        self.named.iter().try_for_each(|Named { name, value: kernel, place }| {
            let mut declared = kernels[*kernel].bindings.iter().map(|binding| &binding.name);
            let known = text::names(declared.clone());
            match declared.any(|own| own == name) {
                true => Ok(()),
                false => Err(place.blame(PlanError::UnknownBinding { name: name.clone(), known })),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_override_in_a_comment_is_none() {
        let source =
            "// override a\n/* /* override b */ override c */ @id(1) override /* é */ d: u32;
            fn f() { let my_override = 1; let e = 2 */* override f */ 3; } override größe = 1;";
        assert_eq!(super::overrides(source), ["d", "größe"]);
    }
}
