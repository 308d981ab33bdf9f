//! What JavaScript needs to know of a link. Node, unlike a browser, lets it judge a certificate.

#![expect(unreachable_pub, reason = "wasm-bindgen exports only what is `pub`")]

use pitchin_core::link::{Fingerprint, Link};
use wasm_bindgen::prelude::*;

/// Throws if the text is not a link.
#[wasm_bindgen(js_name = checkLink)]
pub fn check_link(link: &str) -> Result<(), JsError> {
    Ok(link.parse::<Link>().map(drop)?)
}

/// Whether the link ends in the fingerprint of this certificate, which is in DER form.
#[wasm_bindgen]
pub fn pins(link: &str, certificate: &[u8]) -> Result<bool, JsError> {
    Ok(link.parse::<Link>()?.fingerprint == Some(Fingerprint::of(certificate)))
}
