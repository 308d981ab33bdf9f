//! Reads a TOML job file. `docs/job-files.md` lists its keys.

use std::{fmt::Display, path::Path, str::FromStr};

use pitchin_core::{
    limits::DESCRIPTION_BYTES,
    link::Link,
    spec::StatedRole,
    text::{self, Size},
};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::Disk;
use crate::request::{
    Each, Files, Group, Named, Pass, Place, Request, RequestError, Values, file_name, parse_size,
    within,
};

const JOB_KEYS: &str = "kernel program pass args in out set shape roles grid entry repeat swap \
    items each reduce append stop-after keep-going failures seed memory task-size timeout \
    broker share device cores watchdog detach json";
const PASS_KEYS: &str = "kernel entry grid set bind repeat swap";
const GROUP_KEYS: &str = "pass repeat swap";
const INNER_PASS_KEYS: &str = "kernel entry grid set bind";

/// What a job file states.
#[derive(Debug, Default)]
pub struct JobFile {
    /// The job.
    pub request: Request,
    /// Where it runs.
    pub placement: Placement,
}

/// Where a job runs, and how that is told.
#[derive(Debug, Default)]
#[expect(missing_docs, reason = "the fields are the flags of `pitchin run`")]
pub struct Placement {
    pub broker: Option<Link>,
    pub share: bool,
    pub device: Option<Named<String>>,
    pub cores: Option<Named<u64>>,
    /// Whether its GPUs have a watchdog.
    pub watchdog: Option<Named<String>>,
    pub json: bool,
}

type Result<T> = std::result::Result<T, RequestError>;

struct Source<'a> {
    path: &'a str,
    folder: &'a str,
    text: &'a str,
}

/// A value, with the key that it has in messages.
#[derive(Clone)]
struct Node<'a> {
    source: &'a Source<'a>,
    key: String,
    offset: usize,
    value: &'a DeValue<'a>,
}

impl Source<'_> {
    fn place(&self, offset: usize) -> Place {
        let breaks = self.text.bytes().take(offset).filter(|&byte| byte == b'\n');
        Place(Some(format!("{}:{}", self.path, breaks.count() + 1)))
    }
}

impl JobFile {
    /// Reads the file at `path`. The paths in it are relative to its folder.
    pub fn read(path: &str) -> Result<Self> {
        let bytes = Disk.load(path, DESCRIPTION_BYTES + 1);
        let bytes = bytes.map_err(|error| RequestError::Unreadable(path.into(), error))?;
        if bytes.len() as u64 > DESCRIPTION_BYTES {
            let most = Size(DESCRIPTION_BYTES);
            return Err(RequestError::Key(format!("{path}: a job file may have at most {most}")));
        }
        let text = String::from_utf8(bytes).map_err(|_| RequestError::Encoding(path.into()))?;
        Self::parse(path, &text)
    }

    /// Reads `text` as the file at `path`.
    pub fn parse(path: &str, text: &str) -> Result<Self> {
        let folder = Path::new(path).parent().and_then(Path::to_str).unwrap_or_default();
        let source = Source { path, folder, text };
        let table = DeTable::parse(text).map_err(|error| {
            let why = RequestError::Key(format!("it is not valid TOML: {}", error.message()));
            source.place(error.span().map_or(0, |span| span.start)).blame(why)
        })?;
        let value = &DeValue::Table(table.into_inner());
        let root = Node { source: &source, key: String::new(), offset: 0, value };

        let mut this = Self::default();
        this.request.name = file_name(path);
        root.keys(JOB_KEYS)?.iter().try_for_each(|node| this.take(node))?;
        let Request { kernel, program, groups, .. } = &this.request;
        if kernel.is_none() && program.is_none() && groups.is_empty() {
            return Err(root.place().blame(RequestError::NoKernel));
        }
        Ok(this)
    }

    fn take(&mut self, node: &Node<'_>) -> Result<()> {
        let Self { request, placement } = self;
        match &node.key[..] {
            "kernel" => request.kernel = Some(node.named(Node::path)?),
            "program" => request.program = Some(node.named(Node::path)?),
            "pass" => request.groups = node.list(Node::group)?,
            "args" => request.arguments = node.list(Node::word)?,
            "in" => request.inputs = node.table(Node::path)?,
            "out" => request.outputs = node.table(Node::path)?,
            "set" => request.values = node.table(Node::json)?,
            "shape" => request.shapes = node.table(Node::axes)?,
            "roles" => request.roles = node.table(Node::role)?,
            "grid" => request.grid = Some(node.axes()?),
            "entry" => request.entry = Some(node.string()?),
            "repeat" => request.repeat = Some(node.count()?),
            "swap" => request.swaps = node.table(Node::string)?,
            "items" => request.items = Some(node.count()?),
            "each" => request.each = node.only(Node::each)?,
            "reduce" => request.reductions = node.table(|node| node.parsed(FromStr::from_str))?,
            "append" => request.append = node.only(Node::string)?,
            "stop-after" => request.stop_after = Some(node.count()?),
            "keep-going" => request.keep_going = node.truth()?,
            "failures" => request.failures = Some(node.path()?),
            "seed" => request.seed = Some(node.count()?),
            "memory" => {
                request.memory_bytes = Some(node.count().or_else(|_| node.parsed(parse_size))?)
            }
            "task-size" => request.task_size = Some(node.count()?),
            "timeout" => request.timeout = Some(node.parsed(humantime::parse_duration)?),
            "detach" => request.detach = node.truth()?,
            "broker" => placement.broker = Some(node.parsed(FromStr::from_str)?),
            "share" => placement.share = node.truth()?,
            "device" => placement.device = Some(node.named(Node::string)?),
            "watchdog" => placement.watchdog = Some(node.named(Node::string)?),
            "cores" => placement.cores = Some(node.named(Node::count)?),
            _ => placement.json = node.truth()?,
        }
        Ok(())
    }
}

impl<'a> Node<'a> {
    fn place(&self) -> Place {
        self.source.place(self.offset)
    }

    fn refuse(&self, why: impl Display) -> RequestError {
        self.place().blame(RequestError::Key(format!("`{}` {why}", text::one_line(&self.key))))
    }

    fn expected(&self, wanted: &str) -> RequestError {
        let found = self.value.type_str();
        let article = if found.starts_with(['a', 'i']) { "an" } else { "a" };
        self.refuse(format_args!("takes {wanted}, and this is {article} {found}"))
    }

    fn child(&self, key: &str, offset: usize, value: &'a Spanned<DeValue<'a>>) -> Self {
        Self { source: self.source, key: key.into(), offset, value: value.get_ref() }
    }

    fn entries(&self) -> Result<Vec<Self>> {
        let table = self.value.as_table().ok_or_else(|| self.expected("a table"))?;
        Ok(table
            .iter()
            .map(|(key, value)| self.child(key.get_ref(), key.span().start, value))
            .collect())
    }

    /// The entries of a table that may have only the `known` keys.
    fn keys(&self, known: &str) -> Result<Vec<Self>> {
        let (entries, known) = (self.entries()?, known.split_whitespace());
        match entries.iter().find(|node| known.clone().all(|key| key != node.key)) {
            Some(node) => {
                Err(node
                    .refuse(format_args!("is no key here; the keys are {}", text::names(known))))
            }
            None => Ok(entries),
        }
    }

    fn named<T>(&self, read: impl Fn(&Self) -> Result<T>) -> Result<Named<T>> {
        Ok(Named { name: self.key.clone(), value: read(self)?, place: self.place() })
    }

    /// A table of names. One with dots is the same in quotes or out of them, where TOML nests it.
    fn table<T>(&self, read: impl Fn(&Self) -> Result<T> + Copy) -> Result<Vec<Named<T>>> {
        let (mut stack, mut all) = (self.entries()?, Vec::new());
        stack.reverse();
        while let Some(node) = stack.pop() {
            match node.value.as_table().filter(|table| !table.is_empty()) {
                Some(_) => {
                    let nested =
                        |inner: Self| Self { key: format!("{}.{}", node.key, inner.key), ..inner };
                    stack.extend(node.entries()?.into_iter().rev().map(nested));
                }
                None => all.push(node.named(read)?),
            }
        }
        Ok(all)
    }

    fn only<T>(&self, read: impl Fn(&Self) -> Result<T> + Copy) -> Result<Option<Named<T>>> {
        let mut all = self.table(read)?.into_iter();
        match (all.next(), all.next()) {
            (_, Some(Named { name, place, .. })) => Err(place.blame(RequestError::Key(format!(
                "a job has one `{}`, and `{name}` is a second",
                self.key
            )))),
            (first, None) => Ok(first),
        }
    }

    fn list<T>(&self, read: impl Fn(&Self) -> Result<T>) -> Result<Vec<T>> {
        let wanted =
            if self.key == "pass" { "tables that begin with [[pass]]" } else { "an array" };
        let array = self.value.as_array().ok_or_else(|| self.expected(wanted))?;
        array.iter().map(|value| read(&self.child(&self.key, value.span().start, value))).collect()
    }

    fn string(&self) -> Result<String> {
        self.value.as_str().map(String::from).ok_or_else(|| self.expected("a string"))
    }

    fn parsed<T, E: Display>(
        &self,
        parse: impl Fn(&str) -> std::result::Result<T, E>,
    ) -> Result<T> {
        parse(&self.string()?).map_err(|error| self.refuse(format_args!("is not valid: {error}")))
    }

    fn path(&self) -> Result<String> {
        match self.string()? {
            path if path.is_empty() => Err(self.refuse("takes a path, and this is empty")),
            path => Ok(within(self.source.folder, &path)),
        }
    }

    fn truth(&self) -> Result<bool> {
        self.value.as_bool().ok_or_else(|| self.expected("true or false"))
    }

    fn integer(&self) -> Result<i128> {
        let integer = self.value.as_integer().ok_or_else(|| self.expected("a whole number"))?;
        i128::from_str_radix(integer.as_str(), integer.radix())
            .map_err(|_| self.refuse("is too large"))
    }

    fn count(&self) -> Result<u64> {
        let integer = self.integer()?;
        integer.try_into().map_err(|_| self.refuse(format_args!("cannot be {integer}")))
    }

    fn axes(&self) -> Result<Vec<u64>> {
        match self.value {
            DeValue::Array(_) => self.list(Self::count),
            DeValue::Integer(_) => Ok(vec![self.count()?]),
            _ => Err(self.expected("a whole number or an array of them")),
        }
    }

    fn role(&self) -> Result<StatedRole> {
        self.parsed(|role| match role {
            "split" => Ok(StatedRole::Split),
            "shared" => Ok(StatedRole::Shared),
            "reduce" => Ok(StatedRole::Reduce),
            _ => Err("a role is \"split\", \"shared\" or \"reduce\""),
        })
    }

    /// The value as `--set` would be given it.
    fn json(&self) -> Result<String> {
        let quoted = |text: &str| serde_json::Value::from(text).to_string();
        Ok(match self.value {
            DeValue::String(text) => quoted(text),
            DeValue::Integer(_) => self.integer()?.to_string(),
            DeValue::Float(float) => match float.as_str().parse().unwrap_or(f64::NAN) {
                f64::INFINITY => quoted("Infinity"),
                f64::NEG_INFINITY => quoted("-Infinity"),
                number if number.is_nan() => quoted("NaN"),
                number => format!("{number:?}"),
            },
            DeValue::Boolean(truth) => truth.to_string(),
            DeValue::Array(_) => format!("[{}]", self.list(Self::json)?.join(", ")),
            DeValue::Table(_) => {
                let member = |node: &Self| Ok(format!("{}: {}", quoted(&node.key), node.json()?));
                let members = self.entries()?.iter().map(member).collect::<Result<Vec<_>>>()?;
                format!("{{{}}}", members.join(", "))
            }
            DeValue::Datetime(_) => return Err(self.expected("numbers")),
        })
    }

    /// A string as it stands, and anything else as JSON.
    fn word(&self) -> Result<String> {
        self.string().or_else(|_| self.json())
    }

    fn each(&self) -> Result<Each> {
        let values = match self.value {
            DeValue::Array(_) => Values::Listed(self.list(Self::word)?),
            DeValue::String(pattern) => Values::Pattern(pattern.to_string()),
            _ => return Err(self.expected("\"A..B\", \"@LIST\", a glob, a folder or an array")),
        };
        Ok(Each { values, folder: self.source.folder.into() })
    }

    fn group(&self) -> Result<Group> {
        let is_nested = self.value.get("pass").is_some();
        let mut group = Group::default();
        for node in self.keys(if is_nested { GROUP_KEYS } else { PASS_KEYS })? {
            match &node.key[..] {
                "repeat" => group.repeat = Some(node.count()?),
                "swap" => group.swaps = node.table(Self::string)?,
                "pass" => group.passes = node.list(|pass| pass.pass(INNER_PASS_KEYS))?,
                _ => {}
            }
        }
        if !is_nested {
            group.passes.push(self.pass(PASS_KEYS)?);
        }
        Ok(group)
    }

    fn pass(&self, keys: &str) -> Result<Pass> {
        let mut pass = Pass { place: self.place(), ..Pass::default() };
        for node in self.keys(keys)? {
            match &node.key[..] {
                "kernel" => pass.kernel = Some(node.named(Self::path)?),
                "entry" => pass.entry = Some(node.string()?),
                "grid" => pass.grid = Some(node.axes()?),
                "set" => pass.values = node.table(Self::json)?,
                "bind" => pass.bind = node.table(Self::string)?,
                _ => {}
            }
        }
        Ok(pass)
    }
}
