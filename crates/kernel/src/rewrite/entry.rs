//! The new entry point: it calls the author's with the ids of the whole job, then reports.

use naga::{
    AtomicFunction, BinaryOperator as Op, Binding, BuiltIn, Expression, Function, FunctionArgument,
    GlobalVariable, Handle, RelationalFunction, Scalar, Span, Statement, Type, TypeInner,
    VectorSize,
};

use super::{
    Effects, Rewriter,
    builder::{Builder, Value},
    faults::STRAYED,
    globals,
};
use crate::abi::{ENTRY, Parameter, Status};

/// Makes `body`, the copy of the author's entry point, an ordinary function that a new one calls.
pub(super) fn wrap(rewriter: &mut Rewriter<'_>, mut body: Function, effects: Effects) {
    let module = &mut rewriter.module;
    let word = globals::word(module);
    let triple = globals::unnamed(module, Scalar::U32.to_inner_vector(VectorSize::Tri));
    let signature = Function { name: Some(ENTRY.into()), ..Function::default() };
    let mut entry = Entry { new: Builder::new(signature, rewriter.globals.parameters), word };

    let own_group = entry.built_in(BuiltIn::WorkGroupId, triple);
    let local = entry.built_in(BuiltIn::LocalInvocationId, triple);
    let new = &mut entry.new;
    let origin = new.parameter(Parameter::Origin, None);
    let group = new.binary(own_group, Op::Add, origin);
    let components = rewriter.variant.workgroup_size.map(|len| new.u32(len)).into();
    let size = new.value(Expression::Compose { ty: triple, components });
    let corner = new.binary(group, Op::Multiply, size);
    let global = new.binary(corner, Op::Add, local);
    // The ids of the padding may wrap around, so it is the distance to the end that is compared.
    let last = new.parameter(Parameter::LastInvocation, None);
    let room = new.binary(last, Op::Subtract, corner);
    let inside = entry.all(local, Op::LessEqual, room);

    if let Some(key) = rewriter.globals.key {
        let (index, one) = (entry.built_in(BuiltIn::LocalInvocationIndex, word), entry.new.u32(1));
        let new = &mut entry.new;
        let axis = |index| new.value(Expression::AccessIndex { base: group, index });
        let mut components = Vec::from([2, 1, 0].map(axis));
        components.push(new.binary(index, Op::Add, one));
        let own =
            new.value(Expression::Compose { ty: module.global_variables[key].ty, components });
        let key = new.global(key);
        new.store(key, own);
    }

    let burns = rewriter.signals.is_none() && rewriter.costs.burns_fuel();
    let fill = |new: &mut Builder, tank| {
        let fuel = new.parameter(Parameter::Workgroups, Some(Parameter::FUEL));
        new.store(tank, fuel);
        tank
    };
    if burns {
        let tank = entry.new.global(rewriter.globals.tank);
        fill(&mut entry.new, tank);
    }

    let mut counts_workgroups = false;
    let mut supply = |entry: &mut Entry, binding: &Option<Binding>, ty| match *binding {
        Some(Binding::BuiltIn(BuiltIn::GlobalInvocationId)) => global,
        Some(Binding::BuiltIn(BuiltIn::WorkGroupId)) => group,
        Some(Binding::BuiltIn(BuiltIn::NumWorkGroups)) => {
            counts_workgroups = true;
            entry.new.parameter(Parameter::Workgroups, None)
        }
        Some(Binding::BuiltIn(other)) => entry.built_in(other, ty),
        // The author's parameters are all built-in values, so this is the common tank.
        _ => {
            let tank = entry.new.local(word);
            fill(&mut entry.new, tank)
        }
    };
    let arguments = body.arguments.iter_mut().map(|FunctionArgument { ty, binding, .. }| {
        let TypeInner::Struct { members, .. } = &module.types[*ty].inner else {
            return supply(&mut entry, &binding.take(), *ty);
        };
        let components =
            members.iter().map(|member| supply(&mut entry, &member.binding, member.ty));
        let components = components.collect();
        entry.new.value(Expression::Compose { ty: *ty, components })
    });
    let arguments = arguments.collect();

    // Padding does nothing, unless the rest of its workgroup could notice that.
    body.name = Some("kernel".into());
    let function = module.functions.append(body, Span::UNDEFINED);
    let call = Statement::Call { function, arguments, result: None };
    if effects.synchronises || counts_workgroups || rewriter.kernel.admitted.features.subgroups {
        entry.new.push(call);
    } else {
        entry.new.when(inside, |new| new.push(call));
    }

    // Padding may run past the end unremarked, but not stray into another task's rows.
    let new = &mut entry.new;
    let fault = new.global(rewriter.globals.fault);
    let (fault, one, strayed) = (new.load(fault), new.u32(1), new.u32(STRAYED));
    let least = new.select(inside, one, strayed);
    let mut faulted = new.binary(fault, Op::GreaterEqual, least);
    let (status, fault) = (rewriter.globals.status, new.tagged(fault));
    if burns {
        // What an invocation does once its fuel has run out is not the author's doing.
        let overrun = new.global(rewriter.globals.overrun);
        let (overrun, none) = (new.load(overrun), new.u32(0));
        let [ran_dry, lasted] = [Op::NotEqual, Op::Equal].map(|op| new.binary(overrun, op, none));
        faulted = new.binary(faulted, Op::And, lasted);
        let overrun = new.tagged(overrun);
        entry.report(ran_dry, status, Status::OVERRUN_WORD, AtomicFunction::Max, overrun);
    }
    entry.report(faulted, status, Status::FAULT_WORD, AtomicFunction::Max, fault);

    // The first invocation of the dispatch's last workgroup leaves the mark.
    let own_groups = entry.built_in(BuiltIn::NumWorkGroups, triple);
    let index = entry.built_in(BuiltIn::LocalInvocationIndex, word);
    let (zero, ones) = (entry.new.u32(0), Expression::Splat { size: VectorSize::Tri, value: one });
    let (first, ones) = (entry.new.binary(index, Op::Equal, zero), entry.new.value(ones));
    let next_group = entry.new.binary(own_group, Op::Add, ones);
    let last = entry.all(next_group, Op::Equal, own_groups);
    let marks = entry.new.binary(first, Op::And, last);
    entry.report(marks, status, Status::MARKS_WORD, AtomicFunction::Add, one);

    module.entry_points[0].name = ENTRY.into();
    module.entry_points[0].function = entry.new.finish();
}

struct Entry {
    new: Builder,
    /// The type `u32`.
    word: Handle<Type>,
}

impl Entry {
    /// The value that the device gives for a built-in. Each may be declared only once.
    fn built_in(&mut self, built_in: BuiltIn, ty: Handle<Type>) -> Value {
        let binding = Some(Binding::BuiltIn(built_in));
        let arguments = &mut self.new.function.arguments;
        let position = arguments.iter().position(|known| known.binding == binding);
        let position = position.unwrap_or_else(|| {
            arguments.push(FunctionArgument { name: Some("id".into()), ty, binding });
            arguments.len() - 1
        });
        self.new.leaf(Expression::FunctionArgument(position as u32))
    }

    fn all(&mut self, left: Value, op: Op, right: Value) -> Value {
        let argument = self.new.binary(left, op, right);
        self.new.value(Expression::Relational { fun: RelationalFunction::All, argument })
    }

    /// Updates one word of the status, if `condition` holds.
    fn report(
        &mut self,
        condition: Value,
        status: Handle<GlobalVariable>,
        index: u32,
        fun: AtomicFunction,
        value: Value,
    ) {
        let ty = self.word;
        self.new.when(condition, |new| {
            let pointer = new.status_word(status, index);
            let result = Some(new.leaf(Expression::AtomicResult { ty, comparison: false }));
            new.push(Statement::Atomic { pointer, fun, value, result });
        });
    }
}
