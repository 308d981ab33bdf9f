//! Bridges the gaps between naga's subgroup operations and WGSL's.

use naga::{Arena, Block, BuiltIn, Expression, GatherMode, Literal, Module, Scalar, Statement};

use super::{Refusal, ir};

/// The one built-in that naga lacks: true for the lowest active invocation.
pub(super) const ELECT: &str =
    "\nfn subgroupElect() -> bool { return subgroupExclusiveAdd(1u) == 0u; }";

/// Whether a module of one entry point needs the feature.
pub(super) fn are_used(module: &Module) -> bool {
    use BuiltIn::{NumSubgroups, SubgroupId, SubgroupInvocationId, SubgroupSize};
    let mut inputs = module.entry_points[0]
        .function
        .arguments
        .iter()
        .flat_map(|argument| ir::built_ins(module, argument));
    let mut expressions = ir::functions(module).flat_map(|function| function.expressions.iter());
    inputs.any(|input| {
        matches!(input, NumSubgroups | SubgroupId | SubgroupInvocationId | SubgroupSize)
    }) || expressions.any(|(_, expression)| {
        matches!(
            expression,
            Expression::SubgroupBallotResult | Expression::SubgroupOperationResult { .. }
        )
    })
}

/// Makes a `u32` of the lane in each shuffle and broadcast. naga takes no other, and reads the `1`
/// in `subgroupShuffleUp(x, 1)` as an `i32`.
pub(super) fn settle_lanes(module: &mut Module) -> Result<(), Refusal> {
    let (mut called, mut entries) =
        (module.functions.take(), std::mem::take(&mut module.entry_points));
    let functions = called.iter_mut().map(|(_, function)| function);
    for function in functions.chain(entries.iter_mut().map(|entry| &mut entry.function)) {
        settle_block(module, &mut function.expressions, &mut function.body)?;
    }
    (module.functions, module.entry_points) = (called, entries);
    Ok(())
}

fn settle_block(
    module: &Module,
    expressions: &mut Arena<Expression>,
    block: &mut Block,
) -> Result<(), Refusal> {
    use GatherMode::{Broadcast, QuadBroadcast, Shuffle, ShuffleDown, ShuffleUp, ShuffleXor};
    for (mut statement, span) in std::mem::take(block).span_into_iter() {
        for inner in ir::blocks_mut(&mut statement) {
            settle_block(module, expressions, inner)?;
        }
        if let Statement::SubgroupGather { mode, .. } = &mut statement {
            let (lanes, fixed) = (
                if matches!(mode, QuadBroadcast(_)) { 4 } else { 128 },
                matches!(mode, Broadcast(_) | QuadBroadcast(_)),
            );
            if let Broadcast(lane) | QuadBroadcast(lane) | Shuffle(lane) | ShuffleDown(lane)
            | ShuffleUp(lane) | ShuffleXor(lane) = mode
            {
                match ir::integer(module, &expressions[*lane]) {
                    Some(value) if (0..lanes).contains(&value) => {
                        *lane = expressions
                            .append(Expression::Literal(Literal::U32(value as u32)), span);
                    }
                    None if !fixed => {
                        *lane = expressions
                            .append(Expression::As { expr: *lane, target: Scalar::U32 }, span);
                        block.push(Statement::Emit(expressions.range_from(lane.index())), span);
                    }
                    _ => {
                        let what = if fixed { "a constant " } else { "" };
                        return Err(Refusal::new(format!(
                            "the lane must be {what}from 0 to {}",
                            lanes - 1
                        ))
                        .at(span, ""));
                    }
                }
            }
        }
        block.push(statement, span);
    }
    Ok(())
}
