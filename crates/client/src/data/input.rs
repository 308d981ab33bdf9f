//! A binding's starting value: what a file gives, with `--set` values on top.

use std::{
    io::{Read, Seek, SeekFrom},
    ops::Range,
};

use bytes::Bytes;
use pitchin_core::{layout::Type, text};

use super::{
    DataError, Format, Location, Problem,
    error::Action,
    form::{Form, is_optional},
    json, npy, png, product,
    rows::Rows,
    safetensors,
    source::{Section, Source},
    table::{Array, Fitted, Table},
    tuple,
};

/// A binding's starting value, packed as the device wants it.
pub struct Input {
    name: String,
    ty: Type,
    action: Action,
    /// The user's `--shape`.
    stated: Option<Vec<u64>>,
    /// The shape that the runtime-sized array's data has.
    found: Option<Vec<u64>>,
    base: Base,
    /// The bytes that the base gives.
    extent: Range<u64>,
    /// Bytes that cover the base, by offset. A later one covers an earlier one.
    patches: Vec<(u64, Vec<u8>)>,
    /// The members that have a value, as `.a.b`. The empty path is the whole binding.
    given: Vec<String>,
}

enum Base {
    Zeroes,
    Raw(Box<dyn Source>),
    Rows(Box<Table>),
}

impl Input {
    /// Zeroes, for [`Self::set`] to fill in. `shape` is the user's `--shape`.
    pub fn blank(name: &str, ty: &Type, shape: Option<&[u64]>) -> Self {
        Self {
            name: name.into(),
            ty: ty.clone(),
            action: Action(format!("fill `{name}` ({ty})")),
            stated: shape.map(Vec::from),
            found: None,
            base: Base::Zeroes,
            extent: 0..0,
            patches: Vec::new(),
            given: Vec::new(),
        }
    }

    /// The value in `reader`, which holds the contents of `file`: a `PATH` or a `PATH#KEY`.
    pub fn from_reader(
        reader: impl Read + Seek + Send + 'static,
        file: &str,
        name: &str,
        ty: &Type,
        shape: Option<&[u64]>,
    ) -> Result<Self, DataError> {
        let mut input =
            Self { action: Action::fill(name, ty, file), ..Self::blank(name, ty, shape) };
        input.load(reader, file).map_err(|problem| input.action.failed(problem))?;
        Ok(input)
    }

    /// The value in `reader`, which holds nothing but numbers, in C order. `dtype` is as NumPy
    /// writes it, and `origin` is what messages call them.
    pub fn from_numbers(
        mut reader: impl Read + Seek + Send + 'static,
        (origin, dtype, axes): (&str, &str, &[u64]),
        name: &str,
        ty: &Type,
        shape: Option<&[u64]>,
    ) -> Result<Self, DataError> {
        let mut input =
            Self { action: Action::fill(name, ty, origin), ..Self::blank(name, ty, shape) };
        let load = || {
            input.check_stated()?;
            let item = npy::plain_dtype(dtype)?;
            let found = reader.seek(SeekFrom::End(0))? / item.size().max(1);
            if found != product(axes) {
                let why = format!("it has {found} numbers, which do not fill {}", tuple(axes));
                return Err(Problem::Unsupported(why));
            }
            let data = Box::new(Section { reader, start: 0 });
            input.fit(Array { data, shape: axes.into(), item }, Rows::of(ty))
        };
        load().map_err(|problem| input.action.failed(problem))?;
        Ok(input)
    }

    fn load(
        &mut self,
        mut reader: impl Read + Seek + Send + 'static,
        file: &str,
    ) -> Result<(), Problem> {
        self.check_stated()?;
        let Location { format, key, .. } = Location::parse(file)?;
        let len = reader.seek(SeekFrom::End(0))?;
        reader.rewind()?;
        let rows = Rows::of(&self.ty);
        let array = match format {
            Format::Npy => npy::open(reader, len)?,
            Format::Safetensors => safetensors::open(reader, len, key, &self.name)?,
            Format::Png => png::open(reader, &rows)?,
            Format::Json => return self.apply("", 0, &self.ty.clone(), &json::text(reader)?),
            Format::Bin => {
                self.resize(self.raw_shape(len, &rows)?)?;
                self.base = Base::Raw(Box::new(Section { reader, start: 0 }));
                self.extent = 0..len;
                self.given.push(String::new());
                return Ok(());
            }
        };
        self.fit(array, rows)
    }

    fn fit(&mut self, array: Array, rows: Rows) -> Result<(), Problem> {
        let Fitted { table, shape, header } = array.fit(&rows)?;
        let end = product(&shape).saturating_mul(rows.stride).saturating_add(rows.offset());
        self.resize(shape)?;
        self.base = Base::Rows(Box::new(table));
        self.extent = rows.offset()..end;
        let only = rows.member.filter(|_| header.is_none());
        self.given.push(only.map(|member| format!(".{member}")).unwrap_or_default());
        self.patches.extend(header.map(|header| (0, header)));
        Ok(())
    }

    /// The shape of the rows in a raw file of `found` bytes.
    fn raw_shape(&self, found: u64, rows: &Rows) -> Result<Vec<u64>, Problem> {
        let Rows { stride, element, .. } = rows;
        let len = found.saturating_sub(rows.offset()) / stride;
        if self.ty.size(len) == found {
            return Ok(vec![len]);
        }
        let padding = match stride - element.packed().size() {
            0 => String::new(),
            bytes => format!(", {bytes} of them padding"),
        };
        let elements = format!("elements at a stride of {stride} bytes{padding}");
        let expected = match (rows.fixed.as_deref(), rows.offset()) {
            (Some([]), _) => format!("{stride}{padding}"),
            (Some(fixed), _) => format!("{}: {} {elements}", self.ty.size(0), product(fixed)),
            (None, 0) => format!("whole {elements}"),
            (None, header) => format!("{header} bytes of header and then whole {elements}"),
        };
        Err(Problem::RawLength { found, expected })
    }

    /// Applies `--set NAME.FIELD=JSON`. `field` is a path of members such as `a.b`, or empty for
    /// the whole binding. Setting a runtime-sized array gives it its length.
    pub fn set(&mut self, field: &str, json: &str) -> Result<(), DataError> {
        let wanted = if field.is_empty() { String::new() } else { format!(".{field}") };
        let action = Action(format!("set `{}{wanted}`", self.name));
        self.check_stated().map_err(|problem| action.failed(problem))?;
        let (mut path, mut offset, mut ty) = (String::new(), 0, &self.ty);
        for name in wanted.split('.').skip(1) {
            let members = if let Type::Struct { members, .. } = ty { &members[..] } else { &[] };
            let member = members.iter().find(|member| member.name == name).ok_or_else(|| {
                let parent = format!("{}{path}", self.name);
                let known = text::names(members.iter().map(|member| &member.name));
                action.failed(Problem::UnknownMember { parent, name: name.into(), known })
            })?;
            path = format!("{path}.{name}");
            (offset, ty) = (offset + u64::from(member.offset), &member.ty);
        }
        self.apply(&path, offset, &ty.clone(), json).map_err(|problem| action.failed(problem))
    }

    /// Counts `field` as given, because each item of the job brings its own.
    pub fn leave(&mut self, field: &str) {
        self.given.push(format!(".{field}"));
    }

    /// Sets the part at `path`, which has the type `ty` and starts at `offset`.
    fn apply(&mut self, path: &str, offset: u64, ty: &Type, json: &str) -> Result<(), Problem> {
        for part in json::parse(json, ty)? {
            if let Some(shape) = part.runtime_shape {
                self.resize(shape)?;
                // The file's rows are replaced, and only its header still counts.
                self.extent.end = self.extent.end.min(offset + part.offset);
            }
            self.patches.push((offset + part.offset, part.bytes));
            self.given.push(format!("{path}{}", part.path));
        }
        Ok(())
    }

    fn resize(&mut self, shape: Vec<u64>) -> Result<(), Problem> {
        let found = product(&shape);
        if let Some(stated) = self.stated.as_deref().map(product).filter(|&len| len != found) {
            return Err(Problem::Reshape { stated, found });
        }
        self.found = Some(shape);
        Ok(())
    }

    fn check_stated(&self) -> Result<(), Problem> {
        match (&self.stated, self.ty.runtime_array()) {
            (Some(_), None) => Err(Problem::ShapeOfFixed),
            _ => Ok(()),
        }
    }

    /// Checks that each of the top-level `members_read` has a value in all of its parts, and that
    /// a runtime-sized array has a length.
    pub fn require(&self, members_read: &[String]) -> Result<(), DataError> {
        let (form, name) = (Form::of(&self.ty), &self.name);
        let mut unset = Vec::new();
        for field in form.fields().iter().filter(|field| members_read.contains(&field.name)) {
            self.find_unset(format!(".{}", field.name), &field.form, &mut unset);
        }
        if !unset.is_empty() && !self.given.contains(&String::new()) {
            let members = text::names(unset.iter().map(|path| format!("{name}{path}")));
            let flags: Vec<_> =
                unset.iter().map(|path| format!("--set {name}{path}=VALUE")).collect();
            return Err(self.action.failed(Problem::Unset { members, fix: flags.join(" ") }));
        }
        if self.ty.runtime_array().is_some() && self.stated.is_none() && self.found.is_none() {
            return Err(self.action.failed(Problem::NoLength(name.clone())));
        }
        Ok(())
    }

    fn find_unset(&self, path: String, form: &Form, unset: &mut Vec<String>) {
        let inside = format!("{path}.");
        if self.given.contains(&path) {
            return;
        }
        if !self.given.iter().any(|given| given.starts_with(&inside)) {
            return unset.push(path);
        }
        for field in form.fields().iter().filter(|field| !is_optional(&field.name)) {
            self.find_unset(format!("{inside}{}", field.name), &field.form, unset);
        }
    }

    /// The shape of the runtime-sized array, counted in its elements, if the type has one.
    pub fn shape(&self) -> Option<Vec<u64>> {
        self.ty.runtime_array()?;
        Some(self.stated.as_ref().or(self.found.as_ref()).cloned().unwrap_or_else(|| vec![0]))
    }

    /// The number of packed bytes.
    pub fn size(&self) -> u64 {
        self.ty.size(self.shape().as_deref().map_or(0, product))
    }

    /// Any range of the packed bytes. Padding is zero. This is where a value that does not fit
    /// its scalar is found, unless it came from JSON.
    pub fn read(&mut self, range: Range<u64>) -> Result<Bytes, DataError> {
        let size = self.size();
        if range.end > size {
            return Err(self.action.failed(Problem::PastEnd { size, reached: range.end }));
        }
        let mut bytes = vec![0; range.end.saturating_sub(range.start) as usize];
        // The offset into `part` of its overlap with `range`, and where that goes in `bytes`.
        let overlap = |part: Range<u64>| {
            let (start, end) = (part.start.max(range.start), part.end.min(range.end));
            let within = |at| (at - range.start) as usize;
            (start < end).then(|| (start - part.start, within(start)..within(end)))
        };
        let read = match (&mut self.base, overlap(self.extent.clone())) {
            (Base::Zeroes, _) | (_, None) => Ok(()),
            (Base::Raw(file), Some((at, to))) => {
                file.read_at(at, &mut bytes[to]).map_err(Problem::Io)
            }
            (Base::Rows(table), Some((at, to))) => table.read_at(at, &mut bytes[to]),
        };
        read.map_err(|problem| self.action.failed(problem))?;
        for (start, patch) in &self.patches {
            if let Some((at, to)) = overlap(*start..start + patch.len() as u64) {
                bytes[to.clone()].copy_from_slice(&patch[at as usize..][..to.len()]);
            }
        }
        Ok(bytes.into())
    }
}
