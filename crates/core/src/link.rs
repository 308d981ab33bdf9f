//! Links: a broker's URL with a token in the fragment, which browsers never send or log.

use std::{fmt, str::FromStr};

use data_encoding::{BASE32_NOPAD_NOCASE, Encoding};
use serde::{Deserialize, Serialize};

const ALPHABET: Encoding = BASE32_NOPAD_NOCASE;

/// A secret that grants one kind of access to one broker.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token(pub [u8; 20]);

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

/// Identifies a certificate that no authority vouches for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint([u8; 20]);

impl Fingerprint {
    /// The fingerprint of a certificate in DER form.
    pub fn of(certificate: &[u8]) -> Self {
        let mut prefix = [0; 20];
        blake3::Hasher::new().update(certificate).finalize_xof().fill(&mut prefix);
        Self(prefix)
    }
}

/// Where a broker is, and the proof that one may use it: `URL#TOKEN` or `URL#TOKEN.FINGERPRINT`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    /// The address of the broker's page. It ends in a slash, and is safe to show.
    pub url: String,
    /// The access that the link grants.
    pub token: Token,
    /// The one certificate to accept, if the broker made its own.
    pub fingerprint: Option<Fingerprint>,
}

/// Why some text is not a link.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    /// It is no web address.
    #[error("a link starts with http:// or https://")]
    Scheme,
    /// It has no fragment.
    #[error("the link has no token; copy all of it, with the part after the #")]
    NoToken,
    /// Its fragment does not decode.
    #[error("the part of the link after the # is cut short or mistyped")]
    BadToken,
}

impl Link {
    /// The address of the broker's WebSocket.
    pub fn socket_url(&self) -> String {
        format!("{}socket", self.url.replacen("http", "ws", 1))
    }
}

fn decode(text: &str) -> Result<[u8; 20], LinkError> {
    let bytes = ALPHABET.decode(text.as_bytes()).ok();
    bytes.and_then(|bytes| bytes.try_into().ok()).ok_or(LinkError::BadToken)
}

impl FromStr for Token {
    type Err = LinkError;

    fn from_str(text: &str) -> Result<Self, LinkError> {
        decode(text).map(Self)
    }
}

impl FromStr for Link {
    type Err = LinkError;

    fn from_str(text: &str) -> Result<Self, LinkError> {
        let (scheme, rest) = text.trim().split_once("://").ok_or(LinkError::Scheme)?;
        let scheme = scheme.to_ascii_lowercase();
        if scheme != "http" && scheme != "https" {
            return Err(LinkError::Scheme);
        }
        let (address, fragment) = rest.split_once('#').ok_or(LinkError::NoToken)?;
        // Chat programs add a query to the links that pass through them.
        let address = address.split_once('?').map_or(address, |(before, _)| before);
        let mut parts = fragment.splitn(2, '.').map(decode);
        Ok(Self {
            url: format!("{scheme}://{}/", address.trim_end_matches('/')),
            token: Token(parts.next().ok_or(LinkError::NoToken)??),
            fingerprint: parts.next().transpose()?.map(Fingerprint),
        })
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let encode = |bytes: &[u8]| ALPHABET.encode(bytes).to_ascii_lowercase();
        write!(f, "{}#{}", self.url, encode(&self.token.0))?;
        self.fingerprint.map_or(Ok(()), |fingerprint| write!(f, ".{}", encode(&fingerprint.0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_survives_being_pasted() {
        let link = Link {
            url: "https://pool.example/lab/".into(),
            token: Token([7; 20]),
            fingerprint: Some(Fingerprint::of(b"certificate")),
        };
        let text = link.to_string();
        let tracked = text.replace('#', "?from=chat#");
        for pasted in [format!(" {text}\r\n"), text.replace("/#", "#"), tracked] {
            assert_eq!(pasted.parse(), Ok(link.clone()), "{pasted}");
        }
        assert_eq!(link.socket_url(), "wss://pool.example/lab/socket");
    }

    #[test]
    fn a_damaged_link_says_what_is_wrong() {
        let parse = |text: &str| text.parse::<Link>().unwrap_err();
        assert_eq!(parse("localhost:7878"), LinkError::Scheme);
        assert_eq!(parse("http://localhost:7878/"), LinkError::NoToken);
        assert_eq!(parse("http://localhost:7878/#abcdefgh"), LinkError::BadToken);
    }
}
