//! Parses the Python literal in a `.npy` header. Tuples become arrays.

use serde_json::Value;

/// Twice the structs that WGSL lets nest, with room to spare.
const DEPTH: u32 = 64;

pub(super) fn parse(text: &str) -> Option<Value> {
    let mut parser = Parser(text);
    parser.value(DEPTH).filter(|_| parser.0.trim().is_empty())
}

/// The text that is left.
struct Parser<'a>(&'a str);

impl Parser<'_> {
    fn eat(&mut self, token: &str) -> bool {
        self.0.trim_start().strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn value(&mut self, depth: u32) -> Option<Value> {
        let depth = depth.checked_sub(1)?;
        if self.eat("{") {
            return self.items("}", |parser| {
                let key = parser.string()?;
                parser.eat(":").then(|| parser.value(depth)).flatten().map(|value| (key, value))
            });
        }
        for (open, close) in [("(", ")"), ("[", "]")] {
            if self.eat(open) {
                return self.items(close, |parser| parser.value(depth));
            }
        }
        for (word, truth) in [("True", true), ("False", false)] {
            if self.eat(word) {
                return Some(truth.into());
            }
        }
        self.integer().map(Value::from).or_else(|| self.string().map(Value::from))
    }

    fn items<T>(&mut self, close: &str, item: impl Fn(&mut Self) -> Option<T>) -> Option<Value>
    where
        Value: FromIterator<T>,
    {
        let (mut items, mut more) = (Vec::new(), true);
        while !self.eat(close) {
            items.push(item(self).filter(|_| more)?);
            more = self.eat(",");
        }
        Some(items.into_iter().collect())
    }

    fn integer(&mut self) -> Option<u64> {
        let text = self.0.trim_start();
        let (digits, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
        let integer = digits.parse().ok()?;
        // Python 2 marked its long integers.
        self.0 = rest.strip_prefix('L').unwrap_or(rest);
        Some(integer)
    }

    /// Escapes are left as they are: no name with one can be a WGSL member's.
    fn string(&mut self) -> Option<String> {
        let quote = ["'", "\""].into_iter().find(|quote| self.eat(quote))?;
        let mut escaped = false;
        let end = self.0.find(|c| {
            let ends = !escaped && quote.starts_with(c);
            escaped = !escaped && c == '\\';
            ends
        })?;
        let string = self.0[..end].to_owned();
        self.0 = &self.0[end + 1..];
        Some(string)
    }
}
