//! The lists that several keys of `tools` have in common.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use crate::config::syntax::document::Node;
use crate::policy::ListEdit;

/// `extend` is the flag that applies to the list.
pub(super) fn list_edit<T: ?Sized>(extend: Option<Node<'_>>, items: Arc<T>) -> ListEdit<T> {
    match extend.and_then(Node::boolean) {
        Some(true) => ListEdit::Extend(items),
        Some(false) | None => ListEdit::Replace(items),
    }
}

pub(super) fn port(node: Node<'_>) -> Option<u16> {
    u16::try_from(node.integer()?).ok()
}

pub(super) fn path_pattern(node: Node<'_>) -> Option<PathBuf> {
    node.parse(|text| match text.trim() {
        text if text.starts_with('!') || text.contains(['?', '[', '{', '\\', '\0']) => {
            Err("a pattern has only * and **, like \"**/.env*\"")
        }
        text if text.is_empty() || text.starts_with('~') => node.resolve(text),
        text => {
            Ok(Path::new(text).components().filter(|part| *part != Component::CurDir).collect())
        }
    })
}
