//! Finding the caller that a request's credentials stand for.

use std::sync::Arc;

use http::HeaderValue;

use super::identity_token;
use crate::control::{ControlPlane, StoreUnavailable};
use crate::identity::{
    AuthnError, Caller, CredentialKey, InvalidToken, ListenerAuth, Peer, Workload,
};
use crate::policy::Detail;
use crate::store::{Store, Token};
use crate::upstream::IssuerKeys;

pub(super) struct Authentication {
    pub caller: Result<Arc<Caller>, AuthnError>,
    pub invalid_token: Option<Box<InvalidToken>>,
}

pub(super) async fn authenticate(
    control: &ControlPlane,
    issuer_keys: &IssuerKeys,
    peer: &Peer,
    header: Option<&HeaderValue>,
) -> Result<Authentication, StoreUnavailable> {
    let from_snapshot = || control.snapshot().authenticate(peer, header.map(HeaderValue::as_bytes));
    match from_snapshot() {
        // The token may have been created a moment ago, and asking the store updates the snapshot.
        // If the token has ended instead, the record should name it.
        Err(AuthnError::UnknownToken(digest) | AuthnError::Expired(digest)) => {
            let find = move |store: &Store| {
                Ok((InvalidToken::find(store, digest)?, store.live_token(digest)?))
            };
            let (invalid_token, live) = Box::pin(control.with_store(None, find)).await?;
            if let Some(owner) = live.and_then(|token| launch_that_ignores(control, peer, &token)) {
                return Ok(Authentication { caller: Ok(owner), invalid_token: None });
            }
            Ok(Authentication { caller: from_snapshot(), invalid_token })
        }
        Err(AuthnError::Invalid(Detail::UnknownSecret)) => {
            let (snapshot, header) =
                (Arc::clone(&control.snapshot()), header.map_or(&[][..], HeaderValue::as_bytes));
            let workload = Box::pin(identity_token::verify(issuer_keys, &snapshot, header)).await;
            // The policy may have changed while the issuer's keys were fetched.
            let lookup = |own: Workload| {
                control.snapshot().lookup(peer, &CredentialKey::Workload(own.into()))
            };
            let caller = workload.map_err(AuthnError::Invalid).and_then(lookup);
            Ok(Authentication { caller, invalid_token: None })
        }
        caller => Ok(Authentication { caller, invalid_token: None }),
    }
}

/// A jail ignores every valid credential but those that it obtained itself. Its snapshot holds no
/// other token, so only the store can tell that such a token is valid.
fn launch_that_ignores(control: &ControlPlane, peer: &Peer, token: &Token) -> Option<Arc<Caller>> {
    let ListenerAuth::Launched(key) = &peer.auth else { return None };
    let owner = control.snapshot().lookup(peer, key).ok()?;
    let is_own =
        token.delegation.as_ref().is_some_and(|child| child.root == owner.root.to_stored());
    (!is_own).then_some(owner)
}
