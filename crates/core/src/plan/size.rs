//! Settles the grid of each pass and the shape of each buffer, where nobody has stated them.

use std::collections::{BTreeMap, btree_map::Entry};

use super::{Buffer, Pass, PlanError, Role, Rows, View, Wired, Wiring, wiring::WiredPass};
use crate::{
    id::BufferIndex,
    limits,
    reflection::Binding,
    spec::Pipeline,
    text::{self, Size},
};

/// The storage buffers that every device allows. A kernel that uses them all has no binding to
/// spare for its status, which then stands at the front of a buffer that it writes.
const PORTABLE_STORAGE_BUFFERS: u64 = 8;

/// What is known of a buffer after the passes so far.
#[derive(Clone, Default)]
struct Known {
    shape: Option<Vec<u64>>,
    guessed: bool,
    input: bool,
    output: Option<String>,
    /// Whether it holds something: an input, an item's value, or what a pass has written.
    filled: bool,
    /// Whether it is a list or its counter, whose size says nothing about the grid.
    appended: bool,
}

/// The buffers, in the roles that they have in a job of one piece, and the passes, none cut.
pub(super) fn settle(
    pipeline: &Pipeline,
    wiring: &Wiring<'_>,
) -> Result<(Vec<Buffer>, Vec<Pass>), PlanError> {
    let mut known = stated(pipeline, wiring)?;
    let mut grids = BTreeMap::new();
    for pass in &wiring.passes {
        share_shapes(wiring, &mut known);
        // Every round has the grid of the first.
        if let Entry::Vacant(unknown) = grids.entry(pass.stated) {
            let grid = grid(pass, wiring, &known);
            let grid = grid.map_err(|error| wiring.in_pass(pass.stated, pass.name, error))?;
            unknown.insert(grid);
        }
        for (binding, index) in pass.used().filter(|(used, _)| used.usage.written.is_some()) {
            let (buffer, known) = (&wiring.buffers[index], &mut known[index]);
            known.filled = true;
            if known.shape.is_none() && buffer.binding.ty.runtime_array().is_some() {
                if binding.usage.folds.is_some() || known.appended {
                    return Err(PlanError::ShapeNeeded(buffer.name.clone()));
                }
                known.shape = Some(grids[&pass.stated].iter().rev().copied().collect());
                known.guessed = true;
            }
        }
    }
    share_shapes(wiring, &mut known);

    let buffers = wiring.buffers.iter().zip(known).map(|(wired, known)| sized(wired, known));
    let buffers = buffers.collect::<Result<Vec<_>, _>>()?;
    for &[one, other] in &wiring.twins {
        let [one, other] = [&buffers[one], &buffers[other]];
        if one.bytes != other.bytes {
            let describe = |buffer: &Buffer| format!("`{}` ({})", buffer.name, Size(buffer.bytes));
            return Err(PlanError::UnequalSwap(describe(one), describe(other)));
        }
    }
    let passes = wiring.passes.iter().map(|pass| {
        planned(pass, &grids[&pass.stated], &buffers)
            .map_err(|error| wiring.in_pass(pass.stated, pass.name, error))
    });
    let passes = passes.collect::<Result<_, _>>()?;
    Ok((buffers, passes))
}

/// What the submitter says, once it is clear that each buffer's contents come from somewhere.
fn stated(pipeline: &Pipeline, wiring: &Wiring<'_>) -> Result<Vec<Known>, PlanError> {
    let mut known = vec![Known::default(); wiring.buffers.len()];
    for (name, stated) in &pipeline.buffers {
        let first = &mut known[wiring.first_called(name)?];
        (first.shape, first.input, first.filled) =
            (stated.shape.clone(), stated.input, stated.input);
        known[wiring.last_called(name)?].output = stated.output.then(|| name.clone());
    }
    let index = |target| wiring.first_called(text::name_and_field(target).0);
    if let Some(each) = &pipeline.each {
        known[index(&each.target)?].filled = true;
    }
    for target in pipeline.append.iter().flat_map(|append| [&append.list, &append.counter]) {
        known[index(target)?].appended = true;
    }
    for (buffer, known) in wiring.buffers.iter().zip(&known) {
        match &known.output {
            _ if buffer.written || known.filled => {}
            _ if buffer.binding.usage.used => {
                return Err(PlanError::MissingInput(buffer.name.clone()));
            }
            Some(name) => return Err(PlanError::NeverWritten(name.clone())),
            None => {}
        }
    }
    Ok(known)
}

/// A buffer with no shape has that of the one that it is swapped with.
fn share_shapes(wiring: &Wiring<'_>, known: &mut [Known]) {
    for [from, to] in wiring.twins.iter().flat_map(|&[one, other]| [[one, other], [other, one]]) {
        if known[to].shape.is_none() && wiring.buffers[to].binding.ty.runtime_array().is_some() {
            (known[to].shape, known[to].guessed) = (known[from].shape.clone(), known[from].guessed);
        }
    }
}

fn elements(shape: &[u64]) -> u64 {
    shape.iter().fold(1, |product, &len| product.saturating_mul(len))
}

/// The stated grid, or one invocation for each element of the inputs.
fn grid(pass: &WiredPass<'_>, wiring: &Wiring<'_>, known: &[Known]) -> Result<Vec<u64>, PlanError> {
    if let Some(axes) = &pass.spec.grid {
        return match axes.iter().find(|&&len| len > limits::AXIS_INVOCATIONS) {
            _ if !(1..=3).contains(&axes.len()) => Err(PlanError::GridAxes(axes.len())),
            Some(&len) => Err(PlanError::AxisTooLong(len)),
            None => Ok(axes.clone()),
        };
    }
    if !pass.kernel.one_dimensional {
        return Err(PlanError::GridNeeded("the kernel uses more than one axis".into()));
    }
    let mut lengths = pass.used().filter_map(|(binding, index): (_, BufferIndex)| {
        let (buffer, known) = (&wiring.buffers[index], &known[index]);
        let shape = known.shape.as_ref().filter(|_| known.filled && !known.appended)?;
        binding.ty.runtime_array()?;
        Some((&buffer.name, Rows::of(&binding.ty, buffer.binding.ty.size(elements(shape))).len))
    });
    let (first, len) = lengths
        .next()
        .ok_or_else(|| PlanError::GridNeeded("it has no runtime-sized input to go by".into()))?;
    match lengths.find(|&(_, other)| other != len) {
        Some((second, other)) => Err(PlanError::GridNeeded(format!(
            "its inputs differ in length (`{first}` has {len} elements and `{second}` has {other})"
        ))),
        None => Ok(vec![len]),
    }
}

fn sized(wired: &Wired<'_>, known: Known) -> Result<Buffer, PlanError> {
    let (name, Binding { ty, usage, .. }) = (wired.name.clone(), wired.binding);
    let shape = match (known.shape, ty.runtime_array()) {
        (Some(_), None) => return Err(PlanError::ShapeOfFixed { name, ty: ty.to_string() }),
        (Some(shape), _) if shape.len() > limits::SHAPE_AXES => {
            return Err(PlanError::ShapeAxes(name));
        }
        (Some(shape), _) => shape,
        (None, Some(_)) => vec![0],
        (None, None) => Vec::new(),
    };
    let bytes = match elements(&shape) {
        len if len > limits::BUFFER_ELEMENTS => return Err(PlanError::BufferTooLong(name)),
        len if ty.size(len) > limits::BUFFER_BYTES => return Err(PlanError::BufferTooLarge(name)),
        len => ty.size(len),
    };
    let role = match (wired.written, usage.used) {
        (true, _) => Role::Whole,
        (false, true) => Role::Shared,
        (false, false) => Role::Unused,
    };
    let Known { guessed, input, output, .. } = known;
    let (ty, rows) = (ty.clone(), Rows::of(ty, bytes));
    Ok(Buffer { name, ty, bytes, rows, shape, guessed, input, output, role })
}

fn planned(pass: &WiredPass<'_>, grid: &[u64], buffers: &[Buffer]) -> Result<Pass, PlanError> {
    let view = |(Binding { name, uniform, ty, usage, .. }, &index): (&Binding, &BufferIndex)| {
        let buffer: &Buffer = &buffers[index];
        let rows = Rows::of(ty, buffer.bytes);
        let (bytes, written) = (ty.size(rows.len), usage.written.is_some());
        match usage.used {
            true if bytes > buffer.bytes => Err(PlanError::BufferTooSmall {
                binding: name.clone(),
                needed: bytes,
                buffer: buffer.name.clone(),
                bytes: buffer.bytes,
            }),
            true if rows.len > limits::BUFFER_ELEMENTS => {
                Err(PlanError::BufferTooLong(name.clone()))
            }
            used => {
                Ok(used.then_some(View { buffer: index, bytes, rows, uniform: *uniform, written }))
            }
        }
    };
    let mut planned = Pass {
        kernel: pass.spec.kernel,
        grid: [0, 1, 2].map(|axis| grid.get(axis).copied().unwrap_or(1)),
        workgroup_size: pass.kernel.workgroup_size,
        axis: None,
        views: pass
            .kernel
            .bindings
            .iter()
            .zip(&pass.buffers)
            .map(view)
            .collect::<Result<_, _>>()?,
        status_host: None,
    };
    if pass.kernel.needs().limits.storage_buffers >= PORTABLE_STORAGE_BUFFERS {
        let written = planned.bound().filter(|(_, view)| view.written);
        let host = written.min_by_key(|(_, view)| buffers[view.buffer].bytes);
        planned.status_host = host.map(|(binding, _)| binding);
    }
    Ok(planned)
}
