//! Subgroup operations, for subgroups of any size and makeup. Each invocation first tells which
//! subgroup it is in, and where.

use super::{
    Executor,
    program::{SIZES, Workgroup, run},
};
use crate::harness::{each, kernel};

/// The invocations of a subgroup that get to an operation, as one of them sees it.
struct Present {
    own: u32,
    /// The place in the subgroup and the `x` of each, in order.
    members: Vec<(u32, u32)>,
}

impl Present {
    fn xs(&self) -> impl Iterator<Item = u32> {
        self.members.iter().map(|&(_, x)| x)
    }

    fn before(&self, place: u32) -> impl Iterator<Item = u32> {
        self.members.iter().filter(move |member| member.0 < place).map(|&(_, x)| x)
    }

    /// An invocation that is absent may give anything.
    fn at(&self, place: u32) -> Option<u32> {
        self.members.iter().find(|member| member.0 == place).map(|&(_, x)| x)
    }

    fn in_quad(&self, place: u32) -> Option<u32> {
        (0..4).try_for_each(|corner| self.at(self.own & !3 | corner).map(drop))?;
        self.at(place)
    }

    fn ballot(&self, word: u32, test: fn(u32) -> bool) -> u32 {
        let voters = self.members.iter().filter(|&&(place, x)| place / 32 == word && test(x));
        voters.map(|(place, _)| 1 << (place % 32)).sum()
    }
}

fn sum(xs: impl Iterator<Item = u32>) -> Option<u32> {
    Some(xs.fold(0, u32::wrapping_add))
}

fn product(xs: impl Iterator<Item = u32>) -> Option<u32> {
    Some(xs.fold(1, |product, x| product.wrapping_mul(x | 1)))
}

type Operation = (&'static str, fn(&Present) -> Option<u32>);

const OPERATIONS: &[Operation] = &[
    ("subgroupAdd(x)", |p| sum(p.xs())),
    ("subgroupAdd(1u)", |p| sum(p.xs().map(|_| 1))),
    ("subgroupExclusiveAdd(x)", |p| sum(p.before(p.own))),
    ("subgroupInclusiveAdd(vec2(1, i32(x))).y", |p| sum(p.before(p.own + 1))),
    ("subgroupMul(x | 1)", |p| product(p.xs())),
    ("subgroupExclusiveMul(x | 1)", |p| product(p.before(p.own))),
    ("subgroupInclusiveMul(x | 1)", |p| product(p.before(p.own + 1))),
    ("subgroupAnd(x)", |p| p.xs().reduce(|all, x| all & x)),
    ("subgroupOr(x)", |p| p.xs().reduce(|all, x| all | x)),
    ("subgroupXor(x)", |p| p.xs().reduce(|all, x| all ^ x)),
    ("subgroupMin(x)", |p| p.xs().min()),
    ("subgroupMax(x)", |p| p.xs().max()),
    ("subgroupMin(i32(x))", |p| p.xs().min_by_key(|x| x.cast_signed())),
    ("subgroupMax(i32(x))", |p| p.xs().max_by_key(|x| x.cast_signed())),
    ("subgroupAll(x % 8 > 0)", |p| Some(p.xs().all(|x| x % 8 > 0).into())),
    ("subgroupAny(x % 8 == 0)", |p| Some(p.xs().any(|x| x % 8 == 0).into())),
    ("subgroupElect()", |p| Some((p.members[0].0 == p.own).into())),
    ("subgroupBallot(x % 2 == 0).x", |p| Some(p.ballot(0, |x| x % 2 == 0))),
    ("subgroupBallot(true).y", |p| Some(p.ballot(1, |_| true))),
    ("subgroupBroadcastFirst(x)", |p| p.xs().next()),
    ("subgroupBroadcast(x, 2)", |p| p.at(2)),
    ("subgroupShuffle(x, (place * 3 + 1) % 4)", |p| p.at((p.own * 3 + 1) % 4)),
    ("subgroupShuffleXor(x, 3)", |p| p.at(p.own ^ 3)),
    ("subgroupShuffleUp(x, 1)", |p| p.at(p.own.checked_sub(1)?)),
    ("subgroupShuffleDown(vec3(0, 1, x), 2).z", |p| p.at(p.own + 2)),
    ("quadBroadcast(x, 1)", |p| p.in_quad(p.own & !3 | 1)),
    ("quadSwapX(x)", |p| p.in_quad(p.own ^ 1)),
    ("quadSwapY(x)", |p| p.in_quad(p.own ^ 2)),
    ("quadSwapDiagonal(x)", |p| p.in_quad(p.own ^ 3)),
];

/// On floats of type `F`, which stay small and whole.
const ON_FLOATS: &[Operation] = &[
    ("subgroupAdd(F(x % 16))", |p| sum(p.xs().map(|x| x % 16))),
    ("subgroupExclusiveAdd(F(x % 16))", |p| sum(p.before(p.own).map(|x| x % 16))),
    ("subgroupMul(F(x % 2) * 2 - 1) + 1", |p| {
        Some(2 - 2 * (p.xs().filter(|x| x % 2 == 0).count() as u32 % 2))
    }),
    ("subgroupMin(F(x % 999))", |p| p.xs().map(|x| x % 999).min()),
    ("-subgroupMax(-F(x % 999))", |p| p.xs().map(|x| x % 999).min()),
    ("subgroupShuffleXor(vec2(F(x % 999)), 1).y", |p| Some(p.at(p.own ^ 1)? % 999)),
];

/// Everyone operates; then each side of a branch; then those still in each round of a loop.
const BODY: &str = "put(subgroupMin(lane)); put(place); put(size);
    operate(x, place);
    if x % 3 == 0 { operate(x, place); } else if x % 3 == 1 { operate(x, place); }
    for (var round = 0u; round < (x >> 8) % 3; round++) { operate(x, place); }";

/// The times at which an invocation operates.
fn occasions(x: u32) -> impl Iterator<Item = u32> {
    [0].into_iter().chain((x % 3 < 2).then_some(1 + x % 3)).chain(3..3 + (x >> 8) % 3)
}

pub(super) fn subgroup_operations(executor: &Executor) {
    let all = [OPERATIONS, ON_FLOATS].concat();
    let cases = SIZES.map(|size| (size, "f32", &all[..]));
    let cases = cases.into_iter().chain([(SIZES[5], "f16", ON_FLOATS)]);
    each(cases.map(|case| ((case.0, case.1), case)), |(size, float, operations)| {
        let puts: String =
            operations.iter().map(|(code, _)| format!("put(u32({code}));\n")).collect();
        let source = |declarations: &str, start: &str| {
            let declarations = format!(
                "{}enable subgroups; diagnostic(off, subgroup_uniformity); alias F = {float};
                {declarations}
                fn operate(x: u32, place: u32) {{\n{puts}}}",
                if float == "f16" { "enable f16; " } else { "" }
            );
            // Admission gives the built-in place only to workgroups of one dimension.
            let (parameter, place) = match size {
                [_, 1, 1] => ("@builtin(subgroup_invocation_id) place: u32,", ""),
                _ => ("", "let place = subgroupExclusiveAdd(1u);"),
            };
            kernel(&declarations, &format!("{start}{place}\n{BODY}"))
                .replace("main(", &format!("main({parameter} @builtin(subgroup_size) size: u32, "))
        };
        for workgroup in run(executor, size, source, 4 + 4 * operations.len()) {
            check(&workgroup, operations, executor.is_cpu);
        }
    });
}

fn check(Workgroup { xs, results }: &Workgroup, operations: &[Operation], is_cpu: bool) {
    for ((&x, row), lane) in xs.iter().zip(results).zip(0..) {
        let (&[first, own, size], found) = row.split_first_chunk().unwrap();
        assert!(size.is_power_of_two() && (4..=128).contains(&size) && own < size, "{row:?}");
        assert!(!is_cpu || [first, own, size] == [lane & !3, lane % 4, 4], "{row:?}");
        assert_eq!(found.len(), occasions(x).count() * operations.len());
        for (occasion, found) in occasions(x).zip(found.chunks(operations.len())) {
            let is_here = |&(&x, row): &(&u32, &Vec<u32>)| {
                row[0] == first && occasions(x).any(|other| other == occasion)
            };
            let members = xs.iter().zip(results).filter(is_here).map(|(&x, row)| (row[1], x));
            let mut present = Present { own, members: members.collect() };
            present.members.sort_unstable();
            for ((code, reference), &found) in operations.iter().zip(found) {
                let expected = reference(&present).unwrap_or(found);
                assert_eq!(found, expected, "{code} in lane {lane}, on occasion {occasion}");
            }
        }
    }
}
