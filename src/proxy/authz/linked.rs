//! Finds the linked asset that a request or a tunnel is for.

use std::sync::Arc;

use http::{Method, header};
use hyper::body::Body;

use super::inspect::PendingRequest;
use crate::identity::Caller;
use crate::limits::{AssetKey, LinkedAsset};
use crate::policy::{Scheme, Target};

/// A tunnel has no `content`, and any asset on its host will do.
pub(super) fn find(
    caller: &Caller,
    scheme: Scheme,
    target: &Target,
    content: Option<&PendingRequest<'_>>,
) -> Option<Arc<LinkedAsset>> {
    let assets =
        Some(&caller.counters.linked_assets).filter(|_| caller.rights.loads_linked_assets())?;
    let key = |path| AssetKey::new(&caller.id, scheme, target, path);
    let Some(PendingRequest { head, body, .. }) = content else {
        return assets.find_on_host(&key(""));
    };
    let is_download = matches!(head.method, Method::GET | Method::HEAD)
        && body.is_end_stream()
        && !head.headers.contains_key(header::UPGRADE);
    let path = head.uri.path_and_query().filter(|_| is_download)?;
    assets.find(&key(path.as_str()))
}
