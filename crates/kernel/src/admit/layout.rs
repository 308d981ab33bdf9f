//! Lays out types as WGSL does, where naga differs.
//!
//! naga forgets a struct's `@align`s once the struct is built, so it misplaces such a struct inside
//! another. The attributes are not in its IR either: they are found among the tokens, and naga
//! evaluates them as constants that are added to the source.

use std::collections::HashMap;

use naga::{
    ArraySize, Expression, Literal, Module, Span, Type, TypeInner,
    compact::{KeepUnused, compact},
    valid::MAX_TYPE_SIZE,
};

use super::{Refusal, tokens::Token};

/// Starts the name of each added constant.
const PROBE: &str = "pitchin_attribute_";

/// The `@align`s and `@size`s of a source that has any `@align`.
pub(super) struct Attributes<'a>(Vec<Attribute<'a>>);

struct Attribute<'a> {
    /// The struct, the member's position, and `align` or `size`.
    key: (&'a str, usize, &'a str),
    /// The argument, with its parentheses.
    argument: std::ops::Range<usize>,
}

impl<'a> Attributes<'a> {
    pub(super) fn find(tokens: &[Token<'a>]) -> Self {
        let mut found = Vec::new();
        let (mut owner, mut member, mut open, mut depth) = ("", 0, None, 0usize);
        for [before, token, after] in tokens.array_windows() {
            match (before.text, token.text) {
                ("struct", name) => (owner, member) = (name, 0),
                (_, ":") => member += 1,
                ("@", name @ ("align" | "size")) => (open, depth) = (Some((name, after.at)), 0),
                (_, "(") => depth += 1,
                (_, ")") if depth > 1 => depth -= 1,
                (_, ")") => found.extend(open.take().map(|(name, start)| Attribute {
                    key: (owner, member, name),
                    argument: start..token.at + 1,
                })),
                _ => {}
            }
        }
        if found.iter().all(|attribute| attribute.key.2 == "size") {
            found.clear();
        }
        Self(found)
    }

    /// The constants to add to `source`.
    pub(super) fn probes(&self, source: &str) -> String {
        let arguments = self.0.iter().map(|attribute| &source[attribute.argument.clone()]);
        let probes = arguments.enumerate();
        probes.map(|(index, argument)| format!("\nconst {PROBE}{index} = u32{argument};")).collect()
    }

    /// Lays out the module's types again, and takes the added constants out.
    pub(super) fn apply(self, module: &mut Module) -> Result<(), Refusal> {
        if self.0.is_empty() {
            return Ok(());
        }
        let mut values = HashMap::new();
        for (_, constant) in module.constants.iter_mut() {
            let index = constant.name.as_ref().and_then(|name| name.strip_prefix(PROBE));
            let Some(attribute) = index.and_then(|index| self.0.get(index.parse::<usize>().ok()?))
            else {
                continue;
            };
            if let Expression::Literal(Literal::U32(value)) =
                module.global_expressions[constant.init]
            {
                let span = Span::from(attribute.argument.clone());
                values.insert(attribute.key, (u64::from(value), span));
            }
            constant.name = None;
        }

        let mut layouts: Vec<Layout> = Vec::new();
        for handle in module.types.iter().map(|(handle, _)| handle).collect::<Vec<_>>() {
            let Type { name, mut inner } = module.types[handle].clone();
            let mut layout = Layout::of(&inner, &layouts, 1);
            match &mut inner {
                TypeInner::Array { base, stride, .. } => {
                    *stride = layouts[base.index()].stride() as u32
                }
                TypeInner::Struct { members, span } => {
                    let owner = name.as_deref().unwrap_or_default();
                    layout = Layout { size: 0, align: 1 };
                    for (position, member) in members.iter_mut().enumerate() {
                        let stated =
                            |attribute, least| match values.get(&(owner, position, attribute)) {
                                Some(&(value, span)) if value < least => {
                                    let message = format!(
                                        "this member's `@{attribute}` must be at least {least}"
                                    );
                                    Err(Refusal::new(message).at(span, ""))
                                }
                                stated => Ok(stated.map_or(least, |&(value, _)| value)),
                            };
                        let Layout { size, align } = layouts[member.ty.index()];
                        let (size, align) = (stated("size", size)?, stated("align", align)?);
                        member.offset = layout.push(Layout { size, align }) as u32;
                    }
                    layout.size = layout.stride();
                    *span = layout.size as u32;
                }
                _ => {}
            }
            if layout.size > MAX_TYPE_SIZE.into() {
                let refusal = Refusal::new("with its alignment, a type takes more than 2 GiB");
                return Err(refusal.at(module.types.get_span(handle), ""));
            }
            layouts.push(layout);
            if inner != module.types[handle].inner {
                module.types.replace(handle, Type { name, inner });
            }
        }
        compact(module, KeepUnused::Yes);
        Ok(())
    }
}

/// The bytes of each type, by index, on a device. There a `bool` takes four; in naga it takes one.
pub(super) fn sizes(module: &Module) -> Vec<u64> {
    let mut layouts = Vec::new();
    for (_, ty) in module.types.iter() {
        layouts.push(Layout::of(&ty.inner, &layouts, 4));
    }
    layouts.into_iter().map(|layout| layout.size).collect()
}

#[derive(Clone, Copy)]
struct Layout {
    size: u64,
    align: u64,
}

impl Layout {
    /// The layout of `inner`, given those of the types before it.
    fn of(inner: &TypeInner, before: &[Self], bool_bytes: u64) -> Self {
        let vector = |len: u64, scalar: naga::Scalar| {
            let width = if scalar == naga::Scalar::BOOL { bool_bytes } else { scalar.width.into() };
            Self { size: len * width, align: len.next_power_of_two() * width }
        };
        let array = |element: Self, len: u64| Self {
            size: element.stride().saturating_mul(len).min(1 << 40),
            ..element
        };
        match *inner {
            TypeInner::Scalar(scalar) | TypeInner::Atomic(scalar) => vector(1, scalar),
            TypeInner::Vector { size, scalar } => vector(size as u64, scalar),
            TypeInner::Matrix { columns, rows, scalar } => {
                array(vector(rows as u64, scalar), columns as u64)
            }
            TypeInner::Array { base, size: ArraySize::Constant(len), .. } => {
                array(before[base.index()], len.get().into())
            }
            TypeInner::Array { base, .. } => array(before[base.index()], 1),
            TypeInner::Struct { ref members, span } => {
                let mut layout = Self { size: 0, align: 1 };
                members.iter().for_each(|member| _ = layout.push(before[member.ty.index()]));
                Self { size: layout.stride().max(span.into()), ..layout }
            }
            _ => Self { size: 0, align: 1 },
        }
    }

    fn stride(self) -> u64 {
        self.size.next_multiple_of(self.align)
    }

    /// Adds a member to a struct, and returns the member's offset.
    fn push(&mut self, member: Self) -> u64 {
        let offset = self.size.next_multiple_of(member.align);
        *self = Self { size: offset + member.size, align: self.align.max(member.align) };
        offset
    }
}
