//! Small pieces of the messages that people read.

use std::fmt::{self, Display};

use crate::limits::TEXT_BYTES;

/// A number of bytes, shown in the largest binary unit that it fills.
#[derive(Clone, Copy, Debug)]
pub struct Size(pub u64);

impl Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = self.0.checked_ilog(1024).unwrap_or(0).min(4);
        let unit = ["bytes", "KiB", "MiB", "GiB", "TiB"][power as usize];
        let tenths = (self.0 as f64 / 1024f64.powi(power as i32) * 10.0).ceil();
        write!(f, "{} {unit}", tenths / 10.0)
    }
}

/// Lists names as `` `a`, `b` ``, or as `none`.
pub fn names<T: Display>(names: impl IntoIterator<Item = T>) -> String {
    let quoted: Vec<_> = names.into_iter().map(|name| format!("`{name}`")).collect();
    if quoted.is_empty() { "none".into() } else { quoted.join(", ") }
}

/// Takes `NAME[.FIELD]` apart. The field may be a path such as `a.b`, and is empty for the whole.
pub fn name_and_field(target: &str) -> (&str, &str) {
    target.split_once('.').unwrap_or((target, ""))
}

/// Makes a stranger's text one line of bounded length.
pub fn one_line(text: &str) -> String {
    text[..text.floor_char_boundary(TEXT_BYTES)].replace(char::is_control, " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_just_past_a_limit_does_not_look_like_the_limit() {
        let shown = [0, 20, 128 << 20, (128 << 20) + 4].map(|bytes| Size(bytes).to_string());
        assert_eq!(shown, ["0 bytes", "20 bytes", "128 MiB", "128.1 MiB"]);
    }

    #[test]
    fn a_strangers_text_loses_its_escapes() {
        assert_eq!(one_line("a\x1b[2J\nb"), "a [2J b");
        assert_eq!(one_line(&"é".repeat(TEXT_BYTES)).len(), TEXT_BYTES);
    }
}
