//! Builds regions, and merges what the variables hold where paths meet.
//!
//! Until its block is closed, an exit carries every variable. Closing keeps those that differ.

use std::collections::BTreeSet;

use super::{
    HELD, Lowering,
    ir::{Binary, Label, Op, Region, Statement, Unary, Value},
};

/// Whether the end of some code can be reached.
pub(super) type Reached = bool;

/// The work that both sides of a branch may do between them to be run without the branch.
const SPECULATION: usize = 12;

impl Lowering<'_> {
    /// A region whose yields are all of the variables.
    fn region(&mut self, build: impl FnOnce(&mut Self) -> Reached) -> Region {
        let (outer, was_rare) = (self.build.open(), std::mem::take(&mut self.is_rare));
        self.spend(self.variables.len(), 2);
        self.depth += 1;
        self.deepest = self.deepest.max(self.depth);
        let yields = build(self).then(|| self.variables.clone());
        self.depth -= 1;
        Region {
            statements: self.build.close(outer),
            yields,
            is_rare: std::mem::replace(&mut self.is_rare, was_rare),
        }
    }

    pub(super) fn exit(&mut self, label: Label) -> Reached {
        self.spend(self.variables.len(), HELD);
        self.build.push(Statement::Exit { label, values: self.variables.clone() });
        false
    }

    /// Gives new values to the variables on which `arrivals` differ, or that hold something made
    /// since `start`, and cuts the arrivals down to those.
    fn merge(&mut self, start: Value, arrivals: &mut [&mut Vec<Value>]) -> Vec<Value> {
        let Some(first) = arrivals.first() else { return Vec::new() };
        let is_visible = |value: Value| {
            value < start || matches!(self.build.op(value), Op::Constant(_) | Op::Id(_))
        };
        let is_settled = |at: usize| {
            is_visible(first[at]) && arrivals.iter().all(|other| other[at] == first[at])
        };
        let merged: Vec<_> = (0..self.variables.len()).filter(|&at| !is_settled(at)).collect();
        let in_scope = self.variables.len();
        self.variables.copy_from_slice(&first[..in_scope]);
        for arrival in arrivals {
            **arrival = merged.iter().map(|&at| arrival[at]).collect();
        }
        merged.into_iter().map(|at| self.renew(at)).collect()
    }

    fn renew(&mut self, variable: usize) -> Value {
        self.variables[variable] = self.build.result(self.build.kind(self.variables[variable]));
        self.variables[variable]
    }

    pub(super) fn block(&mut self, build: impl FnOnce(&mut Self, Label) -> Reached) -> Reached {
        fn exits<'r>(
            statements: &'r mut [Statement],
            to: Label,
            found: &mut Vec<&'r mut Vec<Value>>,
        ) {
            for statement in statements {
                match statement {
                    Statement::Exit { label, values } => {
                        found.extend((*label == to).then_some(values))
                    }
                    other => other
                        .regions_mut()
                        .iter_mut()
                        .for_each(|inner| exits(&mut inner.statements, to, found)),
                }
            }
        }
        let (label, start) = (Label(self.labels), self.build.next());
        self.labels += 1;
        let mut body = self.region(|this| build(this, label));
        let mut arrivals: Vec<_> = body.yields.iter_mut().collect();
        exits(&mut body.statements, label, &mut arrivals);
        let (reached, results) = (!arrivals.is_empty(), self.merge(start, &mut arrivals));
        self.build.push(Statement::Block { label, body, results });
        reached
    }

    /// A loop that changes the `assigned` variables, and that only an exit leaves.
    pub(super) fn forever(
        &mut self,
        assigned: &BTreeSet<usize>,
        build: impl FnOnce(&mut Self) -> Reached,
    ) -> Reached {
        let initial = assigned.iter().map(|&at| self.variables[at]).collect();
        let carried = assigned.iter().map(|&at| self.renew(at)).collect();
        let mut body = self.region(build);
        body.yields = body.yields.map(|all| assigned.iter().map(|&at| all[at]).collect());
        self.build.push(Statement::Loop { carried, initial, body });
        false
    }

    /// Lowers both sides of a branch. `build` is told which is wanted.
    pub(super) fn branch(
        &mut self,
        condition: Value,
        mut build: impl FnMut(&mut Self, bool) -> Reached,
    ) -> Reached {
        if let Some(truth) = self.build.known(condition) {
            return build(self, truth == 1);
        }
        let (before, start) = (self.variables.clone(), self.build.next());
        let mut arms = [true, false].map(|taken| {
            self.variables.clone_from(&before);
            self.region(|this| build(this, taken))
        });
        let is_cheap = self.cost(&arms).is_some_and(|cost| cost <= SPECULATION)
            && !arms.iter().any(|arm| arm.is_rare);
        match arms.each_ref().map(|arm| arm.yields.is_some()) {
            [true, true] if is_cheap => self.flatten(condition, arms),
            [true, true] => {
                let mut arrivals: Vec<_> =
                    arms.iter_mut().flat_map(|arm| &mut arm.yields).collect();
                let results = self.merge(start, &mut arrivals);
                self.build.push(Statement::If { condition, arms, results });
            }
            // The side that goes on follows the branch, where it needs no results.
            [goes_on, _] => {
                let empty = Region { yields: Some(Vec::new()), ..Region::default() };
                let rest = std::mem::replace(&mut arms[usize::from(!goes_on)], empty);
                self.build.push(Statement::If { condition, arms, results: Vec::new() });
                self.build.statements.extend(rest.statements);
                let Some(variables) = rest.yields else { return false };
                self.variables = variables;
            }
        }
        true
    }

    /// What running both arms unconditionally would cost, if that is possible.
    fn cost(&self, arms: &[Region; 2]) -> Option<usize> {
        let statements = arms.iter().flat_map(|arm| &arm.statements);
        let costs = statements.map(|statement| match statement {
            Statement::Let(value) => Some(match self.build.op(*value) {
                Op::Unary(Unary::Bits | Unary::FromBits | Unary::Canonical, _) => 0,
                Op::Unary(Unary::Sqrt, _) | Op::Binary(Binary::Divide, ..) => SPECULATION / 2,
                _ => 1,
            }),
            // An access that is off still costs, so only an index's own check is folded into it.
            Statement::Load(access) | Statement::Store(access) => {
                access.when.is_none().then_some(SPECULATION)
            }
            _ => None,
        });
        costs.sum()
    }

    /// Runs both arms, with their accesses on only where the arm would have been taken.
    fn flatten(&mut self, condition: Value, arms: [Region; 2]) {
        let mut loaded = BTreeSet::new();
        let sides = [condition, self.build.unary(Unary::Not, condition)];
        let [accepted, rejected] =
            [0, 1].map(|side| arms[side].yields.clone().expect("both arms go on"));
        for (arm, side) in arms.into_iter().zip(sides) {
            for mut statement in arm.statements {
                if let Statement::Load(access) | Statement::Store(access) = &mut statement {
                    access.when = Some(side);
                }
                if side == condition && matches!(statement, Statement::Load(_)) {
                    loaded.extend(statement.outputs());
                }
                self.build.push(statement);
            }
        }
        for (at, (accept, reject)) in accepted.into_iter().zip(rejected).enumerate() {
            let word = if let Op::Unary(Unary::FromBits, word) = self.build.op(accept) {
                word
            } else {
                accept
            };
            let is_zero_when_off = loaded.contains(&word) && self.build.known(reject) == Some(0);
            self.variables[at] = if is_zero_when_off {
                accept
            } else {
                self.build.select(condition, accept, reject)
            };
        }
    }
}
