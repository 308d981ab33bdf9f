//! Writes a function with one operation a line.
//!
//! No operation gets a constant as an operand: the constant goes through a `let` first. So the
//! text has no constant expression whose overflow or range a compiler could object to, and every
//! operation has its run-time meaning. Drivers fold the `let`s away.

use std::fmt::{self, Write};

use naga::{
    AtomicFunction, Barrier,
    BinaryOperator::{ShiftLeft, ShiftRight},
    Block, CollectiveOperation, Direction, Expression, Function, GatherMode, Literal,
    RelationalFunction, Statement, SwitchCase, SwitchValue, TypeInner, UnaryOperator,
    back::binary_operation_str,
    common::wgsl::{TryToWgsl, TypeContext},
    valid::FunctionInfo,
};

use super::{Writer, built_in, literal, name};
use crate::admit::ir::{self, Value};

type Text = Result<String, fmt::Error>;

const COMPONENTS: [char; 4] = ['x', 'y', 'z', 'w'];

/// Writes `function` from its parameters on, with `preamble` as its first lines.
pub(super) fn write(
    writer: &Writer<'_>,
    out: &mut String,
    function: &Function,
    info: &FunctionInfo,
    preamble: &str,
) -> fmt::Result {
    out.push('(');
    for (index, argument) in function.arguments.iter().enumerate() {
        out.push_str(if index > 0 { ", " } else { "" });
        built_in(out, &argument.binding)?;
        write!(
            out,
            "{}: {}",
            name("parameter", index, &argument.name),
            writer.type_to_string(argument.ty)
        )?;
    }
    out.push(')');
    if let Some(result) = &function.result {
        write!(out, " -> {}", writer.type_to_string(result.ty))?;
    }
    write!(out, " {{\n{preamble}")?;
    let terms = vec![None; function.expressions.len()];
    let mut body = Body { writer, function, info, out, terms, depth: 1, names: 0 };
    for (handle, local) in function.local_variables.iter() {
        let (name, ty) =
            (name("local", handle.index(), &local.name), writer.type_to_string(local.ty));
        let init =
            local.init.map(|init| writer.constant(&function.expressions, init)).transpose()?;
        body.line(format_args!(
            "var {name}: {ty}{};",
            init.map(|init| format!(" = {init}")).unwrap_or_default()
        ))?;
    }
    body.block(&function.body)?;
    writeln!(out, "}}")
}

/// How an expression is named once it has been emitted. A pointer is named by a reference.
#[derive(Clone)]
struct Term {
    text: String,
    constant: bool,
}

struct Body<'a> {
    writer: &'a Writer<'a>,
    function: &'a Function,
    info: &'a FunctionInfo,
    out: &'a mut String,
    /// The emitted expressions, by index.
    terms: Vec<Option<Term>>,
    depth: usize,
    /// The `let`s and `const`s so far.
    names: usize,
}

impl<'a> Body<'a> {
    fn line(&mut self, text: impl fmt::Display) -> fmt::Result {
        writeln!(self.out, "{:\t<1$}{text}", "", self.depth.min(8))
    }

    /// Writes `head`, then `contents` in braces.
    fn braced(
        &mut self,
        head: impl fmt::Display,
        contents: impl FnOnce(&mut Self) -> fmt::Result,
    ) -> fmt::Result {
        self.line(format_args!("{head} {{"))?;
        self.depth += 1;
        contents(self)?;
        self.depth -= 1;
        self.line('}')
    }

    fn declare(&mut self, keyword: &str, text: &str) -> Text {
        self.names += 1;
        let name = format!("e{}", self.names);
        self.line(format_args!("{keyword} {name} = {text};"))?;
        Ok(name)
    }

    fn ty(&self, value: Value) -> &'a TypeInner {
        self.info[value].ty.inner_with(&self.writer.module.types)
    }

    fn term(&self, value: Value) -> Result<Term, fmt::Error> {
        if let Some(term) = &self.terms[value.index()] {
            return Ok(term.clone());
        }
        let text = match self.function.expressions[value] {
            Expression::GlobalVariable(global) => {
                name("global", global.index(), &self.writer.module.global_variables[global].name)
            }
            Expression::LocalVariable(local) => {
                name("local", local.index(), &self.function.local_variables[local].name)
            }
            Expression::FunctionArgument(index) => {
                let name = name(
                    "parameter",
                    index as usize,
                    &self.function.arguments[index as usize].name,
                );
                if self.ty(value).pointer_space().is_some() { format!("(*{name})") } else { name }
            }
            _ => {
                return Ok(Term {
                    text: self.writer.constant(&self.function.expressions, value)?,
                    constant: true,
                });
            }
        };
        Ok(Term { text, constant: false })
    }

    /// `value` where it is only passed on, so that it may be a constant.
    fn plain(&self, value: Value) -> Text {
        let Term { text, .. } = self.term(value)?;
        Ok(if self.ty(value).pointer_space().is_some() { format!("&{text}") } else { text })
    }

    fn plain_list(&self, values: &[Value]) -> Text {
        Ok(values.iter().map(|&value| self.plain(value)).collect::<Result<Vec<_>, _>>()?.join(", "))
    }

    /// `value` where something is computed from it.
    fn operand(&mut self, value: Value) -> Text {
        match self.term(value)? {
            Term { text, constant: true } => self.declare("let", &text),
            Term { .. } => self.plain(value),
        }
    }

    fn call(&mut self, function: impl fmt::Display, arguments: Vec<Value>) -> Text {
        let arguments: Result<Vec<_>, _> =
            arguments.into_iter().map(|value| self.operand(value)).collect();
        Ok(format!("{function}({})", arguments?.join(", ")))
    }

    fn emit(&mut self, value: Value) -> fmt::Result {
        let expression = &self.function.expressions[value];
        let operands = ir::operands(expression);
        let ty = || self.writer.type_resolution_to_string(&self.info[value].ty);
        let text = match *expression {
            // An access has no effect, and naming it would copy all that it reaches.
            Expression::Access { base, index } => {
                let text = format!("{}[{}]", self.term(base)?.text, self.operand(index)?);
                self.terms[value.index()] = Some(Term { text, constant: false });
                return Ok(());
            }
            Expression::AccessIndex { base, index } => {
                let Term { text, constant } = self.term(base)?;
                let text = text + &self.part(base, index);
                self.terms[value.index()] = Some(Term { text, constant });
                return Ok(());
            }
            // A table of constants stays one, so that it is not built anew at each use. It names no
            // other `const`, because naga no longer takes one for a constant once a `let` has.
            Expression::Compose { .. } | Expression::Splat { .. } => {
                let (text, constant) = match self.writer.constant(&self.function.expressions, value)
                {
                    Ok(text) => (text, true),
                    Err(fmt::Error) => {
                        (format!("{}({})", ty(), self.plain_list(&operands)?), false)
                    }
                };
                let text = self.declare(if constant { "const" } else { "let" }, &text)?;
                self.terms[value.index()] = Some(Term { text, constant });
                return Ok(());
            }
            Expression::Load { pointer } if self.is_atomic(pointer) => {
                self.call("atomicLoad", operands)?
            }
            Expression::Load { pointer } => self.term(pointer)?.text,
            Expression::Swizzle { size, vector, pattern } => {
                let components =
                    pattern[..size as usize].iter().map(|&part| COMPONENTS[part as usize]);
                format!("{}.{}", self.term(vector)?.text, components.collect::<String>())
            }
            Expression::Unary { op: UnaryOperator::Negate, expr } => {
                format!("-{}", self.operand(expr)?)
            }
            Expression::Unary { op: UnaryOperator::LogicalNot, expr } => {
                format!("!{}", self.operand(expr)?)
            }
            Expression::Unary { op: UnaryOperator::BitwiseNot, expr } => {
                format!("~{}", self.operand(expr)?)
            }
            // WGSL takes a count modulo 32, and naga leaves that to drivers, which need not.
            Expression::Binary { op: op @ (ShiftLeft | ShiftRight), left, right } => {
                let (left, count) = (self.operand(left)?, self.operand(right)?);
                let ty = self.writer.type_resolution_to_string(&self.info[right].ty);
                format!("{left} {} ({count} & {ty}(31))", binary_operation_str(op))
            }
            Expression::Binary { op, left, right } => {
                format!(
                    "{} {} {}",
                    self.operand(left)?,
                    binary_operation_str(op),
                    self.operand(right)?
                )
            }
            Expression::Select { .. } => self.call("select", operands)?,
            Expression::Relational { fun: RelationalFunction::All, .. } => {
                self.call("all", operands)?
            }
            Expression::Relational { fun: RelationalFunction::Any, .. } => {
                self.call("any", operands)?
            }
            Expression::Math { fun, .. } => {
                self.call(fun.try_to_wgsl().ok_or(fmt::Error)?, operands)?
            }
            Expression::As { .. } => self.call(ty(), operands)?,
            Expression::Bitcast { .. } => self.call(format!("bitcast<{}>", ty()), operands)?,
            Expression::ArrayLength(_) => self.call("arrayLength", operands)?,
            _ => return Err(fmt::Error),
        };
        let from_built_in = matches!(expression, Expression::Math { .. });
        self.bind(value, &text, from_built_in)
    }

    /// Names the value of `text`. WGSL cannot name the structs that built-ins return, so those are
    /// copied into the ones that the module declares for them.
    fn bind(&mut self, value: Value, text: &str, from_built_in: bool) -> fmt::Result {
        let mut text = self.declare("let", text)?;
        if let (true, TypeInner::Struct { members, .. }) = (from_built_in, self.ty(value)) {
            let members = members.iter().flat_map(|member| &member.name);
            let members: Vec<_> = members.map(|member| format!("{text}.{member}")).collect();
            let ty = self.writer.type_resolution_to_string(&self.info[value].ty);
            text = self.declare("let", &format!("{ty}({})", members.join(", ")))?;
        }
        self.terms[value.index()] = Some(Term { text, constant: false });
        Ok(())
    }

    fn is_atomic(&self, pointer: Value) -> bool {
        self.ty(pointer).is_atomic_pointer(&self.writer.module.types)
    }

    /// What picks part `index` of `base`.
    fn part(&self, base: Value, index: u32) -> String {
        let whole = match self.ty(base) {
            TypeInner::Pointer { base, .. } => &self.writer.module.types[*base].inner,
            value => value,
        };
        match whole {
            TypeInner::Struct { members, .. } => {
                format!(".{}", name("member", index as usize, &members[index as usize].name))
            }
            TypeInner::Vector { .. } | TypeInner::ValuePointer { .. } => {
                format!(".{}", COMPONENTS[index as usize])
            }
            _ => format!("[{index}u]"),
        }
    }

    fn block(&mut self, block: &Block) -> fmt::Result {
        block.iter().try_for_each(|statement| self.statement(statement))
    }

    fn statement(&mut self, statement: &Statement) -> fmt::Result {
        let inputs = ir::inputs(statement);
        let call = match *statement {
            Statement::Emit(ref range) => {
                return range.clone().try_for_each(|value| self.emit(value));
            }
            // Names are unique, so a block needs no braces, and spends none of the allowed depth.
            Statement::Block(ref block) => return self.block(block),
            Statement::If { condition, ref accept, ref reject } => {
                self.braced(format!("if {}", self.plain(condition)?), |body| body.block(accept))?;
                return if reject.is_empty() {
                    Ok(())
                } else {
                    self.braced("else", |body| body.block(reject))
                };
            }
            Statement::Switch { selector, ref cases } => {
                return self
                    .braced(format!("switch {}", self.plain(selector)?), |body| body.cases(cases));
            }
            Statement::Loop { ref body, ref continuing, break_if } => {
                return self.braced("loop", |this| {
                    this.block(body)?;
                    this.braced("continuing", |this| {
                        this.block(continuing)?;
                        break_if.map_or(Ok(()), |value| {
                            this.line(format!("break if {};", this.plain(value)?))
                        })
                    })
                });
            }
            Statement::Break => return self.line("break;"),
            Statement::Continue => return self.line("continue;"),
            Statement::Return { value: None } => return self.line("return;"),
            Statement::Return { value: Some(value) } => {
                return self.line(format!("return {};", self.plain(value)?));
            }
            Statement::Store { pointer, value } if !self.is_atomic(pointer) => {
                return self.line(format!(
                    "{} = {};",
                    self.term(pointer)?.text,
                    self.plain(value)?
                ));
            }
            Statement::Store { .. } => format!("atomicStore({})", self.plain_list(&inputs)?),
            Statement::ControlBarrier(scope) | Statement::MemoryBarrier(scope) => {
                let all = [
                    (Barrier::STORAGE, "storage"),
                    (Barrier::WORK_GROUP, "workgroup"),
                    (Barrier::TEXTURE, "texture"),
                ];
                let mut wanted = all.into_iter().filter(|(flag, _)| scope.contains(*flag));
                return wanted
                    .try_for_each(|(_, memory)| self.line(format_args!("{memory}Barrier();")));
            }
            Statement::Call { function, .. } => {
                let name = name(
                    "function",
                    function.index(),
                    &self.writer.module.functions[function].name,
                );
                format!("{name}({})", self.plain_list(&inputs)?)
            }
            Statement::Atomic { fun, .. } => {
                format!("atomic{}({})", atomic(fun), self.plain_list(&inputs)?)
            }
            Statement::WorkGroupUniformLoad { .. } => self.call("workgroupUniformLoad", inputs)?,
            Statement::SubgroupBallot { predicate: None, .. } => "subgroupBallot(true)".into(),
            Statement::SubgroupBallot { .. } => self.call("subgroupBallot", inputs)?,
            Statement::SubgroupCollectiveOperation { op, collective_op, .. } => {
                let scan = match collective_op {
                    CollectiveOperation::Reduce => "",
                    CollectiveOperation::InclusiveScan => "Inclusive",
                    CollectiveOperation::ExclusiveScan => "Exclusive",
                };
                self.call(format!("subgroup{scan}{op:?}"), inputs)?
            }
            // The source of a broadcast has to stay a constant.
            Statement::SubgroupGather {
                mode: mode @ (GatherMode::Broadcast(_) | GatherMode::QuadBroadcast(_)),
                ..
            } => {
                format!("{}({})", gather(mode), self.plain_list(&inputs)?)
            }
            Statement::SubgroupGather { mode, .. } => self.call(gather(mode), inputs)?,
            _ => return Err(fmt::Error),
        };
        match ir::result(statement) {
            Some(result) => self.bind(result, &call, matches!(statement, Statement::Atomic { .. })),
            None => self.line(format_args!("{call};")),
        }
    }

    /// naga gives each selector a case of its own, which falls through to the one with the body.
    fn cases(&mut self, cases: &[SwitchCase]) -> fmt::Result {
        for clause in cases.split_inclusive(|case| !case.fall_through) {
            let selectors = clause.iter().map(|case| match case.value {
                SwitchValue::I32(value) => literal(Literal::I32(value)),
                SwitchValue::U32(value) => literal(Literal::U32(value)),
                SwitchValue::Default => Ok("default".into()),
            });
            let head = format!("case {}:", selectors.collect::<Result<Vec<_>, _>>()?.join(", "));
            self.braced(head, |body| clause.iter().try_for_each(|case| body.block(&case.body)))?;
        }
        Ok(())
    }
}

fn atomic(function: AtomicFunction) -> &'static str {
    match function {
        AtomicFunction::Add => "Add",
        AtomicFunction::Subtract => "Sub",
        AtomicFunction::And => "And",
        AtomicFunction::InclusiveOr => "Or",
        AtomicFunction::ExclusiveOr => "Xor",
        AtomicFunction::Min => "Min",
        AtomicFunction::Max => "Max",
        AtomicFunction::Exchange { compare: None } => "Exchange",
        AtomicFunction::Exchange { compare: Some(_) } => "CompareExchangeWeak",
    }
}

fn gather(mode: GatherMode) -> &'static str {
    match mode {
        GatherMode::BroadcastFirst => "subgroupBroadcastFirst",
        GatherMode::Broadcast(_) => "subgroupBroadcast",
        GatherMode::Shuffle(_) => "subgroupShuffle",
        GatherMode::ShuffleDown(_) => "subgroupShuffleDown",
        GatherMode::ShuffleUp(_) => "subgroupShuffleUp",
        GatherMode::ShuffleXor(_) => "subgroupShuffleXor",
        GatherMode::QuadBroadcast(_) => "quadBroadcast",
        GatherMode::QuadSwap(Direction::X) => "quadSwapX",
        GatherMode::QuadSwap(Direction::Y) => "quadSwapY",
        GatherMode::QuadSwap(Direction::Diagonal) => "quadSwapDiagonal",
    }
}
