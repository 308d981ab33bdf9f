//! Refuses, before naga sees it, a source on which naga would recurse too deeply or take time
//! that grows exponentially. The measures are upper bounds that need no parser.

use std::collections::HashMap;

use super::{
    Refusal,
    bounds::{BRACKETS, DECLARATIONS, OPERATORS, TYPE_NESTING, TYPE_PARTS},
    tokens::Token,
};

pub(super) fn check(tokens: &[Token<'_>]) -> Result<(), Refusal> {
    nesting(tokens)?;
    declarations(tokens)
}

/// One open bracket, or the whole source.
#[derive(Default)]
struct Level {
    /// Whether it is the template list of an `array`, the only one that can hold its own kind.
    template: bool,
    /// The `else if`s so far in this chain. Each nests the rest of the chain.
    chained: usize,
    /// The operators so far in this expression.
    operators: usize,
    /// The depths of this operand, of the deepest before it, and of the deepest past expression.
    operand: usize,
    operands: usize,
    expressions: usize,
}

impl Level {
    fn depth(&self) -> usize {
        self.expressions.max(self.operators + self.operands.max(self.operand))
    }
}

fn nesting(tokens: &[Token<'_>]) -> Result<(), Refusal> {
    let (mut level, mut outer) = (Level::default(), Vec::<Level>::new());
    let (mut chained, mut signs, mut previous) = (0, 0, "");
    for token in tokens {
        signs = if matches!(token.text, "-" | "!" | "~" | "*" | "&") { signs + 1 } else { 0 };
        if signs > BRACKETS {
            let message = format!("more than {BRACKETS} unary operators follow one another");
            return Err(Refusal::new(message).at(token.span(), ""));
        }
        match (previous, token.text) {
            (_, "(" | "[" | "{") | ("array", "<") => {
                let inner = Level { template: token.text == "<", ..Level::default() };
                outer.push(std::mem::replace(&mut level, inner));
            }
            (_, closer @ (")" | "]" | "}" | ">")) if closer != ">" || level.template => {
                let inner = std::mem::replace(&mut level, outer.pop().unwrap_or_default());
                chained -= inner.chained;
                level.operand = level.operand.max(inner.depth()) + 1;
                if closer == "}" {
                    level = Level { chained: level.chained, ..Level::default() };
                }
            }
            ("else", "if") => (level.chained, chained) = (level.chained + 1, chained + 1),
            ("}", next) if next != "else" => chained -= std::mem::take(&mut level.chained),
            (_, "," | ";") => {
                let Level { template, chained, .. } = level;
                level = Level { template, chained, expressions: level.depth(), ..Level::default() };
            }
            (_, ".") => level.operand += 1,
            // The second half of an operator. In `a & &b` it is not, but that cannot repeat.
            ("<", "<") | (">", ">") | ("&", "&") | ("|", "|") | ("<" | ">" | "=" | "!", "=") => {}
            (_, "+" | "-" | "*" | "/" | "%" | "&" | "|" | "^" | "<" | ">" | "!" | "~" | "=") => {
                level.operands = level.operands.max(std::mem::take(&mut level.operand));
                level.operators += 1;
            }
            _ => {}
        }
        previous = token.text;

        if outer.len() + chained > BRACKETS {
            let refusal = Refusal::new(format!("brackets are nested more than {BRACKETS} deep"));
            let refusal = refusal.at(token.span(), "");
            return Err(if chained > 0 { refusal.note(super::flow::ELSE_IF) } else { refusal });
        }
        if level.depth() > OPERATORS {
            return Err(Refusal::new(format!("an expression chains over {OPERATORS} operators"))
                .at(token.span(), "")
                .note("give its parts names with `let`"));
        }
    }
    Ok(())
}

/// A struct, an alias or a constant, which is as large as all that it names.
struct Declaration<'a> {
    name: Token<'a>,
    body: &'a [Token<'a>],
    local: bool,
    size: Option<Size>,
}

#[derive(Clone, Copy, Default)]
struct Size {
    depth: usize,
    parts: usize,
}

fn declarations(tokens: &[Token<'_>]) -> Result<(), Refusal> {
    let (mut all, mut names) = (Vec::new(), HashMap::new());
    let (mut braces, mut count) = (0usize, 0);
    for (position, token) in tokens.iter().enumerate() {
        match token.text {
            "{" => braces += 1,
            "}" => braces = braces.saturating_sub(1),
            "fn" | "var" | "override" | "struct" | "alias" | "const" if braces == 0 => count += 1,
            _ => {}
        }
        if count > DECLARATIONS {
            let message = format!("the kernel has over {DECLARATIONS} module-scope declarations");
            return Err(Refusal::new(message).at(token.span(), ""));
        }
        if let ("struct" | "alias" | "const", [name, rest @ ..]) =
            (token.text, &tokens[position + 1..])
        {
            let ends =
                |next: &Token<'_>| matches!(next.text, ";" | "}" | "struct" | "alias" | "const");
            let body = rest.split(ends).next().unwrap_or_default();
            if braces == 0 {
                names.insert(name.text, all.len());
            }
            all.push(Declaration { name: *name, body, local: braces > 0, size: None });
        }
    }
    for index in 0..all.len() {
        measure(&mut all, &names, index)?;
        // A local constant is named only after its declaration. It stays in sight past the end of
        // its scope, which is near enough.
        if all[index].local {
            names.insert(all[index].name.text, index);
        }
    }
    Ok(())
}

fn measure(
    all: &mut [Declaration<'_>],
    names: &HashMap<&str, usize>,
    index: usize,
) -> Result<Size, Refusal> {
    let Declaration { name, body, size, .. } = all[index];
    if let Some(size) = size {
        return Ok(size);
    }
    // A cycle ends here, and is left for naga to report.
    all[index].size = Some(Size::default());
    let composite = body.iter().any(|token| matches!(token.text, "{" | "array"));
    let mut size = Size::default();
    for (position, token) in body.iter().enumerate() {
        let Some(&named) = names.get(token.text) else { continue };
        // These name a member, or take a part of a constant.
        if body.get(position + 1).is_some_and(|next| matches!(next.text, ":" | "[" | ".")) {
            continue;
        }
        let part = measure(all, names, named)?;
        size.depth = size.depth.max(part.depth);
        size.parts = if composite { size.parts + part.parts } else { size.parts.max(part.parts) };
        size.parts = size.parts.min(TYPE_PARTS + 1);
    }
    if composite {
        size = Size { depth: size.depth + 1, parts: size.parts + 1 };
    }
    all[index].size = Some(size);

    let excess = match size {
        Size { depth, .. } if depth > TYPE_NESTING => format!("more than {TYPE_NESTING} deep"),
        Size { parts, .. } if parts > TYPE_PARTS => format!("more than {TYPE_PARTS} times in all"),
        _ => return Ok(size),
    };
    Err(Refusal::new(format!("`{}` nests structs and arrays {excess}", name.text))
        .at(name.span(), ""))
}
