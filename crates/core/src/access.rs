//! What the holder of a link may do.

use std::{
    collections::BTreeMap, fmt, num::ParseIntError, ops::Range, str::FromStr, time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{
    JobSpec, Plan,
    blob::{Blob, BlobHash, Slice},
    command::{Command, Feed},
    id::BufferIndex,
    plan::{Return, Role},
    spec::{Pipeline, Work},
    text::{self, Size},
};

/// Names an invite. It is no secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct InviteId(pub u32);

/// What a link lets its holder do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Grant {
    /// Lend devices.
    Volunteer,
    /// Run jobs, and see those that the same link ran.
    Submitter,
    /// Run one job, and see only those whose ids the holder knows. The link can be public.
    Visitor(Box<Narrowing>),
    /// Everything.
    Admin,
}

/// One invite, as its broker's admin sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invite {
    /// Its name.
    pub id: InviteId,
    /// Who or what it is for, in the admin's words.
    pub label: String,
    /// Its [grant's name](Grant::name).
    pub grant: String,
    /// A narrowed link's terms, in words.
    pub terms: Option<String>,
    /// The time until it expires, if it ever does.
    pub left: Option<Duration>,
    /// The most that its jobs may keep on the broker, if it is a submitter's.
    pub quota: Option<u64>,
    /// What they count for now.
    pub stored: u64,
    /// The link.
    pub link: String,
}

/// What an admin asks about invites.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum InviteRequest {
    /// Makes one. The answer lists just that.
    Create {
        /// Who or what it is for.
        label: String,
        /// What it grants.
        grant: Grant,
        /// How long it lasts, unless for ever.
        lifetime: Option<Duration>,
        /// The bytes that a submitter's jobs may keep on the broker, unless [the usual](Grant::quota).
        quota: Option<u64>,
    },
    /// Lists those that are in force.
    List,
    /// Ends one, and the connections that it let in. The answer lists just that.
    Revoke(InviteId),
    /// Makes a join code for a volunteers' invite, or for the broker's own invite link.
    Code(Option<InviteId>),
}

/// The one job that a public link runs, and how far a visitor's may differ from it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Narrowing {
    /// The job.
    pub spec: JobSpec,
    /// What a visitor may choose: inputs, their members, overrides, `grid`, `each` and `seed`.
    pub free: Vec<String>,
    /// The most bytes of input and output that a job may have.
    pub bytes: u64,
    /// The most jobs that may be submitted in a minute, and that may be running.
    pub per_minute: u32,
    /// The origins of the pages that may use the link. If there are none, any may.
    pub origins: Vec<String>,
    /// The most invocations, or runs of a program, that a job may have.
    work: f64,
    /// The inputs that are not wholly free.
    fixed: BTreeMap<BufferIndex, Fixed>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Fixed {
    /// The bytes of its free members.
    free: Vec<Range<u64>>,
    /// Its blobs, with zeroes for those bytes.
    blobs: Vec<BlobHash>,
}

/// Why a link cannot be narrowed so, or a job is not one that it runs.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say what the variants and fields are")]
pub enum Breach {
    #[error(
        "`{0}` cannot be left free: it is not an input, a member of one that has a fixed size, \
         an override that is set, `grid`, `each` or a program's `seed`"
    )]
    NotFreeable(String),
    #[error("this link runs one fixed job, and this one differs in {0}")]
    Differs(String),
    #[error("this link runs jobs of up to {}, and this one has {}", Size(*most), Size(*found))]
    TooLarge { most: u64, found: u64 },
    #[error("this link runs jobs of up to {most} invocations, and this one has {found}")]
    TooLong { most: u64, found: u64 },
}

impl Grant {
    /// What people call it. A visitor is a submitter.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Volunteer => "volunteer",
            Self::Submitter | Self::Visitor(_) => "submitter",
            Self::Admin => "admin",
        }
    }

    /// The bytes that a link's jobs may keep on the broker, given those that its maker `stated`.
    /// Only a submitter's link has a quota.
    pub fn quota(&self, stated: Option<u64>) -> Option<u64> {
        const GIB: u64 = 1 << 30;
        match self {
            Self::Submitter => stated.or(Some(10 * GIB)),
            Self::Visitor(terms) => stated.or(Some(terms.bytes.saturating_mul(4).max(GIB))),
            Self::Volunteer | Self::Admin => None,
        }
    }
}

/// The bytes of a job's inputs and outputs, and its invocations or runs.
fn measure(plan: &Plan) -> (u64, f64) {
    let outputs = plan.returned().map(|(_, buffer)| match buffer.returns(&(0..plan.items)) {
        Return::Rows(rows) => rows.end - rows.start,
        _ if matches!(buffer.role, Role::Outcomes | Role::Failures) => 0,
        _ => buffer.bytes,
    });
    let each = if plan.command.is_some() { 1.0 } else { plan.item_invocations() };
    (outputs.fold(plan.upload_bytes(), u64::saturating_add), each * plan.items as f64)
}

impl Narrowing {
    /// Narrows a link to the job `spec`, which has this `plan`. A visitor's may have as many bytes,
    /// or else `bytes`, with work in proportion. [`Self::fix`] must then be given the inputs.
    pub fn new(
        spec: JobSpec,
        plan: &Plan,
        free: Vec<String>,
        bytes: Option<u64>,
    ) -> Result<Self, Breach> {
        let (own_bytes, work) = measure(plan);
        let bytes = bytes.unwrap_or(own_bytes);
        let inputs =
            plan.buffers.iter().enumerate().filter(|(_, it)| it.input && it.role != Role::Labels);
        let mut fixed: BTreeMap<_, _> =
            inputs.map(|(index, _)| (index, Fixed::default())).collect();
        let is_added = |index: usize| {
            plan.command.is_some()
                || matches!(plan.buffers[index].role, Role::Values | Role::Labels)
        };
        for target in &free {
            let (name, field) = text::name_and_field(target);
            let buffer = plan
                .buffers
                .iter()
                .position(|buffer| buffer.name == name)
                .filter(|&at| !is_added(at));
            let member =
                buffer.and_then(|index| Some((index, plan.buffers[index].ty.member(field)?)));
            match member {
                Some((index, _)) if field.is_empty() => drop(fixed.remove(&index)),
                Some((index, (offset, ty))) if ty.runtime_array().is_none() => {
                    let bytes = offset.into()..u64::from(offset) + ty.size(0);
                    fixed.entry(index).and_modify(|fixed| fixed.free.push(bytes));
                }
                None if target == "each" && plan.is_each() => fixed.retain(|&index, _| {
                    !matches!(plan.buffers[index].role, Role::Values | Role::Records(_))
                }),
                None if target == if plan.command.is_some() { "seed" } else { "grid" } => {}
                None if spec
                    .kernels()
                    .iter()
                    .any(|kernel| kernel.overrides.contains_key(target)) => {}
                _ => return Err(Breach::NotFreeable(target.clone())),
            }
        }
        let work = work * (bytes as f64 / own_bytes.max(1) as f64).max(1.0);
        let (per_minute, origins) = (Self::PER_MINUTE, Vec::new());
        Ok(Self { spec, free, bytes, per_minute, origins, work, fixed })
    }

    /// The rate of a link that states none.
    pub const PER_MINUTE: u32 = 60;

    /// Takes the next blob of the job's [inputs](Plan::uploads).
    pub fn fix(&mut self, slice: &Slice, blob: &Blob) {
        if let Some(fixed) = self.fixed.get_mut(&slice.buffer) {
            fixed.blobs.push(fixed.masked(slice, blob));
        }
    }

    /// Checks what can be known of a visitor's job before any compiler sees it, and gives it the
    /// link's own names and policy.
    pub fn conform(&self, spec: &mut JobSpec) -> Result<(), Breach> {
        let own = &self.spec;
        (spec.name, spec.task_size, spec.timeout) = (own.name.clone(), own.task_size, own.timeout);
        same(spec.keep_going, own.keep_going, "`keepGoing`")?;
        match (&mut spec.work, &own.work) {
            (Work::Kernels(theirs), Work::Kernels(own)) => self.conform_kernels(theirs, own),
            (Work::Command(theirs), Work::Command(own)) => self.conform_command(theirs, own),
            _ => Err(Breach::Differs("its kind".into())),
        }
    }

    fn is_free(&self, name: &str) -> bool {
        self.free.iter().any(|free| free == name)
    }

    fn conform_kernels(&self, theirs: &mut Pipeline, own: &Pipeline) -> Result<(), Breach> {
        same(theirs.kernels.len(), own.kernels.len(), "its kernels")?;
        for (kernel, own) in theirs.kernels.iter_mut().zip(&own.kernels) {
            // An editor or a bundler may have changed the ends of its lines.
            if !kernel.source.split_whitespace().eq(own.source.split_whitespace()) {
                return Err(Breach::Differs("its kernel's source".into()));
            }
            (kernel.name, kernel.source) = (own.name.clone(), own.source.clone());
            same(&kernel.entry, &own.entry, "its entry point")?;
            for name in
                kernel.overrides.keys().chain(own.overrides.keys()).filter(|it| !self.is_free(it))
            {
                same(
                    kernel.overrides.get(name),
                    own.overrides.get(name),
                    format_args!("`{name}`"),
                )?;
            }
        }
        let groups = |pipeline: &Pipeline| {
            let mut groups = pipeline.groups.clone();
            let passes = groups.iter_mut().flat_map(|group| &mut group.passes);
            passes.filter(|_| self.is_free("grid")).for_each(|pass| pass.grid = None);
            groups
        };
        same(groups(theirs), groups(own), "its grid or its passes")?;
        same((theirs.items, &theirs.append), (own.items, &own.append), "`items` or `append`")?;
        let each = |pipeline: &Pipeline| {
            let each = pipeline.each.as_ref()?;
            Some((each.target.clone(), (!self.is_free("each")).then_some((each.first, each.count))))
        };
        same(each(theirs), each(own), "`each`")?;
        for name in theirs.buffers.keys().chain(own.buffers.keys()) {
            let stated = |pipeline: &Pipeline| {
                let stated = pipeline.buffers.get(name).cloned().unwrap_or_default();
                let len = stated.shape.map(|shape| shape.into_iter().fold(1, u64::saturating_mul));
                (stated.role, (!self.is_free(name)).then_some((stated.input, len)))
            };
            same(stated(theirs), stated(own), format_args!("`{name}`"))?;
        }
        Ok(())
    }

    fn conform_command(&self, theirs: &mut Command, own: &Command) -> Result<(), Breach> {
        same(theirs.arguments.get(1..), own.arguments.get(1..), "its arguments")?;
        (theirs.arguments, theirs.memory_bytes) =
            (own.arguments.clone(), theirs.memory_bytes.min(own.memory_bytes));
        same(theirs.module_bytes, own.module_bytes, "its program")?;
        same(theirs.files_bytes, own.files_bytes, "its files")?;
        same(self.is_free("seed") || theirs.seed == own.seed, true, "`seed`")?;
        let is_alike = match (&theirs.feed, &own.feed) {
            (theirs, own) if !self.is_free("each") => theirs == own,
            (Feed::Numbers { .. }, Feed::Numbers { .. }) => true,
            (Feed::Records(theirs, _), Feed::Records(own, _)) => theirs == own,
            _ => false,
        };
        same(is_alike, true, "`each`")
    }

    /// Checks the size of a job that [conforms](Self::conform).
    pub fn check_size(&self, plan: &Plan) -> Result<(), Breach> {
        match measure(plan) {
            (found, _) if found > self.bytes => Err(Breach::TooLarge { most: self.bytes, found }),
            (_, found) if found > self.work => {
                Err(Breach::TooLong { most: self.work as u64, found: found as u64 })
            }
            _ => Ok(()),
        }
    }

    /// Checks one blob of its inputs.
    pub fn check_blob(&self, plan: &Plan, slice: &Slice, blob: &Blob) -> Result<(), Breach> {
        let Some(fixed) = self.fixed.get(&slice.buffer) else { return Ok(()) };
        let expected = fixed.blobs.get((slice.bytes.start / crate::limits::BLOB_BYTES) as usize);
        same(
            expected,
            Some(&fixed.masked(slice, blob)),
            format_args!("`{}`", plan.buffers[slice.buffer].name),
        )
    }
}

fn same<T: PartialEq>(theirs: T, own: T, what: impl fmt::Display) -> Result<(), Breach> {
    if theirs == own { Ok(()) } else { Err(Breach::Differs(what.to_string())) }
}

impl Fixed {
    fn masked(&self, Slice { bytes: held, .. }: &Slice, blob: &Blob) -> BlobHash {
        let within = |at: u64| (at.clamp(held.start, held.end) - held.start) as usize;
        let free = self.free.iter().map(|free| within(free.start)..within(free.end));
        let mut free = free.filter(|free| !free.is_empty()).peekable();
        if free.peek().is_none() {
            return blob.hash();
        }
        let mut bytes = blob.bytes().to_vec();
        free.for_each(|free| bytes[free].fill(0));
        Blob::new(bytes.into()).hash()
    }
}

impl fmt::Display for Narrowing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { spec, free, bytes, per_minute, origins, .. } = self;
        let origins = if origins.is_empty() { "anywhere".into() } else { origins.join(", ") };
        let (name, free, bytes) = (&spec.name, text::names(free), Size(*bytes));
        write!(f, "only {name}; free: {free}; up to {bytes}; {per_minute} a minute; from {origins}")
    }
}

impl fmt::Display for InviteId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}", self.0)
    }
}

impl FromStr for InviteId {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u32::from_str_radix(text, 16).map(Self)
    }
}
