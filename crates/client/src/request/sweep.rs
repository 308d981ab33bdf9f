//! Packs the values of an each job on kernels.

use std::rc::Rc;

use bytes::Bytes;
use pitchin_core::{
    id::BufferIndex,
    layout::Type,
    plan::{PlanError, Wiring},
    spec, text,
};

use super::{
    Each, Files, Named, Request, RequestError,
    buffers::Start,
    is_within,
    sources::{self, Source},
    values::{Found, Kind},
};
use crate::{
    Labels,
    data::{DataError, Input, Problem},
};

/// The part of a buffer that varies, and its values.
pub(super) struct Swept {
    pub(super) each: spec::Each,
    pub(super) buffer: BufferIndex,
    pub(super) values: Source,
    pub(super) labels: Labels,
    /// The labels as the job holds them.
    pub(super) uploaded: Bytes,
}

/// Makes one item's value.
struct Packer {
    ty: Type,
    /// What is set besides, if the whole buffer varies.
    start: Start,
    /// The members that a value must have.
    members: Vec<String>,
}

impl Packer {
    fn json(&self, json: &str) -> Result<Input, RequestError> {
        let mut input = Input::blank(&self.start.name, &self.ty, self.start.shape.as_deref());
        self.start.set(&mut input)?;
        input.set("", json)?;
        input.require(&self.members)?;
        Ok(input)
    }

    fn file(&self, files: &dyn Files, file: &str) -> Result<Input, RequestError> {
        let mut input =
            files.input(file, &self.start.name, &self.ty, self.start.shape.as_deref())?;
        self.start.set(&mut input)?;
        input.require(&self.members)?;
        Ok(input)
    }
}

impl Request {
    /// Checks every value, and gives the swept buffer's start their shape.
    pub(super) fn sweep(
        &self,
        Named { name: target, value: each, .. }: &Named<Each>,
        wiring: &Wiring<'_>,
        starts: &mut [Start],
        files: &Rc<dyn Files>,
    ) -> Result<Swept, RequestError> {
        let (name, field) = text::name_and_field(target);
        let buffer = wiring.first_called(name)?;
        let (wired, start) = (&wiring.buffers[buffer], &mut starts[buffer]);
        let member = wired.binding.ty.member(field);
        let (_, ty) = member.ok_or_else(|| PlanError::UnknownMember(target.clone()))?;
        let is_set = |value: &Named<String>| {
            value.name == field || !field.is_empty() && is_within(&value.name, field)
        };
        if start.values.iter().any(is_set) {
            return Err(RequestError::SweptAndGiven(target.clone(), "--set"));
        }
        if field.is_empty() && start.file.is_some() {
            return Err(RequestError::SweptAndGiven(target.clone(), "--in"));
        }
        let packer = match (field, ty) {
            ("", _) => {
                Packer { ty: ty.clone(), start: start.clone(), members: wired.members_read.clone() }
            }
            (_, ty) => {
                let all = if let Type::Struct { members, .. } = ty { &members[..] } else { &[] };
                let names = all.iter().map(|member| member.name.clone());
                let members = names.filter(|name| !name.starts_with('_')).collect();
                let shape = start.shape.clone().filter(|_| ty.runtime_array().is_some());
                let start = Start { name: target.clone(), shape, ..Start::default() };
                Packer { ty: ty.clone(), start, members }
            }
        };

        let mut found = Found::new(each, Kind::Either, &**files)?;
        let (mut packed, mut first) = (Vec::new(), None);
        let is_range = matches!(found.labels, Labels::Range { .. });
        if is_range && field.is_empty() && !start.values.is_empty() {
            return Err(RequestError::SweptAndGiven(target.clone(), "--set"));
        }
        for item in (0..found.labels.count()).take_while(|_| !is_range) {
            let input = match found.labels {
                Labels::Paths(_) => packer.file(&**files, &found.path(item)),
                _ => packer.json(&found.labels.get(item).value).and_then(|mut input| {
                    packed.extend(input.read(0..input.size())?);
                    Ok(input)
                }),
            };
            let input = input.map_err(|error| found.place(item).blame(error))?;
            let (shape, _) = first.get_or_insert((input.shape(), input.size()));
            if *shape != input.shape() {
                let shaped =
                    |item, shape: Option<_>| (found.labels.brief(item), shape.unwrap_or_default());
                return Err(RequestError::Shapes(
                    shaped(0, shape.take()),
                    shaped(item, input.shape()),
                ));
            }
        }
        let (shape, stride) = first.unwrap_or_default();
        start.shape = shape.or(start.shape.take());

        let packed = Bytes::from(packed);
        if let (Labels::Values(_, carried), Some(_)) = (&mut found.labels, &self.append) {
            *carried = packed.clone();
        }
        let (uploaded, labels) = found.into_labels();
        let values = match &labels {
            Labels::Paths(paths) => {
                let (paths, files) = (paths.clone(), files.clone());
                sources::stack(stride, move |item| {
                    let file = &paths[item as usize].value;
                    let input = packer.file(&*files, file).ok().filter(|it| it.size() == stride);
                    let changed = Problem::Unsupported("it changed while it was being sent".into());
                    input.ok_or_else(|| DataError::new(format!("read {file}"), changed))
                })
            }
            _ => sources::bytes(packed),
        };
        let first = if let Labels::Range { first, .. } = labels { Some(first) } else { None };
        let (count, label_bytes) = (labels.count(), uploaded.len() as u64);
        let each = spec::Each { target: target.clone(), count, first, label_bytes };
        Ok(Swept { each, buffer, values, labels, uploaded })
    }
}
