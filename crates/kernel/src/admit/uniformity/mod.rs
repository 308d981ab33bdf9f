//! WGSL's uniformity analysis, for barriers. A barrier that only part of a workgroup reaches hangs
//! or races; browsers refuse it, and naga does not.
//!
//! [`walk`] builds each function's [`graph`]. From that comes a [`Summary`] in terms of the
//! function's inputs, which stands in for the function wherever it is called.

mod graph;
mod walk;

use naga::{BuiltIn, Expression, Function, Module, Span};

use self::graph::{Graph, Node, Trace};
use super::{Refusal, ir};

/// The first nodes of a function's graph are its inputs: this one for the control flow of the
/// call, then one for each parameter, then one for what each parameter points to.
const CALL: Node = 0;

struct Summary {
    /// The inputs that must be uniform, and the barrier that needs each.
    needs: Vec<(Node, Trace, Span)>,
    result: Output,
    /// What each pointer parameter points to afterwards.
    contents: Vec<Option<Output>>,
}

/// What a value that a function hands back depends on.
struct Output {
    inputs: Vec<Node>,
    /// Why it is never uniform, if so.
    differs: Option<Trace>,
}

/// A function's graph, with the nodes that matter outside it.
struct Walked {
    graph: Graph,
    /// The nodes that must be uniform, and the barrier that needs each.
    needs: Vec<(Node, Span)>,
    result: Node,
    contents: Vec<Option<Node>>,
}

pub(super) fn check(module: &Module) -> Result<(), Refusal> {
    let mut summaries = Vec::new();
    for function in ir::functions(module) {
        let walked = walk::function(module, function, &summaries);
        summaries.push(summarise(module, function, &walked)?);
    }
    Ok(())
}

fn summarise(module: &Module, function: &Function, walked: &Walked) -> Result<Summary, Refusal> {
    let Walked { graph, needs, result, contents } = walked;
    let is_input = |node: Node| node <= 2 * function.arguments.len();
    let differs = differing_built_ins(module, function);
    let mut passed_on = Vec::new();
    let mut seen = graph.unseen();
    for &(need, barrier) in needs {
        for (node, trace) in graph.reach(need, &mut seen) {
            let built_in = differs.iter().find(|(input, _)| *input == node).map(|(_, span)| *span);
            if let Some(cause) = trace.cause.or(built_in) {
                return Err(refusal(barrier, trace.condition, cause));
            }
            if is_input(node) {
                passed_on.push((node, trace, barrier));
            }
        }
    }
    let output = |start| {
        let reached = graph.reach(start, &mut graph.unseen());
        Output {
            inputs: reached.iter().map(|(node, _)| *node).filter(|&node| is_input(node)).collect(),
            differs: reached.iter().map(|(_, trace)| *trace).find(|trace| trace.cause.is_some()),
        }
    };
    let contents = contents.iter().map(|node| node.map(output)).collect();
    Ok(Summary { needs: passed_on, result: output(*result), contents })
}

/// The parameters that hold a built-in value that differs within a workgroup. In a struct, one
/// such member taints the rest.
fn differing_built_ins(module: &Module, function: &Function) -> Vec<(Node, Span)> {
    use BuiltIn::{NumSubgroups, NumWorkGroups, SubgroupSize, WorkGroupId};
    if !module.entry_points.iter().any(|entry| std::ptr::eq(&entry.function, function)) {
        return Vec::new();
    }
    let parameters = function.expressions.iter().filter_map(|(value, expression)| {
        let Expression::FunctionArgument(position) = *expression else { return None };
        let uniform =
            ir::built_ins(module, &function.arguments[position as usize]).iter().all(|input| {
                matches!(input, WorkGroupId | NumWorkGroups | SubgroupSize | NumSubgroups)
            });
        (!uniform).then(|| (1 + position as usize, function.expressions.get_span(value)))
    });
    parameters.collect()
}

fn refusal(barrier: Span, condition: Option<Span>, cause: Span) -> Refusal {
    let refusal = match condition {
        Some(condition) => {
            Refusal::new("a barrier must be reached by all of a workgroup or by none of it")
                .at(barrier, "this is the barrier")
                .at(condition, "it depends on this condition, which is not uniform")
                .note("move the barrier out of the branch, and make no early `return` before it")
                .note("a condition may read workgroup memory through `workgroupUniformLoad`")
        }
        None => Refusal::new("`workgroupUniformLoad` needs the same pointer in all of a workgroup")
            .at(barrier, ""),
    };
    refusal.at(cause, "this may differ between invocations")
}
