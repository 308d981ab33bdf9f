//! What a rewritten kernel expects of its host: its bindings, the parameters of each dispatch, and
//! the status that it leaves behind.

use pitchin_core::{
    Plan,
    id::BindingIndex,
    limits,
    plan::{ALIGNMENT, Items},
    reflection::{Line, Overrun},
};

/// The name of a rewritten kernel's entry point.
pub const ENTRY: &str = "pitchin_task";

/// The most workgroups along one axis of one dispatch. Every device allows this many.
const DISPATCH_WORKGROUPS: u64 = 65_535;

/// The most fuel that an invocation can be given. One unit is worth about 16 operations.
pub const MOST_FUEL: u32 = 1 << 31;

/// One binding of a rewritten kernel. All are in group 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    /// What is bound to it.
    pub content: Content,
    /// How it is declared.
    pub access: Access,
}

/// What is bound to a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// The task's part of the buffer behind one of the author's bindings. That of the
    /// [status host](pitchin_core::plan::Pass::status_host) has the status in front.
    Buffer(BindingIndex),
    /// The dispatch's [parameters](Dispatch::parameters).
    Parameters,
    /// The task's [`Status`], which starts as zeroes but for its [marks](Status::preset).
    Status,
}

/// How a slot is declared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// `var<uniform>`
    Uniform,
    /// `var<storage, read>`
    Read,
    /// `var<storage, read_write>`
    ReadWrite,
}

impl Content {
    /// The slot's `@binding`.
    pub fn binding(self) -> u32 {
        match self {
            Self::Buffer(index) => index as u32,
            Self::Parameters => limits::BINDINGS as u32,
            Self::Status => limits::BINDINGS as u32 + 1,
        }
    }
}

/// One `vec4<u32>` of a dispatch's parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Parameter {
    /// The id, in the whole job, of the dispatch's first workgroup; and then its pass's tag.
    Origin,
    /// The whole job's `num_workgroups`; and then each invocation's fuel.
    Workgroups,
    /// The id of the grid's last invocation. Unlike the grid's size, it always fits.
    LastInvocation,
    /// A binding's [`Extent`]s.
    Buffer(BindingIndex),
}

/// The components of a buffer's parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Extent {
    /// The task's first row.
    First,
    /// The number of rows that the task holds.
    Held,
    /// The number of rows in the whole job.
    Total,
}

impl Parameter {
    /// The component of [`Self::Origin`] that holds the bits which say a fault's pass.
    pub(crate) const TAG: u32 = 3;
    /// The component of [`Self::Workgroups`] that holds the fuel.
    pub(crate) const FUEL: u32 = 3;

    pub(crate) fn position(self) -> u32 {
        match self {
            Self::Origin => 0,
            Self::Workgroups => 1,
            Self::LastInvocation => 2,
            Self::Buffer(index) => 3 + index as u32,
        }
    }
}

/// One dispatch of a task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dispatch {
    /// The workgroups to launch on each axis.
    pub workgroups: [u32; 3],
    /// The contents of [`Content::Parameters`].
    pub parameters: Vec<u8>,
}

impl Dispatch {
    /// How many workgroups it has.
    pub fn size(&self) -> u64 {
        self.workgroups.map(u64::from).iter().product()
    }

    /// A dispatch of the workgroups from the `first` on, counted along x and then y and z. It has
    /// as many as lie in one box, up to `most`, and gives each invocation this much `fuel`.
    pub fn slice(&self, first: u64, most: u64, fuel: u32) -> Self {
        let [x, y, z] = self.workgroups.map(u64::from);
        let corner = [first % x, first / x % y, first / (x * y)];
        let workgroups = match corner {
            [0, 0, plane] if most >= x * y => [x, y, (most / (x * y)).min(z - plane)],
            [0, row, _] if most >= x => [x, (most / x).min(y - row), 1],
            [column, ..] => [most.min(x - column), 1, 1],
        };
        let mut parameters = self.parameters.clone();
        let (words, _) = parameters.as_chunks_mut();
        for (word, offset) in words.iter_mut().zip(corner) {
            *word = (u32::from_le_bytes(*word) + offset as u32).to_le_bytes();
        }
        words[(4 * Parameter::Workgroups.position() + Parameter::FUEL) as usize] =
            fuel.to_le_bytes();
        Self { workgroups: workgroups.map(|count| count as u32), parameters }
    }
}

/// The dispatches that make up one pass of the task for `items`. There are several if it is too
/// wide for one. They have no fuel, which only their [slices](Dispatch::slice) get.
pub fn dispatches<'a>(
    plan: &'a Plan,
    position: usize,
    items: &'a Items,
) -> impl Iterator<Item = Dispatch> + 'a {
    let pass = &plan.passes[position];
    let ranges = pass.workgroups_of(items, plan.items);
    let starts = ranges.clone().map(|range| range.step_by(DISPATCH_WORKGROUPS as usize));
    let [xs, ys, zs] = starts;
    let planes = zs.flat_map(move |z| ys.clone().map(move |y| (y, z)));
    planes.flat_map(move |(y, z)| xs.clone().map(move |x| [x, y, z])).map(
        move |origin @ [x, y, z]| {
            let tag = (!(position as u32) & Status::PASS_MASK) << Status::PASS_SHIFT;
            let extents = pass.views.iter().map(|view| {
                view.map_or([0; 3], |view| {
                    let rows = view.rows_of(&plan.buffers[view.buffer], items);
                    [rows.start, rows.end - rows.start, view.rows.len]
                })
            });
            let whole_job = [pass.workgroups(), pass.grid.map(|len| len.saturating_sub(1))];
            let rest = whole_job.into_iter().chain(extents).flat_map(|[x, y, z]| [x, y, z, 0]);
            let words = [x, y, z, tag.into()].into_iter().chain(rest);
            let bytes =
                words.flat_map(|word| u32::try_from(word).unwrap_or(u32::MAX).to_le_bytes());
            let count =
                |axis: usize| (ranges[axis].end - origin[axis]).min(DISPATCH_WORKGROUPS) as u32;
            Dispatch { workgroups: [0, 1, 2].map(count), parameters: bytes.collect() }
        },
    )
}

/// What a task's dispatches leave behind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// The gravest fault, which [its pass's](Self::pass) kernel [explains](crate::Rewritten::fault),
    /// or zero. From the top, its bits are its kind, its pass counted downwards, and which it is.
    pub fault: u32,
    /// How many dispatches reached their last workgroup. A device can report success for work
    /// that it never did, so the host compares this with the number that it submitted.
    pub marks: u32,
    /// Zero, unless a loop was ended from outside, which voids the task. From the top, its bits say
    /// how surely this is the loop to blame, its pass counted downwards, and its line.
    overrun: u32,
}

impl Status {
    /// The bytes that a status takes, so that whatever follows it stays aligned.
    pub const BYTES: u64 = ALIGNMENT;
    pub(crate) const FAULT_WORD: u32 = 0;
    pub(crate) const MARKS_WORD: u32 = 1;
    pub(crate) const OVERRUN_WORD: u32 = 2;
    pub(crate) const KIND_SHIFT: u32 = 29;
    pub(crate) const LIKELY: u32 = 1 << Self::KIND_SHIFT;
    pub(crate) const CERTAIN: u32 = 2 << Self::KIND_SHIFT;
    pub(crate) const PASS_SHIFT: u32 = Self::KIND_SHIFT - limits::PASSES.ilog2();
    const PASS_MASK: u32 = limits::PASSES as u32 - 1;
    pub(crate) const LINE_MASK: u32 = (1 << Self::PASS_SHIFT) - 1;

    /// A line as an overrun holds it. One that does not fit is unknown.
    pub(crate) fn line_bits(line: Line) -> u32 {
        if line <= Self::LINE_MASK { line } else { 0 }
    }

    fn pass_of(word: u32) -> Option<usize> {
        (word != 0).then_some((!word >> Self::PASS_SHIFT & Self::PASS_MASK) as usize)
    }

    /// The position of the pass that met the fault, if there is one.
    pub fn pass(self) -> Option<usize> {
        Self::pass_of(self.fault)
    }

    /// The loop that was ended from outside, if one was.
    pub fn overrun(self) -> Option<Overrun> {
        Some(Overrun { pass: Self::pass_of(self.overrun)?, line: self.overrun & Self::LINE_MASK })
    }

    /// The status of the dispatches of both.
    pub fn and(self, other: Self) -> Self {
        Self {
            fault: self.fault.max(other.fault),
            marks: self.marks.wrapping_add(other.marks),
            overrun: self.overrun.max(other.overrun),
        }
    }

    /// Makes the status at the front of `bytes` count its marks from this number.
    pub fn preset(bytes: &mut [u8], marks: u32) {
        bytes.as_chunks_mut().0[Self::MARKS_WORD as usize] = marks.to_le_bytes();
    }

    /// Reads the status at the front of `bytes`.
    pub fn read(bytes: &[u8]) -> Self {
        let word = |at: u32| u32::from_le_bytes(bytes.as_chunks().0[at as usize]);
        let [fault, marks, overrun] =
            [Self::FAULT_WORD, Self::MARKS_WORD, Self::OVERRUN_WORD].map(word);
        Self { fault, marks, overrun }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_of_any_size_cover_each_workgroup_once_and_in_order() {
        let origin = [5u32, 6, 7, 0, 0, 0, 0, 0];
        let parameters = origin.iter().flat_map(|word| word.to_le_bytes()).collect();
        let whole = Dispatch { workgroups: [4, 3, 5], parameters };
        let ids = |Dispatch { workgroups: [x, y, z], parameters }: &Dispatch| {
            let [left, top, front] = [0, 4, 8].map(|at| u32::from(parameters[at]));
            let ids =
                (0..x * y * z).map(|at| [left + at % x, top + at / x % y, front + at / (x * y)]);
            ids.collect::<Vec<_>>()
        };
        for most in 1..=61 {
            let mut covered = Vec::new();
            while covered.len() < 60 {
                let slice = whole.slice(covered.len() as u64, most, 99);
                assert!((1..=most).contains(&slice.size()) && slice.parameters[28] == 99);
                covered.extend(ids(&slice));
            }
            assert_eq!(covered, ids(&whole), "{most}");
        }
    }
}
