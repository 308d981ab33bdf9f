//! Builds a function's graph, by the rules of the WGSL specification.

use naga::{AddressSpace, Block, Expression, Function, Module, Span, Statement, StorageAccess};

use super::{
    CALL, Output, Summary, Walked,
    graph::{Graph, Node, Trace},
};
use crate::admit::{
    flow::Exits,
    ir::{self, Value},
};

/// What a parameter points to, by its position, or after those a local variable.
type Variable = usize;

/// A place where paths meet, with a node for each variable that they may have changed.
#[derive(Clone, Default)]
struct Join(Vec<(Variable, Node)>);

struct Walk<'a> {
    module: &'a Module,
    function: &'a Function,
    callees: &'a [Summary],
    graph: Graph,
    needs: Vec<(Node, Span)>,
    /// The node of each expression, by index. A pointer's stands for its address.
    values: Vec<Node>,
    /// What each variable holds at this point.
    variables: Vec<Node>,
    result: Node,
    returns: Join,
    breaks: Join,
    continues: Join,
}

pub(super) fn function(module: &Module, function: &Function, callees: &[Summary]) -> Walked {
    let parameters = function.arguments.len();
    let mut graph = Graph::default();
    (0..=2 * parameters).for_each(|_| _ = graph.node([]));
    let values = function.expressions.iter().map(|(_, expression)| match *expression {
        Expression::FunctionArgument(position) => 1 + position as usize,
        _ => CALL,
    });
    let locals = function.local_variables.iter().map(|_| CALL);
    let pointers = function.arguments.iter().enumerate().filter(|(_, argument)| {
        module.types[argument.ty].inner.pointer_space() == Some(AddressSpace::Function)
    });
    let mut walk = Walk {
        module,
        function,
        callees,
        needs: Vec::new(),
        values: values.collect(),
        variables: (1 + parameters..=2 * parameters).chain(locals).collect(),
        result: graph.node([]),
        returns: Join(pointers.map(|(position, _)| (position, graph.node([]))).collect()),
        breaks: Join::default(),
        continues: Join::default(),
        graph,
    };
    if walk.block(&function.body, CALL).1.has(Exits::NEXT) {
        walk.returns.enter(&mut walk.graph, &walk.variables);
    }
    let mut contents = vec![None; parameters];
    walk.returns.0.iter().for_each(|&(position, node)| contents[position] = Some(node));
    Walked { graph: walk.graph, needs: walk.needs, result: walk.result, contents }
}

impl Join {
    /// Leads the current path here.
    fn enter(&self, graph: &mut Graph, variables: &[Node]) {
        self.0.iter().for_each(|&(variable, node)| graph.edge(node, variables[variable]));
    }

    /// Goes on from here.
    fn resume(&self, variables: &mut [Node]) {
        self.0.iter().for_each(|&(variable, node)| variables[variable] = node);
    }

    /// Another join of the same variables.
    fn like(&self, graph: &mut Graph) -> Self {
        Self(self.0.iter().map(|&(variable, _)| (variable, graph.node([]))).collect())
    }
}

impl Walk<'_> {
    /// Walks a block whose control flow is `flow`, and returns the control flow after it.
    fn block(&mut self, block: &Block, mut flow: Node) -> (Node, Exits) {
        let mut all = Exits::NEXT;
        for (statement, span) in block.span_iter() {
            let exits;
            (flow, exits) = self.statement(statement, *span, flow);
            all = all.then(exits);
            if !all.has(Exits::NEXT) {
                break;
            }
        }
        (flow, all)
    }

    fn statement(&mut self, statement: &Statement, span: Span, flow: Node) -> (Node, Exits) {
        match *statement {
            Statement::Block(ref block) => return self.block(block, flow),
            Statement::If { condition, ref accept, ref reject } => {
                let inside = self.decide(condition, span, flow);
                return self.branch(&[accept, reject], false, flow, inside);
            }
            Statement::Switch { selector, ref cases } => {
                let bodies = cases.iter().filter(|case| !case.fall_through).map(|case| &case.body);
                let inside = self.decide(selector, span, flow);
                return self.branch(&bodies.collect::<Vec<_>>(), true, flow, inside);
            }
            Statement::Loop { ref body, ref continuing, break_if } => {
                return self.repeat(body, continuing, break_if, span, flow);
            }
            Statement::Break => {
                self.breaks.enter(&mut self.graph, &self.variables);
                return (flow, Exits::BREAK);
            }
            Statement::Continue => {
                self.continues.enter(&mut self.graph, &self.variables);
                return (flow, Exits::CONTINUE);
            }
            Statement::Return { value } => {
                let value = self.depends(value, flow);
                self.graph.edge(self.result, value);
                self.returns.enter(&mut self.graph, &self.variables);
                return (flow, Exits::RETURN);
            }
            Statement::Emit(ref range) => range.clone().for_each(|value| self.emit(value, flow)),
            Statement::Store { pointer, value } => {
                let value = self.depends([value], flow);
                self.store(pointer, value);
            }
            Statement::Call { function, ref arguments, result } => {
                self.call(&self.callees[function.index()], arguments, result, flow);
            }
            Statement::ControlBarrier(_) | Statement::MemoryBarrier(_) => {
                self.needs.push((flow, span))
            }
            Statement::WorkGroupUniformLoad { pointer, result } => {
                self.needs.extend([(flow, span), (self.values[pointer.index()], span)]);
                self.values[result.index()] = flow;
            }
            // An atomic or a subgroup operation gives each invocation a result of its own.
            _ => {
                if let Some(result) = ir::result(statement) {
                    self.values[result.index()] = self.graph.cause(span);
                }
            }
        }
        (flow, Exits::NEXT)
    }

    /// A node that depends on `values` and on where they are used.
    fn depends(&mut self, values: impl IntoIterator<Item = Value>, flow: Node) -> Node {
        self.graph.node(values.into_iter().map(|value| self.values[value.index()]).chain([flow]))
    }

    fn emit(&mut self, value: Value, flow: Node) {
        let expression = &self.function.expressions[value];
        let node = self.depends(ir::operands(expression), flow);
        if let Expression::Load { pointer } = *expression {
            let contents = self.contents(pointer, self.function.expressions.get_span(value));
            self.graph.edge(node, contents);
        }
        self.values[value.index()] = node;
    }

    /// The function-scope variable into which `pointer` points, if it does.
    fn variable(&self, pointer: Value) -> Option<Variable> {
        match *ir::root(self.function, pointer) {
            Expression::LocalVariable(local) => Some(self.function.arguments.len() + local.index()),
            Expression::FunctionArgument(position) => {
                let ty = &self.module.types[self.function.arguments[position as usize].ty].inner;
                (ty.pointer_space() == Some(AddressSpace::Function)).then_some(position as usize)
            }
            _ => None,
        }
    }

    /// What `pointer` points to. At module scope, only what nobody can write is uniform.
    fn contents(&mut self, pointer: Value, span: Span) -> Node {
        let read_only = |space| match space {
            AddressSpace::Storage { access } => !access.contains(StorageAccess::STORE),
            other => other == AddressSpace::Uniform,
        };
        match (self.variable(pointer), ir::root(self.function, pointer)) {
            (Some(variable), _) => self.variables[variable],
            (_, &Expression::GlobalVariable(global))
                if read_only(self.module.global_variables[global].space) =>
            {
                CALL
            }
            _ => self.graph.cause(span),
        }
    }

    fn store(&mut self, pointer: Value, value: Node) {
        let Some(variable) = self.variable(pointer) else { return };
        let whole =
            std::ptr::eq(ir::root(self.function, pointer), &self.function.expressions[pointer]);
        let rest = (!whole).then_some(self.variables[variable]);
        let edges = [value, self.values[pointer.index()]].into_iter().chain(rest);
        self.variables[variable] = self.graph.node(edges);
    }

    fn call(&mut self, callee: &Summary, arguments: &[Value], result: Option<Value>, flow: Node) {
        let mut inputs = vec![flow];
        inputs.extend(arguments.iter().map(|&argument| self.depends([argument], flow)));
        for (position, &argument) in arguments.iter().enumerate() {
            let contents = self.variable(argument).map(|variable| self.variables[variable]);
            inputs.push(self.graph.node(contents.into_iter().chain([inputs[1 + position]])));
        }
        for &(input, trace, barrier) in &callee.needs {
            self.needs.push((self.graph.marked(trace, [inputs[input]]), barrier));
        }
        let output = |graph: &mut Graph, output: &Output| {
            let edges = output.inputs.iter().map(|&input| inputs[input]).chain([flow]);
            graph.marked(output.differs.unwrap_or_default(), edges)
        };
        if let Some(result) = result {
            self.values[result.index()] = output(&mut self.graph, &callee.result);
        }
        for (contents, &argument) in callee.contents.iter().zip(arguments) {
            if let Some(contents) = contents {
                let value = output(&mut self.graph, contents);
                self.store(argument, value);
            }
        }
    }

    /// The control flow that follows a decision on `value` in `statement`.
    fn decide(&mut self, value: Value, statement: Span, flow: Node) -> Node {
        // A condition that is just a name has the span of its declaration.
        let own = self.function.expressions.get_span(value);
        let within = Span::total_span([own, statement].into_iter()) == statement;
        let condition = Some(if within { own } else { statement });
        self.graph.marked(Trace { condition, cause: None }, [self.values[value.index()], flow])
    }

    /// The variables that `blocks` may change, as they are now.
    fn changed_by(&self, blocks: &[&Block]) -> Join {
        let pointers =
            ir::statements(blocks).into_iter().flat_map(|(statement, _)| match statement {
                Statement::Store { pointer, .. } => std::slice::from_ref(pointer),
                Statement::Call { arguments, .. } => arguments,
                _ => &[],
            });
        let mut variables: Vec<_> =
            pointers.filter_map(|&pointer| self.variable(pointer)).collect();
        variables.sort_unstable();
        variables.dedup();
        Join(variables.into_iter().map(|variable| (variable, self.variables[variable])).collect())
    }

    fn branch(
        &mut self,
        arms: &[&Block],
        is_switch: bool,
        flow: Node,
        inside: Node,
    ) -> (Node, Exits) {
        let before = self.changed_by(arms);
        let after = before.like(&mut self.graph);
        let outer = is_switch.then(|| std::mem::replace(&mut self.breaks, after.clone()));
        let (end, mut all) = (self.graph.node([]), Exits::NONE);
        for arm in arms {
            before.resume(&mut self.variables);
            let (flow, exits) = self.block(arm, inside);
            if exits.has(Exits::NEXT) {
                after.enter(&mut self.graph, &self.variables);
            }
            self.graph.edge(end, flow);
            all = all | exits;
        }
        if let Some(outer) = outer {
            (self.breaks, all) = (outer, all.of_switch());
        }
        after.resume(&mut self.variables);
        // Invocations that all come out at the end are together again.
        (if all == Exits::NEXT { flow } else { end }, all)
    }

    fn repeat(
        &mut self,
        body: &Block,
        continuing: &Block,
        break_if: Option<Value>,
        span: Span,
        flow: Node,
    ) -> (Node, Exits) {
        let before = self.changed_by(&[body, continuing]);
        let [top, middle, after] = [(); 3].map(|()| before.like(&mut self.graph));
        top.enter(&mut self.graph, &self.variables);
        top.resume(&mut self.variables);
        let outer = (
            std::mem::replace(&mut self.breaks, after),
            std::mem::replace(&mut self.continues, middle),
        );

        let round = self.graph.node([flow]);
        let (mut end, mut all) = self.block(body, round);
        if all.has(Exits::NEXT) {
            self.continues.enter(&mut self.graph, &self.variables);
        }
        if all.has(Exits::NEXT | Exits::CONTINUE) {
            self.continues.resume(&mut self.variables);
            end = self.block(continuing, end).0;
            if let Some(condition) = break_if {
                (end, all) = (self.decide(condition, span, end), all | Exits::BREAK);
                self.breaks.enter(&mut self.graph, &self.variables);
            }
            top.enter(&mut self.graph, &self.variables);
            self.graph.edge(round, end);
        }
        self.breaks.resume(&mut self.variables);
        (self.breaks, self.continues) = outer;
        (if all.has(Exits::RETURN) { end } else { flow }, all.of_loop())
    }
}
