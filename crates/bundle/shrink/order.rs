//! Puts like functions side by side. Gzip looks back only 32 KiB for a repeat, and most of what
//! repeats in Rust's output is one generic function's copies, which may lie megabytes apart.

use std::{
    collections::{HashMap, VecDeque},
    convert::Infallible,
};

use anyhow::Result;
use wasm_encoder::{
    CodeSection, FunctionSection, Module,
    reencode::{Error, Reencode},
};
use wasmparser::{CodeSectionReader, FunctionSectionReader, Parser, Payload, TypeRef};

/// The bytes before a function that it is compared with.
const WINDOW_BYTES: usize = 16 << 10;
/// A phrase that more functions have says nothing about where any of them belongs.
const COMMON: usize = 150;

/// `module`, which has no names, with its functions in the order that compresses best.
pub(crate) fn order(module: &[u8]) -> Result<Vec<u8>> {
    let (mut imports, mut bodies) = (0, Vec::new());
    for payload in Parser::new(0).parse_all(module) {
        match payload? {
            Payload::ImportSection(all) => {
                for import in all.into_imports() {
                    imports += u32::from(matches!(import?.ty, TypeRef::Func(_)));
                }
            }
            Payload::CodeSectionEntry(body) => bodies.push(body.as_bytes()),
            _ => {}
        }
    }
    let order = chain(&bodies);
    let mut indices: Vec<_> = (0..imports + order.len() as u32).collect();
    (imports..).zip(&order).for_each(|(new, old)| indices[imports as usize + old] = new);
    let mut ordered = Module::new();
    Shuffle { order, indices }.parse_core_module(&mut ordered, Parser::new(0), module)?;
    Ok(ordered.finish())
}

/// Each time takes the body that has the greatest share of its phrases, of eight bytes each, in
/// those that were taken last.
fn chain(bodies: &[&[u8]]) -> Vec<usize> {
    let mut holders = HashMap::<_, Vec<_>>::new();
    for (index, body) in bodies.iter().enumerate() {
        for phrase in body.array_windows().map(|bytes| u64::from_le_bytes(*bytes)) {
            let all = holders.entry(phrase).or_default();
            all.extend((all.last() != Some(&index)).then_some(index));
        }
    }
    let holders: Vec<_> =
        holders.into_values().filter(|all| (2..=COMMON).contains(&all.len())).collect();
    let mut phrases = vec![Vec::new(); bodies.len()];
    for (phrase, all) in holders.iter().enumerate() {
        all.iter().for_each(|&body| phrases[body].push(phrase));
    }

    // How many bodies in the window have each phrase, and how many of each body's phrases are there.
    let (mut copies, mut shared) = (vec![0; holders.len()], vec![0; bodies.len()]);
    let mut count = |body: usize, step: i32, shared: &mut [i32]| {
        for &phrase in &phrases[body] {
            let before = copies[phrase];
            copies[phrase] += step;
            if before == 0 || copies[phrase] == 0 {
                holders[phrase].iter().for_each(|&holder| shared[holder] += step);
            }
        }
    };
    let (mut left, mut order) = (Vec::from_iter(0..bodies.len()), Vec::new());
    let (mut window, mut bytes) = (VecDeque::new(), 0);
    while let Some(best) = (0..left.len())
        .max_by_key(|&at| ((shared[left[at]] as usize) << 10) / (bodies[left[at]].len() + 20))
    {
        let body = left.swap_remove(best);
        order.push(body);
        count(body, 1, &mut shared);
        while let Some(old) = window.pop_front_if(|_| bytes + bodies[body].len() > WINDOW_BYTES) {
            count(old, -1, &mut shared);
            bytes -= bodies[old].len();
        }
        window.push_back(body);
        bytes += bodies[body].len();
    }
    order
}

struct Shuffle {
    /// The bodies, by their old positions.
    order: Vec<usize>,
    /// Each function's new index, imports included.
    indices: Vec<u32>,
}

impl Reencode for Shuffle {
    type Error = Infallible;

    fn function_index(&mut self, old: u32) -> Result<u32, Error> {
        Ok(self.indices[old as usize])
    }

    fn parse_function_section(
        &mut self,
        types: &mut FunctionSection,
        section: FunctionSectionReader<'_>,
    ) -> Result<(), Error> {
        let all = section.into_iter().collect::<Result<Vec<_>, _>>()?;
        self.order.iter().for_each(|&old| _ = types.function(all[old]));
        Ok(())
    }

    fn parse_code_section(
        &mut self,
        code: &mut CodeSection,
        section: CodeSectionReader<'_>,
    ) -> Result<(), Error> {
        let all = section.into_iter().collect::<Result<Vec<_>, _>>()?;
        self.order
            .clone()
            .into_iter()
            .try_for_each(|old| self.parse_function_body(code, all[old].clone()))
    }
}
