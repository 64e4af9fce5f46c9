//! The assets that a `Link` header tells a browser to load with a page (RFC 8288).

use url::Url;

use super::reference::{AssetKind, Reference};

pub(crate) fn preloads(header: &str, page: &Url) -> impl Iterator<Item = Reference> {
    header.split('<').skip(1).filter_map(|link| {
        let (url, parameters) = link.split_once('>')?;
        let parameter = |wanted: &str| {
            let mut pairs = parameters.split(';').filter_map(|pair| pair.split_once('='));
            let found = pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case(wanted));
            found.map_or("", |(_, value)| value.trim_matches([' ', '"', ',']))
        };
        Reference::resolve(page, url, AssetKind::of_link(parameter("rel"), parameter("as"))?)
    })
}
