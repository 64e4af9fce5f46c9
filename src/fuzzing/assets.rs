//! The properties of the parsers that find a page's assets.

use std::collections::BTreeSet;

use crate::protocol::assets::{AssetScanner, Syntax};

/// Splitting a text gives no URL that the whole text does not have. The first byte gives the size of the parts.
pub fn assets(input: &[u8]) {
    let Some((&size, text)) = input.split_first() else { return };
    for syntax in [Syntax::Html, Syntax::Css] {
        let read = |size: usize| {
            let mut scanner =
                AssetScanner::new(syntax, None, "https://page.test/a/b".parse().expect("a URL"));
            let mut found: Vec<_> =
                text.chunks(size).flat_map(|part| scanner.scan(part, false)).collect();
            found.extend(scanner.scan(&[], true));
            (BTreeSet::from_iter(found.into_iter().map(|own| own.url)), scanner.has_stopped())
        };
        let ((whole, has_stopped), (split, _)) = (read(usize::MAX), read(usize::from(size) + 1));
        // An unreadable text teaches nothing from the part in which that shows.
        assert!(has_stopped || split.is_subset(&whole), "{split:?} {whole:?}");
    }
}
