//! Random expressions. None has an effect, and none is a constant, which could fail to compile.

use super::Generator;

/// How regular a value is meant to be across neighbouring invocations. Only `Proven` is a promise.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    /// Uniform by WGSL's rules, so it may decide whether a barrier is reached.
    Proven,
    Uniform,
    Linear,
    Any,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Type {
    Word,
    Bool,
    /// It holds a small multiple of a half, so that sums and products are exact.
    Float,
    Vector,
    Record,
    Array(u32),
}

#[derive(Clone)]
pub(super) struct Variable {
    pub(super) name: String,
    pub(super) ty: Type,
    pub(super) level: Level,
    pub(super) mutable: bool,
}

impl Variable {
    pub(super) fn fixed(name: &str, level: Level) -> Self {
        Self { name: name.into(), ty: Type::Word, level, mutable: false }
    }

    pub(super) fn array(name: &str, len: u32) -> Self {
        Self { name: name.into(), ty: Type::Array(len), level: Level::Any, mutable: true }
    }
}

impl Generator {
    /// One of the variables that pass `test`, most often a recent one.
    pub(super) fn variable(&mut self, test: impl Fn(&Variable) -> bool) -> Option<Variable> {
        let fitting: Vec<_> = self.scope.iter().filter(|&each| test(each)).collect();
        let last = fitting.len().checked_sub(1)?;
        Some(fitting[self.rng.usize(..=last).max(self.rng.usize(..=last))].clone())
    }

    pub(super) fn level(&mut self) -> Level {
        let usual = if self.is_lean { Level::Linear } else { Level::Any };
        self.pick(&[Level::Uniform, Level::Linear, Level::Any, usual, usual])
    }

    /// Small numbers, masks, and numbers at which neighbouring lanes wrap around.
    fn literal(&mut self) -> String {
        let number = match self.rng.u32(..8) {
            0..3 => self.rng.u32(1..12),
            3 => 1 << self.rng.u32(..9),
            4 => (2 << self.rng.u32(..6)) - 1,
            5 => self.rng.u32(1..20).wrapping_neg(),
            6 => (1 << 31) - self.rng.u32(..12),
            _ => self.rng.u32(1..),
        };
        format!("{number}u")
    }

    /// What may stand on the right of an operator.
    fn operand(&mut self, level: Level, depth: u32) -> String {
        if self.rng.bool() { self.literal() } else { self.word(level, depth) }
    }

    pub(super) fn word(&mut self, level: Level, depth: u32) -> String {
        if depth == 0 || self.one_in(5) {
            return self.leaf(level, depth);
        }
        let (depth, uniform) = (depth - 1, level.min(Level::Uniform));
        let left = self.word(level, depth);
        if level == Level::Linear && self.one_in(3) {
            return self.bent(&left);
        }
        match self.rng.u32(..if level == Level::Linear { 7 } else { 14 }) {
            0 | 1 => format!("({left} {} {})", self.pick(&["+", "-"]), self.operand(level, depth)),
            2 => format!("({left} * {})", self.operand(uniform, depth)),
            3 => format!("({left} {} {})", self.pick(&["<<", ">>"]), self.pick(&[1, 2, 3, 4, 30])),
            4 => format!("({left} {} {})", self.pick(&["&", "&", "|", "%", "/"]), self.literal()),
            5 => format!("({left} + {})", self.word(uniform, depth)),
            6 => {
                let (other, condition) = (self.word(level, depth), self.condition(uniform, depth));
                format!("select({left}, {other}, {condition})")
            }
            7 => format!("select({}, {left}, {})", self.literal(), self.condition(level, depth)),
            8 | 9 => {
                let op = self.pick(&["^", "^", "*", "&", "|", "/", "%", "<<", ">>"]);
                format!("({left} {op} {})", self.word(level, depth))
            }
            10 => format!("{}({left}, {})", self.pick(&["min", "max"]), self.operand(level, depth)),
            11 => format!("u32(i32({left}) >> {})", self.word(level, depth)),
            12 => format!("{}({left})", self.pick(&["~", "countOneBits", "firstLeadingBit"])),
            _ => format!("u32(f32({left} & 1023) * {})", self.float(level, depth)),
        }
    }

    /// A linear value that is clamped, wrapped or divided, so that it is linear only in stretches.
    fn bent(&mut self, linear: &str) -> String {
        let (extreme, number) = (self.pick(&["min", "max"]), self.rng.u32(1..70));
        let uniform = self.word(Level::Uniform, 0);
        let bound =
            self.pick(&[&format!("{number}u"), &format!("({uniform} % 70)"), &uniform]).clone();
        match self.rng.u32(..8) {
            0 => format!("{extreme}({linear}, {bound})"),
            1 => format!("{extreme}({bound}, {linear})"),
            2 => format!("u32(clamp(i32({linear}) - 5, 0, i32({bound} & 63)))"),
            3 | 4 => format!("({linear} {} {bound})", self.pick(&["/", "%"])),
            5 => format!("({linear} ^ ({uniform} & {}))", self.pick(&[1, 4, 32])),
            6 => format!("(({linear} + {number}) & {})", self.pick(&[15, 31, 63])),
            _ => format!("u32(i32({linear} + {}) >> {})", self.literal(), self.pick(&[3, 4, 5])),
        }
    }

    fn leaf(&mut self, level: Level, depth: u32) -> String {
        let (depth, index) = (depth.saturating_sub(1), level.min(self.level()));
        let index = if level == Level::Linear { Level::Uniform } else { index };
        let shared = level == Level::Any && self.waits && !self.exchanging;
        match self.rng.u32(..if level == Level::Linear { 60 } else { 24 }) {
            0 | 1 => format!("numbers[{}]", self.index(index, 40, depth)),
            2 => format!("PRIMES[{}]", self.index(index, 9, depth)),
            3 => {
                let name = format!("table[{}]", self.index(index, 9, depth));
                self.part(&name, Type::Record, index, depth)
            }
            4 if level == Level::Any => self.owned(),
            5 | 6 if shared => format!("tile[{}]", self.index(index, 20, depth)),
            7 if shared => {
                let name = format!("quads[{}]", self.index(index, 20, depth));
                self.part(&name, Type::Vector, index, depth)
            }
            8 if shared => self.pick(&["word", "atomicLoad(&tally[lane % 3])"]).into(),
            choice => {
                let exact = self.variable(|each| each.level == level).filter(|_| choice % 3 > 0);
                let variable = exact.or_else(|| self.variable(|each| each.level <= level));
                let Variable { name, ty, .. } = variable.expect("a parameter is always in scope");
                self.part(&name, ty, index, depth)
            }
        }
    }

    /// A word of storage that is this invocation's alone.
    pub(super) fn owned(&mut self) -> String {
        match self.rng.u32(..5) {
            0 | 1 => "line[own]".into(),
            2 => format!("rows[3 * own + {}]", self.pick(&["0", "1", "2", "digest % 3"])),
            3 => self.part("vectors[own]", Type::Vector, Level::Any, 0),
            _ => self.part("records[own]", Type::Record, Level::Any, 0),
        }
    }

    /// A word of what `name` stands for. It can be assigned to, unless `ty` has to be converted.
    pub(super) fn part(&mut self, name: &str, ty: Type, level: Level, depth: u32) -> String {
        match ty {
            Type::Word => name.into(),
            Type::Bool => format!("u32({name})"),
            Type::Float => format!("u32(2 * {name})"),
            Type::Vector if self.rng.bool() => format!("{name}.{}", self.pick(&["x", "y", "w"])),
            Type::Vector => self.part(name, Type::Array(4), level, depth),
            Type::Record if self.rng.bool() => {
                format!("{name}.{}", self.pick(&["first", "pair.y", "triple.z", "last"]))
            }
            Type::Record => {
                let name = format!("{name}.{}", self.pick(&["list", "triple"]));
                self.part(&name, Type::Array(3), level, depth)
            }
            Type::Array(len) if self.one_in(4) => format!("{name}[{}]", self.rng.u32(..len)),
            Type::Array(len) => format!("{name}[{}]", self.index(level, len, depth)),
        }
    }

    /// An index that is often below `len`.
    pub(super) fn index(&mut self, level: Level, len: u32, depth: u32) -> String {
        let word = match self.variable(|each| each.level <= level && each.ty == Type::Word) {
            Some(variable) if depth == 0 => variable.name,
            _ => self.word(level, depth),
        };
        match self.rng.u32(..if level == Level::Any { 4 } else { 8 }) {
            0 => format!("{word} % {len}"),
            1 | 2 => format!("{word} % {}", len + 2),
            3 => format!("i32({word} & {}) - 1", len.next_power_of_two() - 1),
            4 => format!("i32({word}) - {}", self.rng.u32(..6)),
            5 => format!("{word} * {} + 1", self.pick(&[2, 3, 4, 300])),
            _ => word,
        }
    }

    pub(super) fn condition(&mut self, level: Level, depth: u32) -> String {
        let compare = self.pick(&["<", "<", "<=", ">", ">=", "==", "!="]);
        let flag = self.variable(|each| each.ty == Type::Bool && each.level <= level);
        let (inner, other) = (depth.saturating_sub(1), level.min(self.level()));
        match (self.rng.u32(..10), flag) {
            (0, Some(flag)) => flag.name,
            (1, _) if depth > 0 => format!("!{}", self.condition(level, inner)),
            (2 | 3, _) if depth > 0 => {
                let (left, op) = (self.condition(level, inner), self.pick(&["&&", "||", "&", "|"]));
                format!("({left} {op} {})", self.condition(other, inner))
            }
            (4, _) => {
                let (left, right) = (self.word(level, depth), self.word(other, inner));
                format!("(i32({left}) {compare} i32({right}))")
            }
            (5 | 6, _) if level == Level::Linear => {
                let (left, right) = (self.word(level, depth), self.operand(other, inner));
                format!("({left} {compare} {right})")
            }
            _ => format!("({} % 5 {compare} {})", self.word(level, depth), self.rng.u32(1..4)),
        }
    }

    fn float(&mut self, level: Level, depth: u32) -> String {
        match self.variable(|each| each.ty == Type::Float && each.level <= level) {
            Some(variable) if self.rng.bool() => variable.name,
            _ => format!("(f32({} & 255) * 0.5)", self.word(level, depth)),
        }
    }

    pub(super) fn value(&mut self, ty: Type, level: Level) -> String {
        let same = self.variable(|each| each.ty == ty && each.level <= level);
        let index = level.min(self.level());
        match (ty, same.filter(|_| self.one_in(3))) {
            (Type::Word, _) if self.one_in(12) => format!("({} * 0)", self.word(level, 0)),
            (Type::Word, _) => self.word(level, 2),
            (Type::Bool, _) => self.condition(level, 1),
            (Type::Float, _) => self.float(level, 1),
            (Type::Vector, Some(same)) => format!("({}.ywxz + {})", same.name, self.word(level, 1)),
            (_, Some(same)) => same.name,
            (Type::Vector, _) if self.waits && !self.exchanging && self.rng.bool() => {
                format!("quads[{}]", self.index(index, 20, 1))
            }
            (Type::Vector, _) if self.one_in(3) => "vectors[own]".into(),
            (Type::Vector, _) => {
                let (row, last) = (self.index(index, 9, 1), self.word(level, 1));
                format!("vec4(table[{row}].triple, {last})")
            }
            (Type::Record, _) if self.one_in(3) => "records[own]".into(),
            (Type::Record, _) => format!("table[{}]", self.index(index, 9, 1)),
            (Type::Array(3), _) => format!("table[{}].list", self.index(index, 9, 1)),
            (Type::Array(len), _) => format!("array<u32, {len}>()"),
        }
    }
}
