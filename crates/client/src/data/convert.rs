//! Moves rows from one form to another. The forms are compared once, which leaves a few strided
//! loops to run over each batch.

use pitchin_core::layout::Scalar;

use super::{
    form::Form,
    number::{self, Number},
};

pub(super) struct Conversion {
    leaves: Vec<Leaf>,
    /// The bytes of a row, before and after.
    pub(super) strides: Pair,
}

/// A count of bytes on each side.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Pair {
    pub(super) from: usize,
    pub(super) to: usize,
}

/// One number of a row, and its repeats in the arrays around it.
struct Leaf {
    source: Number,
    target: Scalar,
    offsets: Pair,
    axes: Vec<Axis>,
}

#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    strides: Pair,
}

/// A value that its target cannot hold.
#[derive(Debug)]
pub(super) struct Misfit {
    /// Where it lies in the source.
    pub(super) offset: usize,
    pub(super) value: String,
    pub(super) target: Scalar,
}

impl Pair {
    fn new(from: u64, to: u64) -> Self {
        Self { from: from as usize, to: to as usize }
    }

    fn advanced(self, by: Self, times: usize) -> Self {
        Self { from: self.from + by.from * times, to: self.to + by.to * times }
    }
}

impl Conversion {
    /// Each side is a row's form and its stride. The forms must have the same arrays; fields are
    /// paired by name.
    pub(super) fn new(from: (&Form, u64), to: (&Form, u64)) -> Self {
        let mut this = Self { leaves: Vec::new(), strides: Pair::new(from.1, to.1) };
        this.pair(from.0, to.0, Pair::default(), &[]);
        this
    }

    /// The conversion that drops the padding from the device's rows.
    pub(super) fn unpadding(element: &Form, stride: u64) -> Self {
        let packed = element.packed();
        Self::new((element, stride), (&packed, packed.size()))
    }

    fn pair(&mut self, from: &Form, to: &Form, offsets: Pair, axes: &[Axis]) {
        let leaf = |source, target| Leaf { source, target, offsets, axes: axes.to_vec() };
        match (from, to) {
            (&Form::Scalar(from), &Form::Scalar(to)) => self.leaves.push(leaf(from.into(), to)),
            (&Form::Number(from), &Form::Scalar(to)) => self.leaves.push(leaf(from, to)),
            (
                Form::Array { element: from, stride: a, len },
                Form::Array { element, stride, .. },
            ) => {
                let axis = Axis { len: *len as usize, strides: Pair::new(*a, *stride) };
                self.pair(from, element, offsets, &[axes, &[axis]].concat());
            }
            _ => {
                for (from, to) in to.fields().iter().filter_map(|f| Some((from.field(&f.name)?, f)))
                {
                    let offsets = offsets.advanced(Pair::new(from.offset, to.offset), 1);
                    self.pair(&from.form, &to.form, offsets, axes);
                }
            }
        }
    }

    /// Whether every byte stays as it is, and where it is.
    pub(super) fn is_verbatim(&self) -> bool {
        let same = |pair: Pair| pair.from == pair.to;
        let unmoved = self.leaves.iter().filter(|leaf| {
            leaf.is_copy() && same(leaf.offsets) && leaf.axes.iter().all(|axis| same(axis.strides))
        });
        let bytes = unmoved.map(|leaf| {
            leaf.axes.iter().fold(leaf.target.size() as usize, |bytes, axis| bytes * axis.len)
        });
        same(self.strides) && bytes.sum::<usize>() == self.strides.to
    }

    /// Converts `rows` rows. The padding in `to` is left as it is.
    pub(super) fn run(&self, rows: usize, from: &[u8], to: &mut [u8]) -> Result<(), Misfit> {
        self.leaves.iter().try_for_each(|leaf| {
            // The innermost loop should be long: axes that continue each other become one, and
            // the longest goes last.
            let mut axes = vec![Axis { len: rows, strides: self.strides }];
            for &inner in &leaf.axes {
                let span = Pair::default().advanced(inner.strides, inner.len);
                let outer = axes.pop_if(|outer| outer.strides == span);
                axes.push(Axis { len: inner.len * outer.map_or(1, |outer| outer.len), ..inner });
            }
            axes.sort_by_key(|axis| axis.len);
            leaf.run(&axes, leaf.offsets, from, to)
        })
    }
}

impl Leaf {
    fn is_copy(&self) -> bool {
        self.source == self.target.into()
    }

    fn run(&self, axes: &[Axis], at: Pair, from: &[u8], to: &mut [u8]) -> Result<(), Misfit> {
        let Axis { len, strides } = axes[0];
        if axes.len() > 1 {
            return (0..len)
                .try_for_each(|i| self.run(&axes[1..], at.advanced(strides, i), from, to));
        }
        match self.target.size() {
            _ if !self.is_copy() => return self.convert(axes[0], at, from, to),
            2 => copy::<2>(axes[0], at, from, to),
            4 => copy::<4>(axes[0], at, from, to),
            _ => copy::<8>(axes[0], at, from, to),
        }
        Ok(())
    }

    fn convert(&self, axis: Axis, at: Pair, from: &[u8], to: &mut [u8]) -> Result<(), Misfit> {
        const STEP: usize = 128;
        let Axis { len, strides } = axis;
        let mut values = [0.0; STEP];
        for first in (0..len).step_by(STEP) {
            let (at, values) = (at.advanced(strides, first), &mut values[..STEP.min(len - first)]);
            self.source.load(&from[at.from..], strides.from, values);
            number::store(self.target, values, &mut to[at.to..], strides.to).map_err(|index| {
                let offset = at.advanced(strides, index).from;
                Misfit { offset, value: self.source.show(&from[offset..]), target: self.target }
            })?;
        }
        Ok(())
    }
}

fn copy<const BYTES: usize>(axis: Axis, start: Pair, from: &[u8], to: &mut [u8]) {
    for at in (0..axis.len).map(|index| start.advanced(axis.strides, index)) {
        to[at.to..][..BYTES].copy_from_slice(&from[at.from..][..BYTES]);
    }
}
