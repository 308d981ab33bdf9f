//! Lowers expressions to their scalars.

use std::rc::Rc;

use naga::{
    Arena, BinaryOperator, Expression, Handle, Literal, Module, RelationalFunction, Scalar,
    ScalarKind, TypeInner, UnaryOperator,
};

use super::{
    Lowered, Lowering,
    flow::Frame,
    ir::{Binary, Kind, Sign, Unary, Value},
    kind_of,
    place::{self, Place},
    scalar_of, sign_of,
};

/// The scalar at `position`, where a lone scalar stands for a vector of itself.
pub(super) fn nth(scalars: &[Value], position: usize) -> Value {
    scalars[position % scalars.len()]
}

impl Lowering<'_> {
    /// An expression that has been evaluated, or that needs no evaluating.
    pub(super) fn operand(&mut self, frame: &Frame<'_>, handle: Handle<Expression>) -> Lowered {
        let expressions = &frame.scope.function.expressions;
        frame.expressions[handle.index()].clone().unwrap_or_else(|| match expressions[handle] {
            Expression::FunctionArgument(position) => frame.arguments[position as usize].clone(),
            Expression::GlobalVariable(global) => Lowered::Pointer(self.globals[&global].clone()),
            Expression::LocalVariable(local) => {
                Lowered::Pointer(frame.locals[local.index()].clone())
            }
            _ => Lowered::Scalars(self.constant(frame.scope.module, expressions, handle)),
        })
    }

    pub(super) fn scalars(&mut self, frame: &Frame<'_>, handle: Handle<Expression>) -> Rc<[Value]> {
        let Lowered::Scalars(scalars) = self.operand(frame, handle) else {
            unreachable!("it is validated as a value")
        };
        scalars
    }

    pub(super) fn scalar(&mut self, frame: &Frame<'_>, handle: Handle<Expression>) -> Value {
        self.scalars(frame, handle)[0]
    }

    pub(super) fn place(&mut self, frame: &Frame<'_>, handle: Handle<Expression>) -> Place {
        let Lowered::Pointer(place) = self.operand(frame, handle) else {
            unreachable!("it is validated as a pointer")
        };
        place
    }

    /// A constant expression, which naga has folded to literals.
    pub(super) fn constant(
        &mut self,
        module: &Module,
        arena: &Arena<Expression>,
        handle: Handle<Expression>,
    ) -> Rc<[Value]> {
        match arena[handle] {
            Expression::Literal(literal) => Rc::new([match literal {
                Literal::F32(value) => self.build.float(value),
                Literal::F16(value) => self.build.float(value.into()),
                Literal::U32(value) => self.build.int(value),
                Literal::I32(value) => self.build.int(value.cast_unsigned()),
                Literal::Bool(truth) => self.build.constant(Kind::Bool, truth.into()),
                other => unreachable!("admission refuses {other:?}"),
            }]),
            Expression::Constant(named) => {
                self.constant(module, &module.global_expressions, module.constants[named].init)
            }
            Expression::ZeroValue(ty) => self.zero(module, &module.types[ty].inner),
            Expression::Splat { size, value } => {
                self.constant(module, arena, value).repeat(size as usize).into()
            }
            Expression::Compose { ref components, .. } => components
                .iter()
                .map(|&part| self.constant(module, arena, part))
                .collect::<Vec<_>>()
                .concat()
                .into(),
            ref other => unreachable!("{other:?} is not a constant"),
        }
    }

    pub(super) fn expression(&mut self, frame: &Frame<'_>, handle: Handle<Expression>) -> Lowered {
        let (scope, module) = (frame.scope, frame.scope.module);
        let scalars = match scope.function.expressions[handle] {
            Expression::Access { base, index } => {
                let index = self.scalar(frame, index);
                return self.access(frame, handle, base, index);
            }
            Expression::AccessIndex { base, index } => {
                let index = self.build.int(index);
                return self.access(frame, handle, base, index);
            }
            Expression::Load { pointer } => {
                let place = self.place(frame, pointer);
                return Lowered::Scalars(self.load(module, &place, scope.type_of(handle)));
            }
            Expression::Compose { ref components, .. } => components
                .iter()
                .map(|&part| self.scalars(frame, part))
                .collect::<Vec<_>>()
                .concat(),
            Expression::Splat { size, value } => vec![self.scalar(frame, value); size as usize],
            Expression::Swizzle { size, vector, pattern } => {
                let vector = self.scalars(frame, vector);
                pattern[..size as usize].iter().map(|part| vector[part.index() as usize]).collect()
            }
            Expression::Unary { op, expr } => {
                self.scalars(frame, expr).iter().map(|&operand| self.unary(op, operand)).collect()
            }
            Expression::Binary { op, left, right } => {
                let types = [left, right].map(|operand| scope.type_of(operand));
                let (left, right) = (self.scalars(frame, left), self.scalars(frame, right));
                self.binary(op, types, &left, &right)
            }
            Expression::Select { condition, accept, reject } => {
                let [condition, accept, reject] =
                    [condition, accept, reject].map(|each| self.scalars(frame, each));
                (0..accept.len())
                    .map(|at| self.build.select(nth(&condition, at), accept[at], reject[at]))
                    .collect()
            }
            Expression::Relational { fun, argument } => {
                let op = if fun == RelationalFunction::All { Binary::And } else { Binary::Or };
                let truths = self.scalars(frame, argument);
                vec![
                    truths[1..]
                        .iter()
                        .fold(truths[0], |all, &next| self.build.binary(op, all, next)),
                ]
            }
            Expression::Math { fun, arg, arg1, arg2, arg3 } => {
                let arguments = [arg].into_iter().chain(arg1).chain(arg2).chain(arg3);
                let arguments: Vec<_> =
                    arguments.map(|argument| self.scalars(frame, argument)).collect();
                let results = self.builtin(fun, scope.type_of(arg), &arguments);
                self.rounded(module, scope.type_of(handle), results)
            }
            Expression::As { expr, target } => {
                let source = scalar_of(scope.type_of(expr));
                self.scalars(frame, expr)
                    .iter()
                    .map(|&value| self.convert(value, source, target))
                    .collect()
            }
            Expression::Bitcast { expr, ty } => {
                let value = self.scalars(frame, expr);
                self.bitcast(
                    &value,
                    scalar_of(scope.type_of(expr)),
                    scalar_of(&module.types[ty].inner),
                )
            }
            ref other => unreachable!("the rewrite leaves no {other:?}"),
        };
        Lowered::Scalars(scalars.into())
    }

    fn access(
        &mut self,
        frame: &Frame<'_>,
        access: Handle<Expression>,
        base: Handle<Expression>,
        index: Value,
    ) -> Lowered {
        let (module, ty) = (frame.scope.module, frame.scope.type_of(base));
        match self.operand(frame, base) {
            Lowered::Pointer(place) => {
                let pointee = ty.pointer_base_type().expect("it is a pointer");
                Lowered::Pointer(self.component(
                    module,
                    &place,
                    pointee.inner_with(&module.types),
                    index,
                ))
            }
            Lowered::Scalars(value) => Lowered::Scalars(match self.build.known(index) {
                Some(known) if Some(known) < ty.components() => {
                    let start = place::scalar_offset(module, ty, known) as usize;
                    value[start..]
                        [..place::scalar_count(module, frame.scope.type_of(access)) as usize]
                        .into()
                }
                _ => self.element(module, value, ty, index),
            }),
        }
    }

    /// Rounds those of `values` that are an `f16` in `ty`.
    fn rounded(&mut self, module: &Module, ty: &TypeInner, values: Vec<Value>) -> Vec<Value> {
        values
            .into_iter()
            .zip(place::scalars(module, ty))
            .map(|(value, (_, scalar))| self.round(value, scalar))
            .collect()
    }

    pub(super) fn round(&mut self, value: Value, scalar: Scalar) -> Value {
        if scalar == Scalar::F16 { self.library("f16_round", &[value]) } else { value }
    }

    fn unary(&mut self, op: UnaryOperator, operand: Value) -> Value {
        match (op, self.build.kind(operand)) {
            (UnaryOperator::LogicalNot, _) => self.build.unary(Unary::Not, operand),
            (UnaryOperator::BitwiseNot, _) => self.build.with(Binary::Xor, operand, u32::MAX),
            (UnaryOperator::Negate, Kind::Float) => self.build.unary(Unary::Negate, operand),
            (UnaryOperator::Negate, _) => {
                let zero = self.build.int(0);
                self.build.binary(Binary::Subtract, zero, operand)
            }
        }
    }

    fn binary(
        &mut self,
        op: BinaryOperator,
        types: [&TypeInner; 2],
        left: &[Value],
        right: &[Value],
    ) -> Vec<Value> {
        let scalar = scalar_of(types[0]);
        // The rows of the left side, if this is a product of matrices. A vector there is one row.
        let rows = match types {
            [TypeInner::Scalar(_), _] | [_, TypeInner::Scalar(_)] => None,
            [TypeInner::Matrix { rows, .. }, _] => Some(*rows as usize),
            [_, TypeInner::Matrix { .. }] => Some(1),
            _ => None,
        };
        let Some(rows) = rows.filter(|_| op == BinaryOperator::Multiply) else {
            let each = 0..left.len().max(right.len());
            return each
                .map(|at| self.arithmetic(op, scalar, nth(left, at), nth(right, at)))
                .collect();
        };
        let mut product = Vec::new();
        for column in right.chunks(left.len() / rows) {
            for row in 0..rows {
                let row: Vec<_> = left[row..].iter().step_by(rows).copied().collect();
                let sum = self.dot(&row, column);
                product.push(self.round(sum, scalar));
            }
        }
        product
    }

    fn arithmetic(
        &mut self,
        op: BinaryOperator,
        scalar: Scalar,
        left: Value,
        right: Value,
    ) -> Value {
        use BinaryOperator as Naga;
        let (build, sign, float) =
            (&mut self.build, sign_of(scalar), kind_of(scalar) == Kind::Float);
        let value = match op {
            Naga::Add => build.binary(Binary::Add, left, right),
            Naga::Subtract => build.binary(Binary::Subtract, left, right),
            Naga::Multiply => build.binary(Binary::Multiply, left, right),
            Naga::Divide if float => build.binary(Binary::Divide, left, right),
            Naga::Divide => build.quotient(sign, left, right),
            Naga::Modulo if float => self.library("remainder", &[left, right]),
            Naga::Modulo => build.remainder(sign, left, right),
            Naga::And | Naga::LogicalAnd => build.binary(Binary::And, left, right),
            Naga::InclusiveOr | Naga::LogicalOr => build.binary(Binary::Or, left, right),
            Naga::ExclusiveOr => build.binary(Binary::Xor, left, right),
            Naga::ShiftLeft => build.binary(Binary::ShiftLeft, left, right),
            Naga::ShiftRight => build.binary(Binary::ShiftRight(sign), left, right),
            Naga::Equal => return build.binary(Binary::Equal, left, right),
            Naga::NotEqual => {
                let equal = build.binary(Binary::Equal, left, right);
                return build.unary(Unary::Not, equal);
            }
            Naga::Less => return build.binary(Binary::Less(sign), left, right),
            Naga::LessEqual => return build.binary(Binary::LessEqual(sign), left, right),
            Naga::Greater => return build.binary(Binary::Less(sign), right, left),
            Naga::GreaterEqual => return build.binary(Binary::LessEqual(sign), right, left),
        };
        self.round(value, scalar)
    }

    fn convert(&mut self, value: Value, source: Scalar, target: Scalar) -> Value {
        let build = &mut self.build;
        match (kind_of(source), kind_of(target)) {
            _ if source == target => value,
            (Kind::Int, Kind::Int) => value,
            (Kind::Float, Kind::Float) => self.round(value, target),
            (Kind::Bool, kind) => {
                let one = if kind == Kind::Float { build.float(1.0) } else { build.int(1) };
                let zero = build.constant(kind, 0);
                build.select(value, one, zero)
            }
            (kind, Kind::Bool) => {
                let zero = build.constant(kind, 0);
                self.arithmetic(BinaryOperator::NotEqual, source, value, zero)
            }
            (Kind::Int, Kind::Float) => {
                let float = build.unary(Unary::FromInt(sign_of(source)), value);
                self.round(float, target)
            }
            // WGSL saturates at the largest integer that the float's type can hold.
            (Kind::Float, Kind::Int) => {
                let limit = if target.kind == ScalarKind::Uint {
                    4_294_967_296f32
                } else {
                    2_147_483_648f32
                };
                let largest =
                    build.float(if source == Scalar::F16 { 65504.0 } else { limit.next_down() });
                let mut value = build.binary(Binary::Min(Sign::Signed), value, largest);
                if source == Scalar::F16 {
                    let least = build.float(-65504.0);
                    value = build.binary(Binary::Max(Sign::Signed), value, least);
                }
                build.unary(Unary::ToInt(sign_of(target)), value)
            }
        }
    }

    fn bitcast(&mut self, value: &[Value], source: Scalar, target: Scalar) -> Vec<Value> {
        if source == target {
            return value.into();
        }
        let words: Vec<_> = match source {
            Scalar::F16 => {
                value.chunks(2).map(|pair| self.library("pack_2x16_float", pair)).collect()
            }
            Scalar::F32 => value.iter().map(|&float| self.build.bits(float)).collect(),
            _ => value.into(),
        };
        match target {
            Scalar::F16 => words
                .iter()
                .flat_map(|&word| self.call_library("unpack_2x16_float", &[word]))
                .collect(),
            Scalar::F32 => {
                words.iter().map(|&word| self.build.unary(Unary::FromBits, word)).collect()
            }
            _ => words,
        }
    }
}
