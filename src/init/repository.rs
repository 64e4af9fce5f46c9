//! What a repository's files say about it. An agent may have written them, so git is never run here.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::git_index;
use crate::launch::git_config;
use crate::launch::git_folder;

const MAX_CONFIG: u64 = 1 << 20;
const MAX_INDEX: u64 = 256 << 20;

/// A remote may list any number of URLs.
const MAX_URLS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RemoteDirection {
    Fetch,
    Push,
}

/// The name and the URLs of `origin`, or else of the first remote. Those for pushing come first.
pub(super) fn remote(root: &Path) -> Option<(String, Vec<(String, RemoteDirection)>)> {
    let config = read(&git_folder::common_folder(root).join("config"), MAX_CONFIG)?;
    let settings = git_config::parse(&String::from_utf8_lossy(&config));
    let names =
        settings.iter().filter_map(|(key, _)| key.strip_prefix("remote.")?.strip_suffix(".url"));
    let name = names.min_by_key(|name| *name != "origin")?;
    let urls = |key: &str, access| {
        let key = format!("remote.{name}.{key}");
        let own = settings.iter().filter(move |(own, _)| *own == key).take(MAX_URLS);
        Vec::from_iter(own.map(|(_, url)| (url.clone(), access)))
    };
    let for_pushing = urls("pushurl", RemoteDirection::Push);
    let access =
        if for_pushing.is_empty() { RemoteDirection::Push } else { RemoteDirection::Fetch };
    Some((name.to_owned(), [for_pushing, urls("url", access)].concat()))
}

/// Paths are relative to `root`, the top of the checkout.
pub(super) fn tracked_paths(root: &Path, is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
    let index = read(&git_folder::of_checkout(root).join("index"), MAX_INDEX).unwrap_or_default();
    git_index::tracked_paths(&index, is_wanted)
}

/// Reads only a regular file, because opening a named pipe would block.
fn read(path: &Path, limit: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    path.is_file().then(|| File::open(path).ok())??.take(limit).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}
