//! Parses standard WGSL with naga, making up for the parts that naga lacks. The text is only
//! blanked or added to at its end, so spans are offsets into the source as it was given.

use naga::{
    Module,
    front::wgsl::{Frontend, Options},
};
use pitchin_core::{limits::SOURCE_BYTES, text::Size};

use super::{
    CAPABILITIES, Refusal, explain, flow,
    layout::Attributes,
    scan, subgroups,
    tokens::{Token, tokens},
};

/// What a directive may ask for that naga does not know by that name. naga has subgroups without
/// asking, and a pointer parameter that it cannot take gets an error of its own.
const GRANTED: [&str; 4] =
    ["subgroups", "subgroup_id", "subgroup_uniformity", "unrestricted_pointer_parameters"];

pub(super) fn parse(source: &str) -> Result<Module, Refusal> {
    if source.len() as u64 > SOURCE_BYTES {
        let (size, limit) = (Size(source.len() as u64), Size(SOURCE_BYTES));
        return Err(Refusal::new(format!("the kernel has {size} of source; the limit is {limit}")));
    }
    let tokens = tokens(source);
    scan::check(&tokens)?;

    let mut text = source.to_owned();
    let mut blank = |at: usize, len: usize| text.replace_range(at..at + len, &" ".repeat(len));
    if source.starts_with('\u{feff}') {
        blank(0, '\u{feff}'.len_utf8());
    }
    granted(&tokens).into_iter().for_each(|token| blank(token.at, token.text.len()));

    let mut options = Options::new();
    options.capabilities = CAPABILITIES;
    let mut frontend = Frontend::new_with_options(options);
    let attributes = Attributes::find(&tokens);
    let mut additions = attributes.probes(source);
    let has =
        |first, second| tokens.array_windows().any(|[a, b]| (a.text, b.text) == (first, second));
    if has("subgroupElect", "(") && !has("fn", "subgroupElect") {
        additions += subgroups::ELECT;
    }
    let mut module = frontend.parse(&(text.clone() + &additions)).map_err(|error| {
        // An unfinished source would run on into the additions, so its own error is the better.
        let ran_on =
            error.labels().filter_map(|(span, _)| span.to_range()).any(|at| at.end > text.len());
        let own = if ran_on { frontend.parse(&text).err() } else { None };
        explain::unparsed(&own.unwrap_or(error))
    })?;
    attributes.apply(&mut module)?;
    flow::settle_returns(&mut module)?;
    subgroups::settle_lanes(&mut module)?;
    Ok(module)
}

/// The tokens to blank so that no directive names anything [`GRANTED`].
fn granted<'a>(tokens: &[Token<'a>]) -> Vec<Token<'a>> {
    let mut blanked = Vec::new();
    for directive in tokens.split_inclusive(|token| token.text == ";") {
        match directive {
            [Token { text: "enable" | "requires", .. }, list @ .., _] => {
                let items = || list.split_inclusive(|token| token.text == ",");
                let is_granted = |item: &&[Token<'_>]| match item {
                    [name] | [name, Token { text: ",", .. }] => GRANTED.contains(&name.text),
                    _ => false,
                };
                if !list.is_empty() && items().all(|item| is_granted(&item)) {
                    blanked.extend(directive);
                } else {
                    // A list may end in a comma.
                    blanked.extend(items().filter(is_granted).flatten());
                }
            }
            [Token { text: "diagnostic", .. }, ..] => {}
            _ => break,
        }
    }
    blanked
}
