//! Writes packed rows as JSON, as they come.

use std::{
    fmt::Write as _,
    io::{self, Write},
};

use pitchin_core::layout::Scalar;

use super::NON_FINITE;
use crate::data::{encoder::Sink, form::Form, number::Number, product, rows::Rows};

pub(in crate::data) struct Writer {
    rows: Rows,
    /// The rows in one array at each depth, innermost first.
    spans: Vec<u64>,
    written: u64,
}

impl Writer {
    pub(in crate::data) fn new(rows: Rows, shape: &[u64]) -> Self {
        let shape = if product(shape) == 0 { &[0] } else { shape };
        let spans = (0..shape.len()).rev().map(|axis| product(&shape[axis..])).collect();
        Self { rows, spans, written: 0 }
    }
}

impl Sink for Writer {
    fn start(&mut self, header: &[u8], out: &mut dyn Write) -> io::Result<()> {
        if let Some(member) = self.rows.after_header() {
            let object = to_string(&self.rows.header, header);
            write!(out, "{}, \"{member}\": ", &object[..object.len() - 1])?;
        }
        out.write_all("[".repeat(self.spans.len()).as_bytes())
    }

    fn rows(&mut self, rows: &[u8], out: &mut dyn Write) -> io::Result<()> {
        let mut text = String::new();
        for row in rows.chunks(self.rows.stride as usize) {
            text.clear();
            if self.written > 0 {
                let ended =
                    self.spans.iter().take_while(|&&span| self.written.is_multiple_of(span));
                let inline =
                    ended.clone().count() == 0 && matches!(self.rows.element, Form::Scalar(_));
                text.extend(ended.clone().map(|_| ']'));
                text.push_str(if inline { ", " } else { ",\n" });
                text.extend(ended.map(|_| '['));
            }
            push(&self.rows.element, row, &mut text);
            out.write_all(text.as_bytes())?;
            self.written += 1;
        }
        Ok(())
    }

    fn end(&mut self, out: &mut dyn Write) -> io::Result<()> {
        let brace = if self.rows.after_header().is_some() { "}" } else { "" };
        writeln!(out, "{}{brace}", "]".repeat(self.spans.len()))
    }
}

/// The value of the device's form `form` at the start of `bytes`.
pub(in crate::data) fn to_string(form: &Form, bytes: &[u8]) -> String {
    let mut text = String::new();
    push(form, bytes, &mut text);
    text
}

fn push(form: &Form, bytes: &[u8], text: &mut String) {
    match form {
        Form::Scalar(scalar) => push_number(*scalar, bytes, text),
        Form::Array { element, len, stride } => {
            text.push('[');
            for index in 0..*len {
                text.push_str(if index == 0 { "" } else { ", " });
                push(element, &bytes[(index * stride) as usize..], text);
            }
            text.push(']');
        }
        record => {
            for (index, field) in record.fields().iter().enumerate() {
                // A WGSL name needs no escapes.
                text.extend([if index == 0 { "{\"" } else { ", \"" }, &field.name, "\": "]);
                push(&field.form, &bytes[field.offset as usize..], text);
            }
            text.push('}');
        }
    }
}

fn push_number(scalar: Scalar, bytes: &[u8], text: &mut String) {
    let value = Number::from(scalar).get(bytes);
    let is = |other: f64| other == value || other.is_nan() && value.is_nan();
    let start = text.len();
    let _ = match (scalar, NON_FINITE.iter().find(|&&(_, other)| is(other))) {
        (Scalar::U32 | Scalar::I32, _) => write!(text, "{}", value as i64),
        (Scalar::U64 | Scalar::I64, _) => text.write_str(&Number::from(scalar).show(bytes)),
        (_, Some((name, _))) => write!(text, "\"{name}\""),
        (Scalar::F64, None) => write!(text, "{value:?}"),
        (_, None) => write!(text, "{:?}", value as f32).and_then(|()| {
            // Readers of JSON round to `f64` first, which takes the shortest digits of a rare
            // `f32`, such as 7.038531e-26, to its neighbour.
            if text[start..].parse().is_ok_and(|read: f64| read as f32 == value as f32) {
                return Ok(());
            }
            text.truncate(start);
            write!(text, "{value:?}")
        }),
    };
}
