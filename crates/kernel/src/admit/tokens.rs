//! Cuts a source into words and signs, which is all the structure that the scan needs.

use naga::Span;

use super::source::ends_line;

/// A name, a number, or one character of punctuation.
#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    pub(super) text: &'a str,
    pub(super) at: usize,
}

impl Token<'_> {
    pub(super) fn span(self) -> Span {
        (self.at..self.at + self.text.len()).into()
    }
}

pub(super) fn tokens(source: &str) -> Vec<Token<'_>> {
    let blank = |c: char| c.is_whitespace() || matches!(c, '\u{200e}' | '\u{200f}' | '\u{feff}');
    let in_word = |c: char| c.is_ascii_alphanumeric() || c == '_' || !(c.is_ascii() || blank(c));
    let (mut tokens, mut rest) = (Vec::new(), source.trim_start_matches(blank));
    while !rest.is_empty() {
        let len = if rest.starts_with("//") {
            rest.find(ends_line).unwrap_or(rest.len())
        } else if rest.starts_with("/*") {
            block_comment(rest)
        } else {
            let len = rest.find(|c| !in_word(c)).unwrap_or(rest.len()).max(1);
            tokens.push(Token { text: &rest[..len], at: source.len() - rest.len() });
            len
        };
        rest = rest[len..].trim_start_matches(blank);
    }
    tokens
}

/// The length of the comment that opens `text`. Comments nest.
fn block_comment(text: &str) -> usize {
    let (mut depth, mut at) = (1, 2);
    while depth > 0 && at < text.len() {
        (depth, at) = match text.as_bytes()[at..] {
            [b'/', b'*', ..] => (depth + 1, at + 2),
            [b'*', b'/', ..] => (depth - 1, at + 2),
            _ => (depth, at + 1),
        };
    }
    at
}
