//! Drops the values that nothing uses, and the care for NaNs where no NaN is made.

use std::collections::HashMap;

use super::ir::{Binary, Kind, Label, Op, Program, Region, Statement, Unary, Value};

/// What each value is computed from, or is one of.
struct Sources {
    of: Vec<Vec<Value>>,
    /// The values that effects and control flow use.
    roots: Vec<Value>,
}

pub(super) fn tidy(program: &mut Program) {
    let mut sources = Sources { of: vec![Vec::new(); program.values.len()], roots: Vec::new() };
    sources.gather(program, &program.body, &[], &mut HashMap::new());
    keep_copied_bits(program, &mut sources);

    let mut live = vec![false; program.values.len()];
    let mut pending = sources.roots;
    while let Some(value) = pending.pop() {
        if !std::mem::replace(&mut live[value.index()], true) {
            pending.extend(&sources.of[value.index()]);
        }
    }
    sweep(&mut program.body, &[], &live, &mut HashMap::new());
}

impl Sources {
    fn gather<'p>(
        &mut self,
        program: &Program,
        region: &'p Region,
        receivers: &[Value],
        blocks: &mut HashMap<Label, &'p [Value]>,
    ) {
        for statement in &region.statements {
            let mut inputs = Vec::new();
            statement.for_each_input(&program.values, &mut |input| inputs.push(input));
            match statement {
                Statement::Let(_)
                | Statement::Load(_)
                | Statement::Shuffle { .. }
                | Statement::Ballot { .. } => {
                    statement
                        .outputs()
                        .iter()
                        .for_each(|output| self.of[output.index()].extend(&inputs));
                }
                Statement::If { condition, arms, results } => {
                    self.roots.push(*condition);
                    arms.iter().for_each(|arm| self.gather(program, arm, results, blocks));
                }
                Statement::Block { label, body, results } => {
                    blocks.insert(*label, results);
                    self.gather(program, body, results, blocks);
                }
                Statement::Loop { carried, initial, body } => {
                    self.hand(initial, carried);
                    self.gather(program, body, carried, blocks);
                }
                Statement::Exit { label, values } => self.hand(values, blocks[label]),
                _ => self.roots.extend(inputs),
            }
        }
        self.hand(region.yields.as_deref().unwrap_or_default(), receivers);
    }

    fn hand(&mut self, values: &[Value], receivers: &[Value]) {
        receivers
            .iter()
            .zip(values)
            .for_each(|(receiver, &value)| self.of[receiver.index()].push(value));
    }
}

/// A float that was only loaded and passed along has the same bits on every host, and kernels that
/// hide integers in floats count on keeping them.
fn keep_copied_bits(program: &mut Program, sources: &mut Sources) {
    let values = || (0..program.values.len() as u32).map(Value);
    let mut users = vec![Vec::new(); program.values.len()];
    for value in values().filter(|&value| program.kind(value) == Kind::Float) {
        sources.of[value.index()].iter().for_each(|source| users[source.index()].push(value));
    }
    let makes_nans = |&value: &Value| match program.op(value) {
        _ if program.kind(value) != Kind::Float => false,
        Op::Unary(op, _) => {
            matches!(op, Unary::Sqrt | Unary::Floor | Unary::Ceil | Unary::Trunc | Unary::Round)
        }
        Op::Binary(op, ..) => !matches!(op, Binary::Min(_) | Binary::Max(_)),
        _ => false,
    };
    let (mut computed, mut pending): (_, Vec<_>) =
        (vec![false; users.len()], values().filter(makes_nans).collect());
    while let Some(value) = pending.pop() {
        if !std::mem::replace(&mut computed[value.index()], true) {
            pending.extend(&users[value.index()]);
        }
    }
    for value in values() {
        if let Op::Unary(Unary::Bits, canonical) = program.op(value)
            && let Op::Unary(Unary::Canonical, float) = program.op(canonical)
            && !computed[float.index()]
        {
            program.values[value.index()].op = Op::Unary(Unary::Bits, float);
            sources.of[value.index()] = vec![float];
        }
    }
}

/// `receivers` says which of the region's yields are wanted, and `blocks` the same for exits.
fn sweep(
    region: &mut Region,
    receivers: &[bool],
    live: &[bool],
    blocks: &mut HashMap<Label, Vec<bool>>,
) {
    let retain = |values: &mut Vec<Value>, wanted: &[bool]| {
        let mut wanted = wanted.iter();
        values.retain(|_| wanted.next() == Some(&true));
    };
    let keep_live = |values: &mut Vec<Value>| {
        let wanted: Vec<_> = values.iter().map(|value| live[value.index()]).collect();
        retain(values, &wanted);
        wanted
    };
    region.statements.retain_mut(|statement| {
        match statement {
            Statement::Let(result)
            | Statement::Shuffle { result, .. }
            | Statement::Ballot { result, .. } => {
                return live[result.index()];
            }
            Statement::Load(access) => {
                access.parts.retain(|part| live[part.value.index()]);
                return !access.parts.is_empty();
            }
            Statement::If { arms, results, .. } => {
                let wanted = keep_live(results);
                arms.iter_mut().for_each(|arm| sweep(arm, &wanted, live, blocks));
                return !results.is_empty() || arms.iter().any(|arm| !arm.statements.is_empty());
            }
            Statement::Block { label, body, results } => {
                let wanted = keep_live(results);
                blocks.insert(*label, wanted.clone());
                sweep(body, &wanted, live, blocks);
            }
            Statement::Loop { carried, initial, body } => {
                let wanted = keep_live(carried);
                retain(initial, &wanted);
                sweep(body, &wanted, live, blocks);
            }
            Statement::Exit { label, values } => retain(values, &blocks[label]),
            _ => {}
        }
        true
    });
    region.yields.iter_mut().for_each(|yields| retain(yields, receivers));
}
