//! One reference to an asset, resolved as a browser resolves it.

use encoding_rs::{Encoding, UTF_8};
use url::Url;

const MAX_URL: usize = 8 << 10;

/// The bytes of URLs that one text may resolve to, repeated ones included. A short reference can have a long base.
const MAX_RESOLVED: usize = 4 << 20;

/// About what a reference takes besides its URL.
const REFERENCE_SIZE: usize = 100;

/// A parser holds at most this much of one declaration or import map.
pub(super) const MAX_PENDING: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum AssetKind {
    Style,
    /// Whatever CSS refers to counts as an image, except for another style sheet.
    Image,
    /// A script, a font, or media.
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Reference {
    /// It has no fragment and no credentials, and its scheme is `http` or `https`.
    pub url: Url,
    pub kind: AssetKind,
}

/// The text cannot be read in one way, or exceeds a limit.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Unreadable;

/// What a relative reference is resolved against.
#[derive(Clone)]
pub(super) struct BaseUrl {
    pub url: Url,
    /// A browser encodes a query as its document is encoded.
    pub encoding: &'static Encoding,
}

/// The references of one text.
pub(super) struct ReferenceList {
    pub base: BaseUrl,
    pub found: Vec<Reference>,
    resolved: usize,
}

impl ReferenceList {
    pub(super) fn new(base: BaseUrl) -> Self {
        Self { base, found: Vec::new(), resolved: 0 }
    }

    pub(super) fn add(&mut self, text: &str, kind: AssetKind) {
        let text = text.trim_ascii();
        if !self.is_full() && !text.is_empty() && !text.starts_with("data:") {
            self.resolved += REFERENCE_SIZE + self.base.url.as_str().len() + text.len();
            self.found.extend(self.base.resolve(text, kind));
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.resolved > MAX_RESOLVED
    }
}

impl Reference {
    pub(crate) fn resolve(base: &Url, text: &str, kind: AssetKind) -> Option<Self> {
        BaseUrl { url: base.clone(), encoding: UTF_8 }.resolve(text, kind)
    }
}

impl BaseUrl {
    pub(super) fn resolve(&self, text: &str, kind: AssetKind) -> Option<Reference> {
        let text = text.trim_ascii();
        // These refer to the document itself, whose URL the client chose.
        if text.is_empty() || text.starts_with('#') || text.len() > MAX_URL {
            return None;
        }
        let options = Url::options().base_url(Some(&self.url));
        let mut url = options
            .encoding_override(Some(&|query| self.encoding.encode(query).0))
            .parse(text)
            .ok()?;
        url.set_fragment(None);
        let is_plain =
            url.username().is_empty() && url.password().is_none() && url.as_str().len() <= MAX_URL;
        (is_plain && matches!(url.scheme(), "http" | "https")).then_some(Reference { url, kind })
    }
}

impl AssetKind {
    /// The kind of asset that a link with these `rel` and `as` values loads, if it loads one.
    pub(super) fn of_link(relations: &str, destination: &str) -> Option<Self> {
        let (relations, destination) =
            (relations.to_ascii_lowercase(), destination.trim().to_ascii_lowercase());
        relations.split_ascii_whitespace().find_map(|relation| match (relation, &*destination) {
            ("stylesheet", _) | ("preload", "style") => Some(Self::Style),
            ("icon" | "apple-touch-icon", _) | ("preload", "image") => Some(Self::Image),
            ("modulepreload", _) | ("preload", "script" | "font" | "audio" | "video" | "track") => {
                Some(Self::Other)
            }
            _ => None,
        })
    }
}
