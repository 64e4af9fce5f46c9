//! Reads one response body, in either syntax.

use encoding_rs::{Decoder, Encoding, UTF_8};
use url::Url;

use super::css::CssScanner;
use super::html::{HtmlScanner, charset_in};
use super::reference::{Base, MAX_PENDING, Reference, Unreadable};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Syntax {
    Html,
    Css,
}

pub(crate) struct AssetScanner(Option<Parser>);

enum Parser {
    Html(Box<HtmlScanner>),
    Css(Box<(Decoder, CssScanner, Base)>),
}

impl Syntax {
    /// The syntax and the encoding that a `Content-Type` names.
    pub(crate) fn of(content_type: &str) -> Option<(Self, Option<&'static Encoding>)> {
        let essence = content_type.split(';').next()?;
        let syntax = match &*essence.trim().to_ascii_lowercase() {
            "text/html" | "application/xhtml+xml" => Self::Html,
            "text/css" => Self::Css,
            _ => return None,
        };
        Some((syntax, charset_in(content_type)))
    }
}

impl AssetScanner {
    /// The most that a scanner holds: one tag, one style and one import map.
    pub(crate) const MEMORY_COST: u64 = 3 * MAX_PENDING as u64;

    pub(crate) fn new(syntax: Syntax, encoding: Option<&'static Encoding>, url: Url) -> Self {
        Self(match syntax {
            Syntax::Html => {
                HtmlScanner::new(url, encoding).ok().map(|scanner| Parser::Html(scanner.into()))
            }
            Syntax::Css => {
                let decoder = encoding.unwrap_or(UTF_8).new_decoder();
                Some(Parser::Css(Box::new((
                    decoder,
                    CssScanner::default(),
                    Base { url, encoding: UTF_8 },
                ))))
            }
        })
    }

    /// Returns the references that `bytes` complete. Once the text is unreadable, nothing more is found.
    pub(crate) fn scan(&mut self, bytes: &[u8], is_last: bool) -> Vec<Reference> {
        let found = match &mut self.0 {
            Some(Parser::Html(scanner)) => scanner.scan(bytes),
            Some(Parser::Css(state)) => {
                let (decoder, scanner, base) = &mut **state;
                let mut text =
                    String::with_capacity(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or(0));
                let _ = decoder.decode_to_string(bytes, &mut text, is_last);
                let found = scanner.scan(&text, is_last);
                found.map(|found| {
                    found.iter().filter_map(|(url, kind)| base.resolve(url, *kind)).collect()
                })
            }
            None => Err(Unreadable),
        };
        self.0.take_if(|_| is_last || found.is_err());
        found.unwrap_or_default()
    }
}

#[cfg(test)]
mod tests;
