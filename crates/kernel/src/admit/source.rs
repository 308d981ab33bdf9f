//! Turns spans into lines, and into the labels of an error.

use naga::Span;
use pitchin_core::{
    reflection::{KernelError, Label, Line},
    text::one_line,
};

/// The characters that an excerpt shows before the place that is meant, and in all.
const LEAD: usize = 60;
const EXCERPT: usize = 140;

/// Whether WGSL ends a line at `c`.
pub(super) fn ends_line(c: char) -> bool {
    matches!(c, '\n'..='\r' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

/// Where each line of a source starts.
pub(crate) struct Lines(Vec<usize>);

impl Lines {
    pub(crate) fn new(source: &str) -> Self {
        let starts = source
            .char_indices()
            .filter(|&(at, c)| ends_line(c) && !source[at..].starts_with("\r\n"))
            .map(|(at, c)| at + c.len_utf8());
        let first = if source.starts_with('\u{feff}') { '\u{feff}'.len_utf8() } else { 0 };
        Self([first].into_iter().chain(starts).collect())
    }

    /// The line on which `span` starts. An undefined span is on the first.
    pub(crate) fn line(&self, span: Span) -> Line {
        let at = span.to_range().unwrap_or_default().start;
        self.0.partition_point(|&start| start <= at).max(1) as Line
    }
}

/// Why a kernel is refused, before its places have been looked up in the source.
#[derive(Debug)]
pub(super) struct Refusal {
    message: String,
    pub(super) places: Vec<(Span, String)>,
    notes: Vec<String>,
}

impl Refusal {
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), places: Vec::new(), notes: Vec::new() }
    }

    /// Adds a place, unless `span` is undefined or already among the places.
    pub(super) fn at(mut self, span: Span, what: impl Into<String>) -> Self {
        if span.is_defined() && self.places.iter().all(|place| place.0 != span) {
            self.places.push((span, what.into()));
        }
        self
    }

    pub(super) fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    /// The error for the author of `source`. Messages quote the source, so they are made harmless
    /// as well.
    pub(super) fn locate(self, source: &str) -> KernelError {
        let lines = Lines::new(source);
        let labels = self.places.iter().take(8);
        KernelError {
            message: one_line(&self.message),
            labels: labels.filter_map(|(span, what)| label(source, &lines, *span, what)).collect(),
            notes: self.notes.iter().map(|note| one_line(note)).collect(),
        }
    }
}

fn label(source: &str, lines: &Lines, span: Span, what: &str) -> Option<Label> {
    let line = lines.line(span);
    let range = span.to_range()?;
    let start = lines.0[line as usize - 1];
    let text = source[start..].split(ends_line).next()?;
    // Text that admission appends to the source is on no line of it.
    source.get(range.start..)?;
    let column_of =
        |at: usize| text[..text.floor_char_boundary(at.saturating_sub(start))].chars().count();
    let (first, end, length) = (column_of(range.start), column_of(range.end), text.chars().count());

    let skipped = if length > EXCERPT { first.saturating_sub(LEAD) } else { 0 };
    let shown = (length - skipped).min(EXCERPT);
    let excerpt = text.chars().skip(skipped).take(shown).enumerate().map(|(i, c)| match c {
        _ if (i == 0 && skipped > 0) || (i + 1 == shown && skipped + shown < length) => '…',
        '\t' => ' ',
        // Controls drive a terminal, and the others reorder what it shows.
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => '\u{fffd}',
        _ if c.is_control() => '\u{fffd}',
        _ => c,
    });
    Some(Label {
        line,
        column: first as u32 + 1,
        excerpt: excerpt.collect(),
        marked: first - skipped..(end - skipped).min(shown),
        message: one_line(what),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn label_of(source: &str, word: &str) -> Label {
        let at = source.find(word).unwrap();
        Refusal::new("").at((at..at + word.len()).into(), "").locate(source).labels.remove(0)
    }

    #[test]
    fn every_line_end_counts_once() {
        let label = label_of("\u{feff}a\r\nb\rc\nd\x0be\x0cf\u{85}g\u{2028}h\u{2029}é x\r\n", "x");
        assert_eq!((label.line, label.column, label.excerpt.as_str()), (9, 3, "é x"));
        assert_eq!(label_of("\u{feff}x", "x").column, 1);
    }

    #[test]
    fn a_long_line_is_cut_around_the_place() {
        let label = label_of(&format!("{0}here{0}", "é".repeat(5000)), "here");
        let marked = label.excerpt.chars().skip(label.marked.start).take(label.marked.len());
        assert_eq!(marked.collect::<String>(), "here");
        assert_eq!((label.column, label.excerpt.chars().count()), (5001, EXCERPT));
    }

    #[test]
    fn an_excerpt_cannot_drive_a_terminal() {
        let label = label_of("\t\x1b[2J\u{202e}x", "x");
        assert_eq!((label.excerpt.as_str(), label.marked), (" \u{fffd}[2J\u{fffd}x", 6..7));
    }
}
