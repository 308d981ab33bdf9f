//! Random statements and functions. Every loop ends within a few rounds, and barriers stand only
//! where WGSL can tell that the whole workgroup gets to them.

use super::{
    Generator,
    expression::{Level, Type, Variable},
};

#[derive(Clone, Copy)]
pub(super) struct Helper {
    number: usize,
    /// Whether it may have barriers, so that its first argument must be proven uniform.
    together: bool,
    /// What its pointer points to.
    pointee: Type,
}

/// What may happen at a place in a function.
#[derive(Clone, Copy, Default)]
struct Flow {
    /// The whole workgroup is here, and must stay together.
    together: bool,
    breaks: bool,
    continues: bool,
    returns: bool,
    in_helper: bool,
    depth: u32,
    loops: u32,
}

impl Flow {
    /// The flow inside a statement that a value of this level steers.
    fn inside(self, level: Level) -> Self {
        let Self { in_helper, loops, .. } = self;
        let parted = Self { in_helper, loops, ..Self::default() };
        let flow = if self.together && level != Level::Proven { parted } else { self };
        Self { depth: self.depth + 1, ..flow }
    }
}

fn spelled(ty: Type) -> String {
    match ty {
        Type::Word => "u32".into(),
        Type::Bool => "bool".into(),
        Type::Float => "f32".into(),
        Type::Vector => "vec4u".into(),
        Type::Record => "Record".into(),
        Type::Array(len) => format!("array<u32, {len}>"),
    }
}

impl Generator {
    pub(super) fn helper(&mut self) -> String {
        let (number, together) = (self.helpers.len(), self.waits && self.rng.bool());
        let pointee = self.pick(&[Type::Word, Type::Word, Type::Record, Type::Array(7)]);
        let level = if together { Level::Proven } else { Level::Uniform };
        self.begin(&[("u", level), ("x", Level::Linear)], 4..12);
        self.scope.push(Variable { ty: pointee, ..Variable::array("(*p)", 0) });
        self.body(Flow { together, returns: true, in_helper: true, ..Flow::default() });
        let (body, result) = (std::mem::take(&mut self.text), self.word(Level::Any, 2));
        self.helpers.push(Helper { number, together, pointee });
        let parameters = format!("u: u32, x: u32, p: ptr<function, {}>", spelled(pointee));
        format!("fn helper{number}({parameters}) -> u32 {{\n{body}return {result};\n}}\n")
    }

    pub(super) fn main(&mut self) -> String {
        let linear = ["id.x", "id.y", "local.x", "local.y"].map(|name| (name, Level::Linear));
        self.begin(&[&linear[..], &[("group.x", Level::Proven)]].concat(), 15..45);
        self.body(Flow { together: self.waits, returns: true, ..Flow::default() });
        self.line(0, "line[own] ^= digest;");
        std::mem::take(&mut self.text)
    }

    fn line(&mut self, depth: u32, text: &str) {
        self.text.extend([&"  ".repeat(depth as usize), text, "\n"]);
    }

    fn name(&mut self) -> String {
        self.names += 1;
        format!("v{}", self.names)
    }

    /// After the last barrier, invocations may return on their own.
    fn body(&mut self, mut flow: Flow) {
        let (given, last_barrier) = (self.scope.len(), self.rng.u32(..self.budget / 3 + 1));
        (0..3).for_each(|_| self.declare(flow));
        while self.budget > 0 {
            flow.together &= self.budget > last_barrier;
            self.statement(flow);
        }
        self.observe(given, flow);
    }

    /// Makes the variables from `first` on count towards the result.
    fn observe(&mut self, first: usize, flow: Flow) {
        for at in first..self.scope.len() {
            let Variable { name, ty, .. } = self.scope[at].clone();
            let part = self.part(&name, ty, Level::Any, 0);
            self.line(flow.depth, &format!("note({part});"));
        }
    }

    fn block(&mut self, flow: Flow, may_jump: bool) {
        let outer = self.scope.len();
        for _ in 0..self.rng.u32(..5) {
            self.statement(flow);
        }
        self.observe(outer, flow);
        if may_jump && self.one_in(4) {
            self.jump(flow);
        }
        self.scope.truncate(outer);
    }

    fn jump(&mut self, flow: Flow) {
        let jump = match self.rng.u32(..5) {
            0 | 1 if flow.continues => "continue;".into(),
            0..4 if flow.breaks => "break;".into(),
            _ if flow.returns && flow.in_helper => format!("return {};", self.word(Level::Any, 1)),
            4 if flow.returns => "line[own] += digest; return;".into(),
            _ => return,
        };
        self.line(flow.depth, &jump);
    }

    /// The level of a value that steers control flow.
    fn steering(&mut self, flow: Flow) -> Level {
        if flow.together && self.rng.bool() { Level::Proven } else { self.level() }
    }

    fn statement(&mut self, flow: Flow) {
        let Some(left) = self.budget.checked_sub(1) else { return };
        self.budget = left;
        let (level, nests) = (self.steering(flow), flow.depth < 5);
        match self.rng.u32(..24) {
            0..4 if nests => self.branch(flow, level),
            4..7 if nests && flow.loops < 3 => self.repeat(flow, level),
            7 if nests => self.switch(flow, level),
            8 | 9 if flow.breaks || flow.in_helper => {
                let condition = self.condition(level, 1);
                self.line(flow.depth, &format!("if {condition} {{"));
                self.jump(flow.inside(level));
                self.line(flow.depth, "}");
            }
            10..14 if flow.together => self.synchronise(flow),
            10..14 if self.exchanging => self.share(flow),
            14 | 15 => self.call(flow),
            16..19 => self.store(flow),
            19 | 20 => self.declare(flow),
            _ => self.assign(flow),
        }
    }

    fn declare(&mut self, flow: Flow) {
        let composite = [Type::Vector, Type::Record, Type::Array(3), Type::Array(7)];
        let (ty, level) = match self.rng.u32(..12) {
            0..3 => (self.pick(&composite), Level::Any),
            3 => (self.pick(&[Type::Array(7), Type::Array(40)]), Level::Any),
            4 | 5 => (self.pick(&[Type::Bool, Type::Float]), self.steering(flow)),
            _ => (Type::Word, self.steering(flow)),
        };
        let (name, value) = (self.name(), self.value(ty, level));
        let mutable = matches!(ty, Type::Array(_)) || !self.one_in(4);
        let text = match ty {
            Type::Array(40) => format!("var {name}: {};", spelled(ty)),
            _ => format!("{} {name} = {value};", if mutable { "var" } else { "let" }),
        };
        self.line(flow.depth, &text);
        self.scope.push(Variable { name, ty, level, mutable });
    }

    fn assign(&mut self, flow: Flow) {
        let target =
            self.variable(|each| each.mutable && (flow.together || each.level != Level::Proven));
        let Variable { name, ty, level, .. } = target.expect("`notes` is always in scope");
        let text = match ty {
            Type::Word if self.one_in(3) => {
                format!("{name} += {};", self.word(level.min(Level::Uniform), 1))
            }
            Type::Vector | Type::Record | Type::Array(_) if !self.one_in(4) => {
                let (index, value) = (self.level(), self.level());
                let (part, op) = (self.part(&name, ty, index, 1), self.pick(&["=", "+="]));
                format!("{part} {op} {};", self.word(value, 2))
            }
            _ => format!("{name} = {};", self.value(ty, level)),
        };
        self.line(flow.depth, &text);
    }

    fn store(&mut self, flow: Flow) {
        let level = self.level();
        let text = match self.rng.u32(..8) {
            0 => format!("vectors[own] = {};", self.value(Type::Vector, Level::Any)),
            1 => format!("records[own] = {};", self.value(Type::Record, Level::Any)),
            2 => {
                let index = self.index(level, 8, 1);
                format!("atomicAdd(&sums[{index}], {});", self.word(Level::Any, 1))
            }
            3 => format!("note({});", self.word(level, 3)),
            4 => format!("note(numbers[{}]);", self.word(level, 2)),
            _ => format!("{} {} {};", self.owned(), self.pick(&["=", "+="]), self.word(level, 2)),
        };
        self.line(flow.depth, &text);
    }

    fn synchronise(&mut self, flow: Flow) {
        if self.one_in(4) {
            let name = self.name();
            self.line(flow.depth, &format!("let {name} = workgroupUniformLoad(&word);"));
            return self.scope.push(Variable::fixed(&name, Level::Proven));
        }
        self.line(flow.depth, "workgroupBarrier();");
        if self.one_in(3) {
            return;
        }
        self.exchanging = true;
        if self.one_in(3) {
            let (lane, value) = (self.rng.u32(..9), self.word(Level::Any, 1));
            self.line(flow.depth, &format!("if lane == {lane} % LANES {{ word = {value}; }}"));
        }
        let inner = Flow { depth: flow.depth, ..flow.inside(Level::Any) };
        self.share(inner);
        (0..self.rng.u32(..3)).for_each(|_| self.statement(inner));
        self.exchanging = false;
        self.line(flow.depth, "workgroupBarrier();");
    }

    /// Writes to workgroup memory.
    fn share(&mut self, flow: Flow) {
        let level = self.level();
        let text = match self.rng.u32(..5) {
            0 => format!("quads[own_lane] = {};", self.value(Type::Vector, Level::Any)),
            1 => {
                let index = self.index(level, 3, 1);
                format!("atomicAdd(&tally[{index}], {});", self.word(level, 1))
            }
            _ => format!("tile[own_lane] {} {};", self.pick(&["=", "+="]), self.word(level, 2)),
        };
        self.line(flow.depth, &text);
    }

    fn call(&mut self, flow: Flow) {
        let callable = self.helpers.iter().filter(|helper| flow.together || !helper.together);
        let helper = self.rng.choice(callable.copied().collect::<Vec<_>>());
        // Any helper may read workgroup memory.
        let Some(helper) = helper.filter(|_| !self.exchanging) else { return self.store(flow) };
        let target = self.variable(|each| {
            let fits = each.ty == helper.pointee && each.level != Level::Proven;
            fits && each.mutable && each.name != "notes"
        });
        let whole = self.variable(|each| {
            let has_words = matches!(each.ty, Type::Array(_)) && helper.pointee == Type::Word;
            has_words && each.name != "notes"
        });
        let whole = whole.filter(|_| self.rng.bool());
        let part = whole.map(|whole| self.part(&whole.name, whole.ty, Level::Any, 0));
        let target = part.or(target.map(|target| target.name)).unwrap_or_else(|| {
            let name = self.name();
            self.line(flow.depth, &format!("var {name}: {};", spelled(helper.pointee)));
            self.scope.push(Variable { ty: helper.pointee, ..Variable::array(&name, 0) });
            name
        });
        let (first, second) =
            (if helper.together { Level::Proven } else { self.level() }, self.level());
        let arguments = format!("{}, {}, &{target}", self.word(first, 1), self.word(second, 1));
        let name = self.name();
        self.line(flow.depth, &format!("let {name} = helper{}({arguments});", helper.number));
        self.scope.push(Variable::fixed(&name, Level::Any));
    }

    fn branch(&mut self, flow: Flow, level: Level) {
        let condition = self.condition(level, 2);
        self.line(flow.depth, &format!("if {condition} {{"));
        self.block(flow.inside(level), true);
        if self.rng.bool() {
            self.line(flow.depth, "} else {");
            self.block(flow.inside(level), true);
        }
        self.line(flow.depth, "}");
    }

    fn switch(&mut self, flow: Flow, level: Level) {
        let selector = self.word(level, 1);
        self.line(flow.depth, &format!("switch {selector} % 6 {{"));
        let mut cases = ["default", "case 0", "case 1, 4", "case 3"];
        let cases = &mut cases[..self.rng.usize(1..=4)];
        self.rng.shuffle(cases);
        for case in cases {
            self.line(flow.depth, &format!("{case} {{"));
            self.block(Flow { breaks: true, ..flow.inside(level) }, true);
            self.line(flow.depth, "}");
        }
        self.line(flow.depth, "}");
    }

    fn repeat(&mut self, flow: Flow, level: Level) {
        let inner =
            Flow { breaks: true, continues: true, loops: flow.loops + 1, ..flow.inside(level) };
        let (counter, limit, outer) = (self.name(), self.word(level, 1), self.scope.len());
        let (form, limit) = (self.rng.u32(..4), format!("{limit} % 4"));
        let opening = match form {
            0 => format!("var {counter} = 0u; loop {{"),
            1 => format!("var {counter} = 0u; while {counter} <= {limit} {{ {counter}++;"),
            2 if level != Level::Proven => {
                format!(
                    "for (var {counter} = lane; {counter} < 2 * LANES + 3; {counter} += LANES + 1) {{"
                )
            }
            _ => format!("for (var {counter} = 0u; {counter} <= {limit}; {counter}++) {{"),
        };
        self.line(flow.depth, &opening);
        let steps = if inner.together { Level::Proven } else { Level::Uniform };
        self.scope.push(Variable::fixed(&counter, steps));
        let may_jump = form > 0 && self.one_in(3);
        self.block(inner, may_jump);
        if form == 0 {
            self.line(flow.depth, &format!("continuing {{ {counter}++;"));
            self.block(Flow { breaks: false, continues: false, returns: false, ..inner }, false);
            self.line(flow.depth, &format!("break if {counter} > {limit}; }}"));
        }
        self.scope.truncate(outer);
        self.line(flow.depth, "}");
    }
}
