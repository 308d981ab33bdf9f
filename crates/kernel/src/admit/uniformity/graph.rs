//! The graph of one function. An edge means "is uniform only if this is".

use naga::Span;

pub(super) type Node = usize;

/// Why something may differ between invocations, as far as it has been traced.
#[derive(Clone, Copy, Default)]
pub(super) struct Trace {
    /// The condition nearest to the cause.
    pub(super) condition: Option<Span>,
    /// The value that differs.
    pub(super) cause: Option<Span>,
}

impl Trace {
    /// This trace, continued by `further`.
    pub(super) fn then(self, further: Self) -> Self {
        Self { condition: further.condition.or(self.condition), cause: further.cause }
    }
}

#[derive(Default)]
pub(super) struct Graph {
    edges: Vec<Vec<Node>>,
    /// What each node adds to a trace that passes through it.
    marks: Vec<Trace>,
}

impl Graph {
    pub(super) fn node(&mut self, edges: impl IntoIterator<Item = Node>) -> Node {
        self.marked(Trace::default(), edges)
    }

    pub(super) fn marked(&mut self, mark: Trace, edges: impl IntoIterator<Item = Node>) -> Node {
        self.edges.push(edges.into_iter().collect());
        self.marks.push(mark);
        self.edges.len() - 1
    }

    /// A node that is never uniform.
    pub(super) fn cause(&mut self, span: Span) -> Node {
        self.marked(Trace { condition: None, cause: Some(span) }, [])
    }

    pub(super) fn edge(&mut self, from: Node, to: Node) {
        if self.edges[from].last() != Some(&to) {
            self.edges[from].push(to);
        }
    }

    /// No node, for [`reach`](Self::reach).
    pub(super) fn unseen(&self) -> Vec<bool> {
        vec![false; self.edges.len()]
    }

    /// The nodes that `start` depends on and that have not been `seen`, nearest first.
    pub(super) fn reach(&self, start: Node, seen: &mut [bool]) -> Vec<(Node, Trace)> {
        let mut found = Vec::new();
        let mut visit = |node: Node, trace: Trace, found: &mut Vec<_>| {
            if !std::mem::replace(&mut seen[node], true) {
                found.push((node, trace.then(self.marks[node])));
            }
        };
        visit(start, Trace::default(), &mut found);
        let mut next = 0;
        while let Some(&(node, trace)) = found.get(next) {
            self.edges[node].iter().for_each(|&to| visit(to, trace, &mut found));
            next += 1;
        }
        found
    }
}
