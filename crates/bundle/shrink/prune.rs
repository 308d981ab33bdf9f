//! Takes out of a linked module what only its panics use: their messages, their places in the
//! source, and the code that formats their values. A panic here prints nothing and traps, and Rust
//! can be told so only by building its standard library anew.
//!
//! The linker's relocations say exactly what refers to what. Whatever is left unreached is
//! overwritten with zeroes, which are `unreachable` in code, so nothing moves.

use std::{collections::HashSet, ops::Range};

use anyhow::{Context, Result, ensure};
use wasmparser::{
    ExternalKind, FunctionBody, KnownCustom, Linking, Operator, Parser, Payload, RelocationType,
    SymbolInfo, TypeRef,
};

/// Where a function's instructions or some data lie in the file.
type Bytes = Range<usize>;

/// One place in the file that names a function or some data.
struct Reference {
    at: Bytes,
    kind: RelocationType,
    /// Empty if it is imported.
    to: Bytes,
}

#[derive(Default)]
struct Linked<'a> {
    imports: usize,
    bodies: Vec<FunctionBody<'a>>,
    /// The instructions of each function, imports included, without the last `end`.
    functions: Vec<Bytes>,
    data: Vec<Bytes>,
    exports: Vec<usize>,
    /// In the order of the file.
    references: Vec<Reference>,
    /// The sections that only describe the others.
    linking: Vec<Bytes>,
}

/// `module`, which was linked with `--emit-relocs`, without its panics and its relocations.
pub(crate) fn prune(module: &[u8]) -> Result<Vec<u8>> {
    let linked = Linked::parse(module)?;
    let mut pruned = module.to_vec();
    let tails = linked.doomed_tails()?;
    tails.iter().for_each(|tail| pruned[tail.clone()].fill(0));
    let is_cut = |at: usize| {
        tails.get(tails.partition_point(|it| it.end <= at)).is_some_and(|it| it.start <= at)
    };

    let mut reached = HashSet::new();
    let mut next: Vec<_> = linked.exports.iter().map(|&index| &linked.functions[index]).collect();
    while let Some(bytes) = next.pop() {
        if !reached.insert(bytes) {
            continue;
        }
        for Reference { at, kind, to } in
            linked.within(bytes).iter().filter(|it| !is_cut(it.at.start))
        {
            match *kind == RelocationType::MemoryAddrSleb && linked.is_location(to, module) {
                true => pruned[at.clone()].copy_from_slice(&[0x80, 0x80, 0x80, 0x80, 0]),
                false => next.push(to),
            }
        }
    }

    // Strings may share their bytes, so all are cleared before any is put back.
    let kept: Vec<_> =
        reached.iter().map(|&bytes| (bytes, pruned[bytes.clone()].to_vec())).collect();
    linked.functions.iter().chain(&linked.data).for_each(|bytes| pruned[bytes.clone()].fill(0));
    kept.into_iter().for_each(|(bytes, old)| pruned[bytes.clone()].copy_from_slice(&old));
    linked.linking.into_iter().rev().for_each(|section| drop(pruned.drain(section)));
    Ok(pruned)
}

impl<'a> Linked<'a> {
    fn parse(module: &'a [u8]) -> Result<Self> {
        let mut this = Self::default();
        let (mut sections, mut segments, mut symbols) =
            (Vec::<Bytes>::new(), Vec::new(), Vec::new());
        for payload in Parser::new(0).parse_all(module) {
            let payload = payload?;
            let start = sections.last().map_or(0, |before| before.end);
            sections.extend(payload.as_section().map(|(_, bytes)| bytes));
            match payload {
                Payload::ImportSection(all) => {
                    for import in all.into_imports() {
                        this.imports += usize::from(matches!(import?.ty, TypeRef::Func(_)));
                    }
                    this.functions = vec![0..0; this.imports];
                }
                Payload::ExportSection(all) => {
                    let all = all.into_iter().collect::<Result<Vec<_>, _>>()?;
                    let functions = all.iter().filter(|it| it.kind == ExternalKind::Func);
                    this.exports.extend(functions.map(|it| it.index as usize));
                }
                Payload::CodeSectionEntry(body) => {
                    let first = body.get_operators_reader()?.original_position();
                    this.functions.push(first..body.range().end - 1);
                    this.bodies.push(body);
                }
                Payload::DataSection(all) => {
                    for segment in all {
                        let segment = segment?;
                        segments.push(segment.range.end - segment.data.len());
                    }
                }
                Payload::CustomSection(custom) => match custom.as_known() {
                    KnownCustom::Linking(all) => {
                        this.linking.push(start..custom.range().end);
                        for subsection in all {
                            let Linking::SymbolTable(table) = subsection? else { continue };
                            for symbol in table {
                                symbols.push(this.locate(symbol?, &segments));
                            }
                        }
                    }
                    KnownCustom::Reloc(all) => {
                        this.linking.push(start..custom.range().end);
                        let base = sections[all.section_index() as usize].start;
                        for entry in all.entries() {
                            let entry = entry?;
                            let (at, kind) = (base + entry.offset as usize, entry.ty);
                            if kind != RelocationType::TypeIndexLeb {
                                let to = symbols.get(entry.index as usize).context("no symbol")?;
                                let at = at..at + kind.extent();
                                this.references.push(Reference { at, kind, to: to.clone() });
                            }
                        }
                    }
                    _ => {}
                },
                _ => {}
            }
        }
        ensure!(!this.references.is_empty(), "the module was linked without its relocations");
        this.references.sort_by_key(|reference| reference.at.start);
        Ok(this)
    }

    /// Where a symbol is, given where each segment of data starts. Zeroed data has no bytes.
    fn locate(&mut self, symbol: SymbolInfo<'_>, segments: &[usize]) -> Bytes {
        match symbol {
            SymbolInfo::Func { index, .. } => self.functions[index as usize].clone(),
            SymbolInfo::Data { symbol: Some(data), .. }
                if let Some(segment) =
                    segments.get(data.index as usize).filter(|_| data.size > 0) =>
            {
                let start = segment + data.offset as usize;
                self.data.push(start..start + data.size as usize);
                start..start + data.size as usize
            }
            _ => 0..0,
        }
    }

    fn within(&self, bytes: &Bytes) -> &[Reference] {
        let before = |end| self.references.partition_point(|reference| reference.at.start < end);
        &self.references[before(bytes.start)..before(bytes.end)]
    }

    /// Whether some data is a `core::panic::Location`: a file's name, a line and a column.
    fn is_location(&self, bytes: &Bytes, module: &[u8]) -> bool {
        let is_file = |name: &Reference| module[name.to.clone()].ends_with(b".rs\0");
        bytes.len() == 16 && matches!(self.within(bytes), [name] if is_file(name))
    }

    /// The straight runs of instructions that can only end in a trap, in the order of the file.
    fn doomed_tails(&self) -> Result<Vec<Bytes>> {
        let (may_throw, mut tails) = (self.may_throw(), Vec::new());
        for (body, function) in self.bodies.iter().zip(&self.functions[self.imports..]) {
            let (mut operators, mut start) = (body.get_operators_reader()?, function.start);
            while !operators.eof() {
                use Operator::*;
                match operators.read_with_offset()? {
                    (Unreachable, end) => tails.push(start..end),
                    (Call { function_index }, _) if may_throw[function_index as usize] => {}
                    (Block { .. } | Loop { .. } | If { .. } | Else | End | Return, _) => {}
                    (Br { .. } | BrIf { .. } | BrTable { .. } | CallIndirect { .. }, _) => {}
                    _ => continue,
                }
                start = operators.original_position();
            }
        }
        Ok(tails)
    }

    /// Whether each function calls on JavaScript, whose exceptions are the one other way out.
    fn may_throw(&self) -> Vec<bool> {
        let mut found = HashSet::from([&(0..0)]);
        loop {
            let calls_one = |function: &&Bytes| {
                let mut all = self.within(function).iter();
                all.any(|it| it.kind == RelocationType::FunctionIndexLeb && found.contains(&it.to))
            };
            let others = self.functions.iter().filter(|function| !found.contains(function));
            let more: Vec<_> = others.filter(calls_one).collect();
            if more.is_empty() {
                return self.functions.iter().map(|function| found.contains(function)).collect();
            }
            found.extend(more);
        }
    }
}
