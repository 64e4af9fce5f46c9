//! Finds the scripts, styles, images, fonts and media that HTML and CSS refer to, as the text streams.

mod css;
mod html;
mod link_header;
mod reference;
mod scanner;

pub(crate) use link_header::preloads;
pub(crate) use reference::{AssetKind, Reference};
pub(crate) use scanner::{AssetScanner, Syntax};
