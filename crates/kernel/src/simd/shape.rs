//! Finds how each value differs across the lanes of a gang, at which blocks lanes part ways, and
//! which values must outlive a barrier.

use std::collections::{HashMap, HashSet};

use crate::lower::ir::{Binary, Id, Kind, Label, Op, Program, Region, Space, Statement, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    /// Lane `n` has `base + n * stride`, and the base's lowest `zeros` bits are zero. Only an `Int`
    /// has a stride.
    Linear {
        stride: u32,
        zeros: u32,
    },
    Varying,
}

use Shape::{Linear, Varying};

const UNIFORM: Shape = Linear { stride: 0, zeros: 0 };

impl Shape {
    pub(super) fn stride(self) -> Option<u32> {
        if let Linear { stride, .. } = self { Some(stride) } else { None }
    }

    pub(super) fn is_uniform(self) -> bool {
        self.stride() == Some(0)
    }

    /// What holds for a value that may have either shape.
    fn join(self, other: Self) -> Self {
        match (self, other) {
            (Linear { stride, zeros }, Linear { stride: same, zeros: fewer }) if stride == same => {
                Linear { stride, zeros: zeros.min(fewer) }
            }
            _ => Varying,
        }
    }
}

pub(super) struct Shapes {
    shapes: Vec<Option<Shape>>,
    /// Blocks that some lanes may leave while others stay.
    divergent: HashSet<Label>,
    /// Where in a gang's frame each value that crosses a barrier waits. Private memory comes first.
    pub(super) saved: HashMap<Value, u32>,
    pub(super) frame_bytes: u64,
}

struct Search<'p> {
    program: &'p Program,
    width: u32,
    found: Shapes,
    changed: bool,
    /// The blocks around here with their results, and `None` for each branch that splits the gang.
    open: Vec<Option<(Label, &'p [Value])>>,
}

impl Shapes {
    pub(super) fn of(program: &Program, width: u32) -> Self {
        let [x, y, z] = program.workgroup_size;
        let along_x = x % width == 0 || y * z == 1;
        let given = program.values.iter().map(|value| match value.op {
            Op::Constant(bits) => Some(Linear { stride: 0, zeros: bits.trailing_zeros() }),
            Op::Id(Id::Local(_)) if !along_x => Some(Varying),
            Op::Id(Id::Local(0) | Id::LocalIndex) => {
                Some(Linear { stride: 1, zeros: width.ilog2() })
            }
            Op::Id(_) => Some(UNIFORM),
            _ => None,
        });
        let frame_bytes = u64::from(program.private_bytes) * u64::from(width);
        let found = Self {
            shapes: given.collect(),
            divergent: HashSet::new(),
            saved: HashMap::new(),
            frame_bytes,
        };
        // Every value starts as regular as it could be, and only ever gets less so.
        let mut search = Search { program, width, found, changed: true, open: Vec::new() };
        while std::mem::take(&mut search.changed) {
            search.region(&program.body, &[]);
        }
        search.find_saved(&program.body, &mut 0, &mut HashMap::new());
        search.found.frame_bytes = search.found.frame_bytes.next_multiple_of(16);
        search.found
    }

    pub(super) fn shape(&self, value: Value) -> Shape {
        self.shapes[value.index()].unwrap_or(Varying)
    }

    pub(super) fn is_divergent(&self, label: Label) -> bool {
        self.divergent.contains(&label)
    }
}

impl<'p> Search<'p> {
    fn widen(&mut self, value: Value, shape: Shape) {
        let known = &mut self.found.shapes[value.index()];
        let joined = Some(known.map_or(shape, |known| known.join(shape)));
        self.changed |= std::mem::replace(known, joined) != joined;
    }

    fn hand(&mut self, values: &[Value], receivers: &[Value]) {
        for (&value, &receiver) in values.iter().zip(receivers) {
            self.widen(receiver, self.found.shape(value));
        }
    }

    fn region(&mut self, region: &'p Region, receivers: &[Value]) {
        for statement in &region.statements {
            self.statement(statement);
        }
        self.hand(region.yields.as_deref().unwrap_or_default(), receivers);
    }

    fn statement(&mut self, statement: &'p Statement) {
        let is_uniform = |value| self.found.shape(value).is_uniform();
        let outputs = match statement {
            Statement::Let(value) => Some(self.computed(self.program.op(*value))),
            Statement::Load(access) => {
                let same = access.space != Space::Private
                    && is_uniform(access.address)
                    && access.when.is_none_or(is_uniform);
                Some(if same { UNIFORM } else { Varying })
            }
            Statement::If { condition, arms, results } => {
                let (splits, outer) = (!is_uniform(*condition), self.open.len());
                self.open.extend(splits.then_some(None));
                arms.iter().for_each(|arm| self.region(arm, results));
                self.open.truncate(outer);
                splits.then_some(Varying)
            }
            Statement::Block { label, body, results } => {
                self.open.push(Some((*label, results)));
                self.region(body, results);
                self.open.pop();
                self.found.is_divergent(*label).then_some(Varying)
            }
            Statement::Loop { carried, initial, body } => {
                self.hand(initial, carried);
                self.region(body, carried);
                None
            }
            Statement::Exit { label, values } => {
                let mut split = false;
                for open in self.open.clone().into_iter().rev() {
                    match open {
                        Some((own, results)) if own == *label => {
                            self.hand(values, results);
                            break;
                        }
                        other => {
                            split |=
                                other.is_none_or(|(crossed, _)| self.found.is_divergent(crossed))
                        }
                    }
                }
                self.changed |= split && self.found.divergent.insert(*label);
                None
            }
            _ => Some(Varying),
        };
        if let Some(shape) = outputs {
            statement.outputs().into_iter().for_each(|output| self.widen(output, shape));
        }
    }

    fn computed(&self, op: Op) -> Shape {
        let shape = |value| self.found.shape(value);
        let all_uniform = if op.operands().all(|operand| shape(operand).is_uniform()) {
            UNIFORM
        } else {
            Varying
        };
        match op {
            Op::Select(condition, accept, reject) if shape(condition).is_uniform() => {
                shape(accept).join(shape(reject))
            }
            Op::Binary(op, left, right) if self.program.kind(left) == Kind::Int => {
                let known =
                    if let Op::Constant(bits) = self.program.op(right) { Some(bits) } else { None };
                self.linear(op, shape(left), shape(right), known).unwrap_or(all_uniform)
            }
            _ => all_uniform,
        }
    }

    /// The shape of an operation on integers, if it is linear. Its base is then the same operation
    /// on the bases. `known` is the right side, if that is a constant.
    fn linear(&self, op: Binary, left: Shape, right: Shape, known: Option<u32>) -> Option<Shape> {
        let (Linear { stride, zeros }, Linear { stride: other, zeros: others }) = (left, right)
        else {
            return None;
        };
        let linear = |stride, zeros: u32| Some(Linear { stride, zeros: zeros.min(32) });
        // The lanes' bits differ only here, if they differ within the base's zeros.
        let spread = stride
            .checked_mul(self.width - 1)
            .filter(|spread| spread.checked_shr(zeros).unwrap_or(0) == 0);
        let differing =
            spread.map(|spread| u32::MAX.checked_shr(spread.leading_zeros()).unwrap_or(0));
        match (op, known) {
            (Binary::Add, _) => linear(stride.wrapping_add(other), zeros.min(others)),
            (Binary::Subtract, _) => linear(stride.wrapping_sub(other), zeros.min(others)),
            (Binary::Multiply, Some(factor)) => linear(stride.wrapping_mul(factor), zeros + others),
            (Binary::Multiply, None) if stride | other == 0 => linear(0, zeros + others),
            (Binary::ShiftLeft, Some(count)) => {
                linear(stride.wrapping_shl(count), zeros + count % 32)
            }
            (Binary::ShiftRight(_), Some(count)) if differing? >> (count % 32) == 0 => linear(0, 0),
            (Binary::And, Some(mask)) if differing? & mask == 0 => linear(0, zeros.max(others)),
            (Binary::And, Some(mask)) if differing? & !mask == 0 => linear(stride, zeros),
            _ => None,
        }
    }

    /// Gives a place in the frame to each value with a barrier between where it is defined and where
    /// it is used. `epoch` counts the barriers so far, and the loops that hold one.
    fn find_saved(&mut self, region: &Region, epoch: &mut u32, born: &mut HashMap<Value, u32>) {
        for statement in &region.statements {
            statement.for_each_input(&self.program.values, &mut |input| {
                self.note_use(input, *epoch, born)
            });
            match statement {
                Statement::Barrier(_) => *epoch += 1,
                Statement::Loop { carried, body, .. } => {
                    *epoch +=
                        u32::from(body.any(&mut |inner| matches!(inner, Statement::Barrier(_))));
                    born.extend(carried.iter().map(|&value| (value, *epoch)));
                }
                _ => {}
            }
            statement.regions().iter().for_each(|inner| self.find_saved(inner, epoch, born));
            born.extend(statement.outputs().into_iter().map(|value| (value, *epoch)));
        }
        region.yields.iter().flatten().for_each(|&value| self.note_use(value, *epoch, born));
    }

    fn note_use(&mut self, value: Value, epoch: u32, born: &HashMap<Value, u32>) {
        if born.get(&value).is_some_and(|&then| then != epoch)
            && !self.found.saved.contains_key(&value)
        {
            let bytes =
                u64::from(if self.found.shape(value) == Varying { 4 * self.width } else { 4 });
            let start = self.found.frame_bytes.next_multiple_of(bytes.min(16));
            self.found.saved.insert(value, start as u32);
            self.found.frame_bytes = start + bytes;
        }
    }
}
