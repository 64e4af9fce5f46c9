//! The grounds on which an exchange stays open, and checking them again.

use std::sync::Arc;

use crate::identity::{Caller, Peer, Snapshot};
use crate::policy::{
    Approval, Denial, Facts, Obligations, OngoingObligations, Permit, Protocol, SecretRule,
};
use crate::proxy::record::RequestInfo;
use crate::proxy::reject::Refusal;

/// The facts that an exchange has beyond its [`RequestInfo`] and its [`Permit`], and the result of
/// its latest authorization.
pub(crate) struct AuthzState {
    pub(super) caller: Arc<Caller>,
    pub(super) approval: Approval,
    injected: Box<[Arc<SecretRule>]>,
    /// What the client speaks in a tunnel, once that is known.
    pub(super) protocol: Option<Protocol>,
    pub(super) obligations: OngoingObligations,
}

impl AuthzState {
    pub(crate) fn new(caller: Arc<Caller>, approval: Approval, obligations: &Obligations) -> Self {
        let injected = obligations.inject.as_slice().into();
        Self { caller, approval, injected, protocol: None, obligations: obligations.into() }
    }

    /// Authorizes the exchange as it is, but with `protocol` as its protocol.
    pub(super) fn authorize(
        &self,
        request: &RequestInfo,
        permit: &Permit,
        protocol: Option<&Protocol>,
    ) -> Result<OngoingObligations, Denial> {
        let facts = Facts {
            approval: self.approval,
            injected: &self.injected,
            addresses: Some(permit.addresses()),
            protocol,
            ..request.facts(permit.target())
        };
        self.caller.rights.authorize(&facts).map(|allow| (&allow.obligations).into())
    }

    /// Authenticates and authorizes again if `snapshot` is newer, or if the credential or one of its
    /// grants has expired.
    pub(super) fn renew(
        &mut self,
        snapshot: &Snapshot,
        peer: &Peer,
        request: &RequestInfo,
        permit: &Permit,
    ) -> Result<(), Refusal> {
        let generation = self.caller.generation;
        if generation > snapshot.generation
            || generation == snapshot.generation && !self.caller.is_outdated()
        {
            return Ok(());
        }
        let current = snapshot.lookup(peer, &self.caller.key)?;
        let previous = std::mem::replace(&mut self.caller, current);
        if !self.caller.rights.is_identical_to(&previous.rights) {
            self.obligations = self.authorize(request, permit, self.protocol.as_ref())?;
        }
        Ok(())
    }
}
