//! Reads one response body, in either syntax.

use encoding_rs::{Decoder, Encoding, UTF_8};
use url::Url;

use super::css::CssScanner;
use super::html::{HtmlScanner, MAX_PARSER_MEMORY, charset_in};
use super::reference::{BaseUrl, MAX_PENDING, Reference, ReferenceList, Unreadable};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Syntax {
    Html,
    Css,
}

pub(crate) struct AssetScanner(Option<Parser>);

enum Parser {
    Html(Box<HtmlScanner>),
    Css(Box<(Decoder, CssScanner, ReferenceList)>),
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
    /// The most that the scanner holds between two calls.
    pub(crate) fn memory_cost(&self) -> u64 {
        match self.0 {
            Some(Parser::Html(_)) => (MAX_PARSER_MEMORY + 2 * MAX_PENDING) as u64,
            _ => 2 * MAX_PENDING as u64,
        }
    }

    /// Whether the text could not be parsed, or has passed a limit.
    pub(crate) fn has_stopped(&self) -> bool {
        self.0.is_none()
    }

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
                    ReferenceList::new(BaseUrl { url, encoding: UTF_8 }),
                ))))
            }
        })
    }

    /// Returns the references that `bytes` complete. Once the text is unreadable, nothing more is found.
    pub(crate) fn scan(&mut self, bytes: &[u8], is_last: bool) -> Vec<Reference> {
        let (result, found) = match &mut self.0 {
            Some(Parser::Html(scanner)) => (scanner.scan(bytes), scanner.take_found()),
            Some(Parser::Css(state)) => {
                let (decoder, scanner, references) = &mut **state;
                let mut text =
                    String::with_capacity(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or(0));
                let _ = decoder.decode_to_string(bytes, &mut text, is_last);
                let result = scanner.scan(&text, is_last).and_then(|found| {
                    found.iter().for_each(|(url, kind)| references.add(url, *kind));
                    if references.is_full() { Err(Unreadable) } else { Ok(()) }
                });
                (result, std::mem::take(&mut references.found))
            }
            None => return Vec::new(),
        };
        self.0.take_if(|_| result.is_err());
        found
    }
}

#[cfg(test)]
mod tests;
