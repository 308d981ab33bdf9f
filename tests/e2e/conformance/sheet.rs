//! Checks many expressions in one kernel. Each invocation has a row of arguments and results, and
//! every number, of whatever type, is an `f64` here.

use std::fmt::Write;

use fastrand::Rng;

use super::{
    Executor,
    interval::{Format, Interval},
};
use crate::harness::{Job, kernel};

/// The expressions in one kernel. Drivers are slow to compile many more.
const CHECKS: usize = 48;
/// The first rows pair the edges of the first two arguments.
const PAIRED_ROWS: usize = 512;

/// A scalar such as `f32`, a vector such as `f32x3`, or a matrix such as `f32x2x3`.
struct Type {
    scalar: String,
    axes: Vec<usize>,
}

impl Type {
    fn parse(text: &str) -> Self {
        let mut parts = text.split('x');
        let scalar = parts.next().unwrap().into();
        Self { scalar, axes: parts.map(|len| len.parse().unwrap()).collect() }
    }

    fn spelled(&self) -> String {
        match self.axes[..] {
            [] => self.scalar.clone(),
            [len] => format!("vec{len}<{}>", self.scalar),
            _ => format!("mat{}x{}<{}>", self.axes[0], self.axes[1], self.scalar),
        }
    }

    /// What picks each scalar.
    fn paths(&self) -> Vec<String> {
        self.axes.iter().fold(vec![String::new()], |paths, &len| {
            paths.iter().flat_map(|path| (0..len).map(move |at| format!("{path}[{at}]"))).collect()
        })
    }

    fn format(&self) -> Option<Format> {
        [Format::F32, Format::F16].into_iter().find(|format| format.name() == self.scalar)
    }

    /// The type in which its scalars cross a buffer.
    fn carrier(&self) -> &str {
        match &*self.scalar {
            "bool" => "u32",
            "f16" => "f32",
            other => other,
        }
    }

    /// The value of this type that is closest to a float, or that has the bits of an integer.
    fn fit(&self, x: f64) -> f64 {
        match self.format() {
            Some(format) => format.nearest(x),
            None if self.scalar == "bool" => f64::from(self.encode(x) & 1),
            None => self.decode(self.encode(x)),
        }
    }

    fn encode(&self, x: f64) -> u32 {
        if self.format().is_some() { (x as f32).to_bits() } else { x as i64 as u32 }
    }

    fn decode(&self, word: u32) -> f64 {
        match self.carrier() {
            "f32" => f32::from_bits(word).into(),
            "i32" => word.cast_signed().into(),
            _ => word.into(),
        }
    }
}

/// Where an argument's scalars come from.
#[derive(Clone, Copy)]
pub(super) struct Domain {
    pub(super) edges: &'static [f64],
    pub(super) draw: fn(&mut Rng) -> f64,
}

impl Domain {
    fn sample(self, rng: &mut Rng) -> f64 {
        let edge = rng.choice(self.edges).filter(|_| rng.u8(..16) == 0);
        edge.copied().unwrap_or_else(|| (self.draw)(rng))
    }
}

struct Check {
    name: String,
    /// Its block in the kernel, with `IN` and `OUT` for where its columns begin.
    code: String,
    result: Type,
    rows: Vec<Row>,
}

struct Row {
    arguments: Vec<f64>,
    words: Vec<u32>,
    allowed: Vec<Interval>,
}

pub(super) struct Sheet<'e> {
    executor: &'e Executor,
    rows: usize,
    /// Those without `f16`, and those with.
    checks: [Vec<Check>; 2],
}

impl<'e> Sheet<'e> {
    pub(super) fn new(executor: &'e Executor, rows: usize) -> Self {
        Self { executor, rows, checks: Default::default() }
    }

    pub(super) fn is_cpu(&self) -> bool {
        self.executor.is_cpu
    }

    /// Correctly rounded, which on the CPU means as in IEEE 754.
    pub(super) fn rounding(&self, format: Format) -> impl Fn(f64) -> Interval + Copy + use<> {
        let is_cpu = self.is_cpu();
        move |x| if is_cpu { Interval::exactly(format.nearest(x)) } else { format.rounded(x) }
    }

    /// Adds an expression of `a`, `b` and so on, which may follow some statements. `types` has
    /// their types, and then its own. The reference is given their scalars, end to end. The last
    /// domain serves any arguments that are left.
    pub(super) fn check(
        &mut self,
        types: &str,
        expression: &str,
        domains: &[Domain],
        reference: impl Fn(&[f64]) -> Vec<Interval>,
    ) {
        let mut parameters: Vec<_> = types.split(' ').map(Type::parse).collect();
        let (result, mut code, mut columns) = (parameters.pop().unwrap(), String::new(), 0..);
        for (ty, name) in parameters.iter().zip('a'..) {
            let (scalar, carrier) = (&ty.scalar, ty.carrier());
            let load = |(_, at)| format!("{scalar}(bitcast<{carrier}>(ins[row][IN + {at}]))");
            let scalars: Vec<_> = ty.paths().iter().zip(&mut columns).map(load).collect();
            writeln!(code, "let {name} = {}({});", ty.spelled(), scalars.join(", ")).unwrap();
        }
        let (lets, value) = expression.split_at(expression.rfind(';').map_or(0, |at| at + 1));
        writeln!(code, "{lets}\nlet result: {} = {value};", result.spelled()).unwrap();
        for (at, path) in result.paths().iter().enumerate() {
            let word = format!("bitcast<u32>({}(result{path}))", result.carrier());
            writeln!(code, "outs[row][OUT + {at}] = {word};").unwrap();
        }

        let mut rng = Rng::with_seed(self.checks[0].len() as u64);
        let lens: Vec<_> = parameters.iter().map(|ty| ty.paths().len()).collect();
        let rows = (0..self.rows).map(|row| {
            let (mut arguments, mut words, mut is_plain) = (Vec::new(), Vec::new(), true);
            let mut pairing = row;
            for (position, ty) in parameters.iter().enumerate() {
                let domain = domains[position.min(domains.len() - 1)];
                let edges = domain.edges.len().max(1);
                let is_paired = position < 2 && row < PAIRED_ROWS && lens[position] == 1;
                let edge = domain.edges.get(pairing % edges).filter(|_| is_paired);
                pairing /= edges;
                for _ in 0..lens[position] {
                    let x = ty.fit(edge.copied().unwrap_or_else(|| domain.sample(&mut rng)));
                    let is_normal = |f: Format| (f.least_normal()..=f.largest()).contains(&x.abs());
                    is_plain &= x == 0.0 || ty.format().is_none_or(is_normal);
                    arguments.push(x);
                    words.push(ty.encode(x));
                }
            }
            // A GPU may flush subnormals, and may assume that all numbers are finite.
            let allowed = if is_plain || self.is_cpu() { reference(&arguments) } else { vec![] };
            Row { arguments, words, allowed }
        });
        let (name, rows) = (format!("`{expression}` ({types})"), rows.collect());
        self.checks[usize::from(code.contains("f16"))].push(Check { name, code, result, rows });
    }

    /// Adds an expression that works on each component alone, for scalars and for vectors. In it,
    /// `RESULT` stands for its type.
    pub(super) fn each(
        &mut self,
        types: &str,
        expression: &str,
        domains: &[Domain],
        reference: impl Fn(&[f64]) -> Interval,
    ) {
        let len = 2 + (self.checks[0].len() + self.checks[1].len()) / 2 % 3;
        let vectors: Vec<_> = types.split(' ').map(|ty| format!("{ty}x{len}")).collect();
        let result = |types: &str| Type::parse(types.rsplit(' ').next().unwrap()).spelled();
        for (types, len) in [(types, 1), (&vectors.join(" "), len)] {
            self.check(types, &expression.replace("RESULT", &result(types)), domains, |all| {
                let component = |at| Vec::from_iter(all[at..].iter().step_by(len).copied());
                (0..len).map(|at| reference(&component(at))).collect()
            });
        }
    }

    pub(super) fn run(self) {
        let mut failures = Vec::new();
        for checks in self.checks.iter().flat_map(|checks| checks.chunks(CHECKS)) {
            failures.extend(self.failures(checks, false));
            // The CPU has other code for values that are the same in a whole workgroup.
            if self.is_cpu() {
                failures.extend(self.failures(checks, true));
            }
        }
        assert!(failures.is_empty(), "{}", failures.join("\n"));
    }

    /// Runs one kernel, with a row for each invocation or, if `uniform`, for each workgroup.
    fn failures(&self, checks: &[Check], uniform: bool) -> Vec<String> {
        let (mut body, mut ins, mut outs) = (String::new(), 0, 0);
        for Check { code, result, rows, .. } in checks {
            writeln!(body, "{{\nconst IN = {ins};\nconst OUT = {outs};\n{code}}}").unwrap();
            (ins, outs) = (ins + rows[0].words.len(), outs + result.paths().len());
        }
        let (row, size, rows) =
            if uniform { ("group.x", 4, self.rows) } else { ("i", 64, self.rows) };
        let declarations = format!(
            "{}
            var<storage> ins: array<array<u32, {ins}>>;
            var<storage, read_write> outs: array<array<u32, {outs}>>;",
            if body.contains("f16") { "enable f16;" } else { "" }
        );
        let source = kernel(&declarations, &format!("let row = {row};\n{body}"));
        let words = (0..rows).flat_map(|row| checks.iter().flat_map(move |c| &c.rows[row].words));
        let job = Job::new(source.replace("size(64)", &format!("size({size})")))
            .args(&format!("--grid {} --shape outs={rows}", rows * if uniform { size } else { 1 }))
            .input("ins", words.copied())
            .output("outs");
        if !self.executor.runs(&job) {
            return Vec::new();
        }
        let (found, mut start) = (job.words("outs"), 0);
        assert_eq!(found.len(), rows * outs);
        let failures = checks.iter().filter_map(|check| {
            let columns = start..start + check.result.paths().len();
            start = columns.end;
            check.failure(found.chunks(outs).map(|row| &row[columns.clone()]))
        });
        failures.map(|failure| format!("{failure}, with a row for each `{row}`")).collect()
    }
}

impl Check {
    fn failure<'w>(&self, found: impl Iterator<Item = &'w [u32]>) -> Option<String> {
        let (mut telling, mut wrong) = (0, Vec::new());
        for (Row { arguments, allowed, .. }, words) in self.rows.iter().zip(found) {
            assert!(allowed.is_empty() || allowed.len() == words.len(), "{}", self.name);
            telling += usize::from(allowed.iter().any(|allowed| !allowed.is_any()));
            let results = words.iter().map(|&word| self.result.decode(word)).zip(allowed);
            let bad = results.enumerate().find(|(_, (found, allowed))| !allowed.admits(*found));
            wrong.extend(bad.map(|(at, (found, Interval { low, high, .. }))| {
                format!("{arguments:?} gives {found:?} at {at}, not {low:?} to {high:?}")
            }));
        }
        assert!(telling > self.rows.len() / 10, "{} allows nearly anything", self.name);
        Some(format!("{} is wrong {} times: {}", self.name, wrong.len(), wrong.first()?))
    }
}
