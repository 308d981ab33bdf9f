//! Packs JSON while it is parsed, so that every error has a line and a column.

use std::{fmt, io::Read};

use pitchin_core::{
    layout::{Member, Type},
    text,
};
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::error::Category;

use super::NON_FINITE;
use crate::data::{
    Problem,
    form::{Form, Unit, is_optional},
    number, product,
    rows::Rows,
};

/// A packed value for all of a type, or for one of its members.
pub(in crate::data) struct Part {
    /// Empty, or `.member`.
    pub(in crate::data) path: String,
    pub(in crate::data) offset: u64,
    pub(in crate::data) bytes: Vec<u8>,
    /// Its shape, if it is a runtime-sized array.
    pub(in crate::data) runtime_shape: Option<Vec<u64>>,
}

/// A file's text, without its byte-order mark.
pub(in crate::data) fn text(mut reader: impl Read) -> Result<String, Problem> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes)?;
    let mut text = String::from_utf8(bytes)
        .map_err(|_| Problem::malformed(".json", "it is not UTF-8; save it in that encoding"))?;
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    Ok(text)
}

/// Packs `json` as a `ty`. The outermost object may leave members out.
pub(in crate::data) fn parse(json: &str, ty: &Type) -> Result<Vec<Part>, Problem> {
    let mut parser = serde_json::Deserializer::from_str(json);
    let parts = match ty {
        Type::Struct { members, .. } if json.trim_start().starts_with('{') => {
            parser.deserialize_map(Members(members))
        }
        _ => Rows::of(ty).deserialize(&mut parser).map(|part| vec![part]),
    };
    parts.and_then(|parts| parser.end().map(|()| parts)).map_err(|error| explain(error, json))
}

/// Adds what was found to an error of syntax, which gives only a position.
fn explain(error: serde_json::Error, json: &str) -> Problem {
    let line = json.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
    let rest = &line[line.floor_char_boundary(error.column().saturating_sub(1))..];
    let why = match error.classify() {
        Category::Data | Category::Io => return Problem::Json(error),
        _ if json.trim().is_empty() => "it is empty".into(),
        Category::Eof => format!("it ends too soon, at line {}", error.line()),
        // Python's `json` writes these bare.
        _ if NON_FINITE.iter().any(|(word, _)| rest.starts_with(word)) => {
            format!("{error}; write \"NaN\", \"Infinity\" and \"-Infinity\" in quotes")
        }
        _ => format!("{error}, near `{}`", text::one_line(&rest[..rest.floor_char_boundary(20)])),
    };
    Problem::Syntax(why)
}

/// The members of the outermost struct.
struct Members<'a>(&'a [Member]);

impl<'de> Visitor<'de> for Members<'_> {
    type Value = Vec<Part>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let (mut keys, mut parts) = (Keys::new(self.0.iter().map(|m| &m.name[..])), Vec::new());
        while let Some(index) = keys.next(&mut map)? {
            let Member { name, offset, ty } = &self.0[index];
            let part = map.next_value_seed(Rows::plain(ty))?;
            parts.push(Part { path: format!(".{name}"), offset: (*offset).into(), ..part });
        }
        Ok(parts)
    }
}

/// The keys that an object may have, and whether each has come.
struct Keys<'a>(Vec<(&'a str, bool)>);

impl<'a> Keys<'a> {
    fn new(names: impl Iterator<Item = &'a str>) -> Self {
        Self(names.map(|name| (name, false)).collect())
    }

    /// The index of the object's next key.
    fn next<'de, A: MapAccess<'de>>(&mut self, map: &mut A) -> Result<Option<usize>, A::Error> {
        let Some(key) = map.next_key::<String>()? else { return Ok(None) };
        let Some(index) = self.0.iter().position(|&(name, _)| name == key) else {
            let (key, known) = (text::one_line(&key), text::names(self.0.iter().map(|key| key.0)));
            return Err(de::Error::custom(format_args!(
                "expected one of {known}, and found `{key}`"
            )));
        };
        match std::mem::replace(&mut self.0[index].1, true) {
            true => Err(de::Error::custom(format_args!("`{key}` is given twice"))),
            false => Ok(Some(index)),
        }
    }
}

impl<'de> DeserializeSeed<'de> for Rows {
    type Value = Part;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Part, D::Error> {
        let (mut bytes, fixed) = (Vec::new(), self.fixed.as_deref());
        let shape =
            Block::new(&self.element, self.stride, fixed, &mut bytes, 0).deserialize(parser)?;
        Ok(Part {
            path: self.member.as_ref().map(|member| format!(".{member}")).unwrap_or_default(),
            offset: self.offset(),
            bytes,
            runtime_shape: fixed.is_none().then_some(shape),
        })
    }
}

/// Nested arrays of numbers or of objects. Those fill the elements in order, and the nesting is
/// then judged like the shape of a `.npy`.
struct Block<'a> {
    element: &'a Form,
    stride: u64,
    fixed: Option<&'a [u64]>,
    bytes: &'a mut Vec<u8>,
    /// Where the first element lies in `bytes`.
    start: u64,
    /// The length at each depth, once an array has ended there.
    shape: Vec<Option<u64>>,
    /// What the innermost arrays hold, and how many of those have come.
    units: Option<(Unit, u64)>,
    depth: usize,
}

impl<'a> Block<'a> {
    fn new(
        element: &'a Form,
        stride: u64,
        fixed: Option<&'a [u64]>,
        bytes: &'a mut Vec<u8>,
        start: u64,
    ) -> Self {
        Self { element, stride, fixed, bytes, start, shape: Vec::new(), units: None, depth: 0 }
    }

    /// Makes room for the next unit, and gives its offset and form. Too many units spill over,
    /// which is harmless because their shape is then refused.
    fn next<E: de::Error>(&mut self, unit: Unit) -> Result<(u64, &'a Form), E> {
        let (first, count) = self.units.get_or_insert((unit, 0));
        if *first != unit || self.depth != self.shape.len() {
            return Err(uneven());
        }
        let each = self.element.count(unit);
        let (offset, form) = self.element.nth(unit, *count % each);
        let row = self.start + *count / each * self.stride;
        *count += 1;
        self.bytes.resize(self.bytes.len().max((row + self.stride) as usize), 0);
        Ok((row + offset, form))
    }

    fn number<E: de::Error>(&mut self, value: f64, shown: impl fmt::Debug) -> Result<(), E> {
        let (offset, &Form::Scalar(scalar)) = self.next(Unit::Numbers)? else {
            unreachable!("the device's numbers are scalars")
        };
        number::store(scalar, &[value], &mut self.bytes[offset as usize..], 0).map_err(|_| {
            E::custom(Problem::Value { value: format!("{shown:?}"), at: String::new(), scalar })
        })
    }
}

fn uneven<E: de::Error>() -> E {
    E::custom("the items of an array must be all numbers, all objects or all arrays of one shape")
}

impl<'de> DeserializeSeed<'de> for Block<'_> {
    /// The shape, counted in elements.
    type Value = Vec<u64>;

    fn deserialize<D: Deserializer<'de>>(mut self, parser: D) -> Result<Self::Value, D::Error> {
        parser.deserialize_any(&mut self)?;
        let shape: Vec<_> = self.shape.into_iter().flatten().collect();
        let unit = match self.units {
            Some((unit, _)) => unit,
            None if self.fixed.is_none() && product(&shape) == 0 => return Ok(shape),
            None => Unit::Numbers,
        };
        self.element.elements_in(&shape, unit, self.fixed).map_err(de::Error::custom)
    }
}

impl<'de> DeserializeSeed<'de> for &mut Block<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Block<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.element.split().1.unit() {
            Unit::Numbers => "a number",
            Unit::Records => "an object or a number",
        })
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<(), E> {
        self.number(value.into(), value)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        self.number(value as f64, value)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<(), E> {
        self.number(value as f64, value)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<(), E> {
        self.number(value, value)
    }

    fn visit_str<E: de::Error>(self, word: &str) -> Result<(), E> {
        match NON_FINITE.iter().find(|(name, _)| *name == word) {
            Some(&(_, value)) => self.number(value, word),
            None => Err(E::invalid_type(de::Unexpected::Str(&text::one_line(word)), &self)),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        if self.depth == self.shape.len() {
            if self.units.is_some() {
                return Err(uneven());
            }
            self.shape.push(None);
        }
        let mut len = 0;
        self.depth += 1;
        while items.next_element_seed(&mut *self)?.is_some() {
            len += 1;
        }
        self.depth -= 1;
        match *self.shape[self.depth].get_or_insert(len) {
            first if first == len => Ok(()),
            first => Err(de::Error::custom(format_args!(
                "expected {first} items, as in the arrays before, and found {len}"
            ))),
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let (offset, Form::Record { fields, .. }) = self.next(Unit::Records)? else {
            return Err(de::Error::invalid_type(de::Unexpected::Other("object"), &self));
        };
        let mut keys = Keys::new(fields.iter().map(|field| &field.name[..]));
        while let Some(index) = keys.next(&mut map)? {
            let (form, start) = (&fields[index].form, offset + fields[index].offset);
            map.next_value_seed(Block::new(form, form.size(), Some(&[]), self.bytes, start))?;
        }
        match keys.0.iter().find(|&&(name, came)| !came && !is_optional(name)) {
            Some((name, _)) => Err(de::Error::custom(format_args!("`{name}` is missing"))),
            None => Ok(()),
        }
    }
}
