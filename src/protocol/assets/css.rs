//! The references in CSS.

use cssparser::{ParseError, Parser, ParserInput, Token};

use super::reference::{AssetKind, MAX_PENDING, Unreadable};
use crate::steps;

/// A text whose blocks nest deeper than this is unreadable.
const MAX_DEPTH: usize = 24;

/// An unfinished statement is read again whenever more text arrives. Once it is longer than this, that waits
/// until it has grown by a quarter, so that the total work is linear.
const SHORT_STATEMENT: usize = 512;

/// The text of a reference, before it is resolved.
pub(super) type RawReference = (String, AssetKind);

/// Cssparser needs its whole input, so this keeps the text that follows the last complete statement.
#[derive(Default)]
pub(super) struct CssScanner {
    pending: String,
    /// How much of `pending` has been read before.
    read: usize,
}

impl CssScanner {
    /// A reference in an unfinished statement may be returned again by a later call.
    pub(super) fn scan(
        &mut self,
        text: &str,
        is_last: bool,
    ) -> Result<Vec<RawReference>, Unreadable> {
        self.pending.push_str(text);
        if !is_last && self.pending.len() > SHORT_STATEMENT + 4 * (self.pending.len() - self.read) {
            return Ok(Vec::new());
        }
        steps::count(self.pending.len());
        let mut walk = Walk {
            text: &self.pending,
            is_last,
            found: Vec::new(),
            complete: 0,
            is_too_deep: false,
        };
        walk.statements(&mut Parser::new(&mut ParserInput::new(&self.pending)), 0);
        let Walk { found, complete, is_too_deep, .. } = walk;
        self.pending.drain(..if is_last { self.pending.len() } else { complete });
        self.read = self.pending.len();
        if is_too_deep || self.read > MAX_PENDING { Err(Unreadable) } else { Ok(found) }
    }
}

struct Walk<'a> {
    text: &'a str,
    is_last: bool,
    found: Vec<RawReference>,
    /// Where the last statement begins.
    complete: usize,
    is_too_deep: bool,
}

/// What a URL means at one place in a statement.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Context {
    /// A string is not a URL here.
    Value,
    /// A string is a URL too.
    Url(AssetKind),
    /// No URL is loaded, as in `@namespace` and `@supports`.
    Condition,
}

impl Walk<'_> {
    fn statements(&mut self, parser: &mut Parser<'_, '_>, depth: usize) {
        let mut context = Context::Value;
        while let Ok(token) = parser.next().cloned() {
            if let Token::Semicolon | Token::CurlyBracketBlock | Token::CloseCurlyBracket = token {
                (self.complete, context) = (parser.position().byte_index(), Context::Value);
            }
            context = match token {
                Token::CurlyBracketBlock => {
                    self.nested(parser, depth, |walk, inner| walk.statements(inner, depth + 1));
                    Context::Value
                }
                Token::AtKeyword(name) if name.eq_ignore_ascii_case("import") => {
                    Context::Url(AssetKind::Style)
                }
                Token::AtKeyword(_) => Context::Condition,
                token => {
                    self.value(&token, parser, context, depth);
                    if context == Context::Value { context } else { Context::Condition }
                }
            };
        }
    }

    fn value(
        &mut self,
        token: &Token<'_>,
        parser: &mut Parser<'_, '_>,
        context: Context,
        depth: usize,
    ) {
        let kind = match context {
            Context::Condition => return,
            Context::Value => AssetKind::Image,
            Context::Url(kind) => kind,
        };
        match token {
            Token::UnquotedUrl(url) if self.is_whole(parser) || self.ends_url() => {
                self.found.push((url.to_string(), kind))
            }
            Token::QuotedString(url) if context != Context::Value && self.is_whole(parser) => {
                self.found.push((url.to_string(), kind));
            }
            Token::Function(name) => {
                let takes_urls = ["url", "src", "image-set", "-webkit-image-set"]
                    .iter()
                    .any(|own| name.eq_ignore_ascii_case(own));
                let context = if takes_urls { Context::Url(kind) } else { Context::Value };
                self.nested(parser, depth, |walk, inner| {
                    while let Ok(token) = inner.next().cloned() {
                        walk.value(&token, inner, context, depth + 1);
                    }
                });
            }
            _ => {}
        }
    }

    /// Whether the token that was just read is whole. The end of the text so far cuts any token short.
    fn is_whole(&self, parser: &Parser<'_, '_>) -> bool {
        self.is_last || parser.position().byte_index() < self.text.len()
    }

    fn ends_url(&self) -> bool {
        self.text.strip_suffix(')').is_some_and(|rest| !rest.ends_with('\\'))
    }

    fn nested(
        &mut self,
        parser: &mut Parser<'_, '_>,
        depth: usize,
        read: impl FnOnce(&mut Self, &mut Parser<'_, '_>),
    ) {
        self.is_too_deep |= depth >= MAX_DEPTH;
        if !self.is_too_deep {
            let _: Result<(), ParseError<'_, ()>> = parser.parse_nested_block(|inner| {
                read(self, inner);
                Ok(())
            });
        }
    }
}
