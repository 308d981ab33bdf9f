//! What one invocation does, in terms that any processor has: 32-bit scalars, bytes of memory, and
//! structured control flow. There are no functions, variables or composite types.
//!
//! Each [`Value`] is defined once, and is visible only in the rest of the [`Region`] that defines
//! it. It gets out as a result of the statement around that region. Constants and ids belong to no
//! region.

use std::ops::Range;

/// A lowered kernel.
#[derive(Debug)]
pub(crate) struct Program {
    pub(crate) values: Vec<Definition>,
    pub(crate) body: Region,
    pub(crate) workgroup_size: [u32; 3],
    pub(crate) barriers: u32,
    /// The contents of [`Space::Constant`].
    pub(crate) constants: Vec<u32>,
    /// The size of [`Space::Workgroup`], which starts as zeroes.
    pub(crate) workgroup_bytes: u32,
    /// The size of [`Space::Private`].
    pub(crate) private_bytes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Value(pub(super) u32);

impl Value {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Definition {
    pub(crate) kind: Kind,
    pub(crate) op: Op,
}

/// An `f16` is a `Float` that has been rounded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Bool,
    Int,
    Float,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    /// These bits. True is 1.
    Constant(u32),
    Id(Id),
    Unary(Unary, Value),
    Binary(Binary, Value, Value),
    /// The second if the first is true, or else the third.
    Select(Value, Value, Value),
    /// Defined by a statement other than [`Statement::Let`].
    Result,
}

/// What the dispatch tells an invocation. The numbers are axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Id {
    Local(usize),
    LocalIndex,
    Workgroup(usize),
    Workgroups(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Unary {
    /// Of a `Bool`.
    Not,
    CountOnes,
    Negate,
    Abs,
    Sqrt,
    Floor,
    Ceil,
    Trunc,
    /// Ties go to even.
    Round,
    /// A float's bits, exactly.
    Bits,
    FromBits,
    /// The same float, or the one quiet NaN if it is any NaN.
    Canonical,
    FromInt(Sign),
    /// Towards zero, saturating, and zero for NaN.
    ToInt(Sign),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Binary {
    Add,
    Subtract,
    Multiply,
    /// Of floats, or of unsigned integers with a divisor that is never zero.
    Divide,
    And,
    Or,
    Xor,
    /// Shifts take their count modulo 32.
    ShiftLeft,
    ShiftRight(Sign),
    /// The second if it is less than the first, or else the first. So is `Max`, for greater.
    Min(Sign),
    Max(Sign),
    Equal,
    Less(Sign),
    LessEqual(Sign),
}

/// How an integer's bits are read. Floats count as signed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Sign {
    Signed,
    Unsigned,
}

#[derive(Debug, Default)]
pub(crate) struct Region {
    pub(crate) statements: Vec<Statement>,
    /// What reaching the end hands to the statement around it. `None` if the end is never reached.
    pub(crate) yields: Option<Vec<Value>>,
    /// Whether it is what follows a failed check, which few dispatches ever run.
    pub(crate) is_rare: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Label(pub(super) u32);

#[derive(Debug)]
pub(crate) enum Statement {
    /// Computes a value from its [`Op`].
    Let(Value),
    /// Where the access is off, the parts are zero.
    Load(Access),
    Store(Access),
    /// Zeroes private memory that holds nothing of any invocation that is not here.
    Clear(Range<u32>),
    /// The access has one part, the operand. `compare` makes an exchange conditional.
    Atomic {
        access: Access,
        op: Option<Binary>,
        compare: Option<Value>,
        result: Value,
    },
    /// The `Int` that another invocation of the subgroup has.
    Shuffle {
        value: Value,
        lane: Value,
        result: Value,
    },
    /// A bit for each invocation of the subgroup that is here and has a true `value`.
    Ballot {
        value: Value,
        result: Value,
    },
    /// Waits for the whole workgroup, all of which gets here. Barriers are numbered from zero.
    Barrier(u32),
    /// Ends the dispatch.
    Halt,
    /// A round begins of a loop that may never end. It is worth `toll` in fuel.
    Round {
        toll: u32,
        line: u32,
    },
    /// Runs the first arm if the condition is true, and the second if not.
    If {
        condition: Value,
        arms: [Region; 2],
        results: Vec<Value>,
    },
    Block {
        label: Label,
        body: Region,
        results: Vec<Value>,
    },
    /// Runs the body for ever. The carried values start as `initial`, and then are its yields.
    Loop {
        carried: Vec<Value>,
        initial: Vec<Value>,
        body: Region,
    },
    /// Leaves a block with these results.
    Exit {
        label: Label,
        values: Vec<Value>,
    },
}

#[derive(Debug)]
pub(crate) struct Access {
    pub(crate) space: Space,
    /// In bytes. Every part is within the space, if the access is reached and is on.
    pub(crate) address: Value,
    /// A `Bool` that turns the access on.
    pub(crate) when: Option<Value>,
    /// By ascending offset.
    pub(crate) parts: Vec<Part>,
}

/// An `Int` in memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Part {
    pub(crate) offset: u32,
    /// Whether it takes two bytes rather than four.
    pub(crate) half: bool,
    pub(crate) value: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Space {
    /// What is bound to the slot at this position.
    Slot(usize),
    Constant,
    Workgroup,
    /// Each invocation has its own.
    Private,
}

impl Program {
    pub(crate) fn op(&self, value: Value) -> Op {
        self.values[value.index()].op
    }

    pub(crate) fn kind(&self, value: Value) -> Kind {
        self.values[value.index()].kind
    }
}

impl Op {
    pub(crate) fn operands(self) -> impl Iterator<Item = Value> {
        let operands = match self {
            Self::Constant(_) | Self::Id(_) | Self::Result => [None; 3],
            Self::Unary(_, only) => [Some(only), None, None],
            Self::Binary(_, left, right) => [Some(left), Some(right), None],
            Self::Select(condition, accept, reject) => [condition, accept, reject].map(Some),
        };
        operands.into_iter().flatten()
    }
}

impl Region {
    /// Whether `test` holds for any statement, however deeply nested.
    pub(crate) fn any(&self, test: &mut impl FnMut(&Statement) -> bool) -> bool {
        self.statements.iter().any(|statement| statement.any(test))
    }
}

impl Statement {
    pub(crate) fn regions(&self) -> &[Region] {
        match self {
            Self::If { arms, .. } => arms,
            Self::Block { body, .. } | Self::Loop { body, .. } => std::slice::from_ref(body),
            _ => &[],
        }
    }

    pub(super) fn regions_mut(&mut self) -> &mut [Region] {
        match self {
            Self::If { arms, .. } => arms,
            Self::Block { body, .. } | Self::Loop { body, .. } => std::slice::from_mut(body),
            _ => &mut [],
        }
    }

    /// Whether `test` holds for this statement or any inside it.
    pub(crate) fn any(&self, test: &mut impl FnMut(&Statement) -> bool) -> bool {
        test(self) || self.regions().iter().any(|region| region.any(test))
    }

    /// Visits the values that the statement itself uses, leaving out its regions.
    pub(crate) fn for_each_input(&self, values: &[Definition], visit: &mut impl FnMut(Value)) {
        let mut visit_access = |access: &Access, stored: bool| {
            let parts = access.parts.iter().filter(|_| stored).map(|part| part.value);
            parts.chain([access.address]).chain(access.when).for_each(&mut *visit);
        };
        match self {
            Self::Let(value) => values[value.index()].op.operands().for_each(visit),
            Self::Load(access) => visit_access(access, false),
            Self::Store(access) => visit_access(access, true),
            Self::Atomic { access, compare, .. } => {
                visit_access(access, true);
                compare.iter().copied().for_each(visit);
            }
            Self::Shuffle { value, lane, .. } => [*value, *lane].into_iter().for_each(visit),
            Self::Ballot { value, .. } | Self::If { condition: value, .. } => visit(*value),
            Self::Loop { initial: values, .. } | Self::Exit { values, .. } => {
                values.iter().copied().for_each(visit);
            }
            Self::Clear(_) | Self::Barrier(_) | Self::Halt => {}
            Self::Round { .. } | Self::Block { .. } => {}
        }
    }

    /// The values that the statement defines for those after it.
    pub(crate) fn outputs(&self) -> Vec<Value> {
        match self {
            Self::Let(result)
            | Self::Atomic { result, .. }
            | Self::Shuffle { result, .. }
            | Self::Ballot { result, .. } => vec![*result],
            Self::Load(access) => access.parts.iter().map(|part| part.value).collect(),
            Self::If { results, .. } | Self::Block { results, .. } => results.clone(),
            _ => Vec::new(),
        }
    }
}
