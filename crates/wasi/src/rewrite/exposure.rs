//! Finds the float operations whose NaNs a program could tell apart.
//!
//! The sign and payload of a NaN that arithmetic makes depend on the processor. More arithmetic and
//! comparisons are blind to them, so only a result that may reach something else needs to be made
//! canonical. The program behaves exactly as if every result were. A NaN that is only loaded, moved
//! and stored keeps its bits.

use std::collections::BTreeMap;

use wasmparser::Operator::{self, *};

use super::body::Step;

/// The type of a float operation's result.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    F32,
    F64,
    F32x4,
    F64x2,
}

/// The widths of NaN whose bits matter to a use. Reading a vector at one width is blind to NaNs of
/// that width only.
type Seen = u8;
const NARROW: Seen = 1;
const WIDE: Seen = 2;
const ALL: Seen = NARROW | WIDE;

/// What an operation does with NaNs, and what it sees of its operands.
enum Flow {
    /// Makes NaNs of its own.
    Computes(Shape, Seen),
    /// Hands the bits of its operands on to its result.
    Passes(Seen),
    /// Makes a result that no NaN's bits affect.
    Judges(Seen),
}

#[rustfmt::skip]
fn flow(operator: &Operator) -> Option<Flow> {
    use {Flow::*, Shape::*};
    Some(match operator {
        F32Add | F32Sub | F32Mul | F32Div | F32Min | F32Max => Computes(F32, WIDE),
        F64Add | F64Sub | F64Mul | F64Div | F64Min | F64Max => Computes(F64, NARROW),
        F32Sqrt | F32Ceil | F32Floor | F32Trunc | F32Nearest => Computes(F32, WIDE),
        F64Sqrt | F64Ceil | F64Floor | F64Trunc | F64Nearest => Computes(F64, NARROW),
        F32DemoteF64 => Computes(F32, NARROW),
        F64PromoteF32 => Computes(F64, WIDE),
        F32x4Add | F32x4Sub | F32x4Mul | F32x4Div | F32x4Min | F32x4Max => Computes(F32x4, WIDE),
        F64x2Add | F64x2Sub | F64x2Mul | F64x2Div | F64x2Min | F64x2Max => Computes(F64x2, NARROW),
        F32x4Sqrt | F32x4Ceil | F32x4Floor | F32x4Trunc | F32x4Nearest => Computes(F32x4, WIDE),
        F64x2Sqrt | F64x2Ceil | F64x2Floor | F64x2Trunc | F64x2Nearest => Computes(F64x2, NARROW),
        F32x4DemoteF64x2Zero => Computes(F32x4, NARROW),
        F64x2PromoteLowF32x4 => Computes(F64x2, WIDE),

        F32Neg | F32Abs | F32x4Neg | F32x4Abs | F32x4Splat
        | F32x4ExtractLane { .. } => Passes(WIDE),
        F64Neg | F64Abs | F64x2Neg | F64x2Abs | F64x2Splat
        | F64x2ExtractLane { .. } => Passes(NARROW),
        F32x4PMin | F32x4PMax | F32x4ReplaceLane { .. } => Passes(WIDE),
        F64x2PMin | F64x2PMax | F64x2ReplaceLane { .. } => Passes(NARROW),
        Select | TypedSelect { .. } => Passes(0),

        F32Eq | F32Ne | F32Lt | F32Gt | F32Le | F32Ge
        | F32x4Eq | F32x4Ne | F32x4Lt | F32x4Gt | F32x4Le | F32x4Ge => Judges(WIDE),
        F64Eq | F64Ne | F64Lt | F64Gt | F64Le | F64Ge
        | F64x2Eq | F64x2Ne | F64x2Lt | F64x2Gt | F64x2Le | F64x2Ge => Judges(NARROW),
        I32TruncSatF32S | I32TruncSatF32U | I64TruncSatF32S | I64TruncSatF32U
        | I32x4TruncSatF32x4S | I32x4TruncSatF32x4U => Judges(WIDE),
        I32TruncSatF64S | I32TruncSatF64U | I64TruncSatF64S | I64TruncSatF64U
        | I32x4TruncSatF64x2SZero | I32x4TruncSatF64x2UZero => Judges(NARROW),
        _ => return None,
    })
}

/// Sets `exposed` for each step.
pub(super) fn mark(steps: &mut [Step], locals: usize) {
    let mut graph = Graph { seen: vec![0; steps.len() + locals], ..Graph::default() };
    let local = |index: u32| steps.len() + index as usize;
    // What straight-line code has put in each local. Only a value that is still there when the
    // code may branch can reach the local's other readers, which keeps reused temporaries apart.
    let (mut held, mut unpublished) = (BTreeMap::new(), BTreeMap::new());
    for (node, Step { operator, height, .. }) in steps.iter().enumerate() {
        let top = height.saturating_sub(1);
        match (operator, flow(operator)) {
            (_, Some(Flow::Computes(_, seen))) => graph.consume(top, seen, None).push((top, node)),
            (_, Some(Flow::Passes(seen))) => graph.consume(top, seen, Some(node)).push((top, node)),
            (_, Some(Flow::Judges(seen))) => _ = graph.consume(top, seen, None),
            (&LocalGet { local_index }, _) => {
                graph.stack.push((top, *held.get(&local_index).unwrap_or(&local(local_index))));
            }
            (&(LocalSet { local_index } | LocalTee { local_index }), _) => {
                if matches!(operator, LocalTee { .. }) {
                    graph.consume(top, 0, Some(node)).push((top, node));
                } else {
                    graph.consume(*height, 0, Some(node));
                }
                held.insert(local_index, node);
                unpublished.insert(local_index, node);
            }
            (
                Loop { .. } | If { .. } | Else | End | Br { .. } | BrIf { .. } | BrTable { .. },
                _,
            ) => {
                graph.consume(0, ALL, None);
                let published = std::mem::take(&mut unpublished).into_iter();
                graph.edges.extend(published.map(|(index, node)| (local(index), node)));
                if matches!(operator, Loop { .. } | Else | End) {
                    held.clear();
                }
            }
            (Call { .. } | CallIndirect { .. } | Return | Unreachable, _) => {
                graph.consume(0, ALL, None);
            }
            // Anything else has at most one result, so its operands began at `top` or above.
            _ => _ = graph.consume(top, ALL, None),
        }
    }
    for (step, seen) in steps.iter_mut().zip(graph.spread()) {
        if let Some(Flow::Computes(shape, _)) = flow(&step.operator) {
            let width = if matches!(shape, Shape::F32 | Shape::F32x4) { NARROW } else { WIDE };
            step.exposed = (seen & width != 0).then_some(shape);
        }
    }
}

/// Where bits flow. There is a node for each step's result, and after those one for each local.
#[derive(Default)]
struct Graph {
    seen: Vec<Seen>,
    /// Each pair is a node, and a node whose bits it may hold.
    edges: Vec<(usize, usize)>,
    /// The operands that may hold a computed NaN, each with its position and its node.
    stack: Vec<(u32, usize)>,
}

impl Graph {
    /// Pops the operands from the position `first` up, and returns the rest.
    fn consume(&mut self, first: u32, seen: Seen, into: Option<usize>) -> &mut Vec<(u32, usize)> {
        while let Some((_, node)) = self.stack.pop_if(|(position, _)| *position >= first) {
            self.seen[node] |= seen;
            self.edges.extend(into.map(|into| (into, node)));
        }
        &mut self.stack
    }

    /// What is seen of a node is seen of all that flows into it.
    fn spread(mut self) -> Vec<Seen> {
        self.edges.sort_unstable();
        let mut pending: Vec<_> = (0..self.seen.len()).collect();
        while let Some(node) = pending.pop() {
            let first = self.edges.partition_point(|edge| edge.0 < node);
            for &(_, source) in self.edges[first..].iter().take_while(|edge| edge.0 == node) {
                if self.seen[node] & !self.seen[source] != 0 {
                    self.seen[source] |= self.seen[node];
                    pending.push(source);
                }
            }
        }
        self.seen
    }
}
