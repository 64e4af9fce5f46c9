//! Authentication: finding the caller of a request in an immutable snapshot.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use rpds::HashTrieMapSync;

use super::caller::{Caller, CredentialKey};
use super::credentials::CredentialTable;
use super::header::PresentedCredentials;
use crate::config::{AgentPort, Policy};
use crate::policy::{Detail, Host};
use crate::secrets::Vault;
use crate::store::ApprovalDecision;
use crate::sys::digest::Digest;
use crate::tls::ClientCertificate;

/// Every valid credential under one policy and one state of the store. A snapshot is immutable:
/// each change builds a new one.
pub(crate) struct Snapshot {
    /// A caller stays valid, until it expires, in every snapshot of its own generation.
    pub generation: u64,
    pub policy: Arc<Policy>,
    pub vault: Arc<Vault>,
    /// The decisions on held requests, by approval id.
    pub approval_decisions: HashTrieMapSync<String, ApprovalDecision>,
    pub(super) credentials: CredentialTable,
}

/// The client of a connection, as authentication sees it.
#[derive(Clone, Debug)]
pub(crate) struct Peer {
    pub client: SocketAddr,
    pub auth: ListenerAuth,
    /// Set on the TLS listener, once the handshake is done.
    pub tls: OnceLock<Arc<PeerTls>>,
    /// Set if the connection comes from a jail that `egret run --proxy` started with this credential.
    pub attached: Option<Box<CredentialKey>>,
}

#[derive(Debug)]
pub(crate) struct PeerTls {
    /// The name by which the client knows the proxy.
    pub server: Option<Host>,
    pub certificate: Option<ClientCertificate>,
}

impl Peer {
    fn certificate(&self) -> Option<&ClientCertificate> {
        self.tls.get()?.certificate.as_ref()
    }
}

/// How the clients of a listener are authenticated.
#[derive(Clone, Debug)]
pub(crate) enum ListenerAuth {
    /// Each client presents credentials.
    Shared,
    /// A client without credentials is the agent that owns the port.
    Agent(Arc<AgentListener>),
    /// Only a process that was launched under this credential can reach the listener.
    Launched(CredentialKey),
}

/// A listener that was opened for an agent.
#[derive(Debug)]
pub(crate) struct AgentListener {
    pub agent: Arc<str>,
    /// The address as the policy gives it, which may have port 0.
    pub configured: SocketAddr,
}

/// Why a request has no caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AuthnError {
    Missing,
    Invalid(Detail),
    Expired(Digest),
    /// A token that this snapshot does not have, though a newer one might.
    UnknownToken(Digest),
}

impl Snapshot {
    pub(crate) fn authenticate(
        &self,
        peer: &Peer,
        authorization: Option<&[u8]>,
    ) -> Result<Arc<Caller>, AuthnError> {
        let attached = peer.attached.as_deref().cloned().map(ListenerAuth::Launched);
        match (attached.as_ref().unwrap_or(&peer.auth), authorization) {
            (ListenerAuth::Shared, None) => self.by_certificate(peer),
            (ListenerAuth::Agent(port), None) => {
                self.lookup(peer, &CredentialKey::Port(Arc::clone(&port.agent)))
            }
            (ListenerAuth::Shared | ListenerAuth::Agent(_), Some(header)) => {
                self.by_header(peer, header)
            }
            (ListenerAuth::Launched(key), header) => {
                // The namespace is the identity. Only a token that it obtained can change that.
                let owner = self.lookup(peer, key)?;
                match header.map(|header| self.by_header(peer, header)) {
                    Some(Ok(caller)) if caller.descends_from(&owner.id) => Ok(caller),
                    Some(Err(
                        authn_error @ (AuthnError::UnknownToken(_) | AuthnError::Expired(_)),
                    )) => Err(authn_error),
                    _ => Ok(owner),
                }
            }
        }
    }

    /// The agent that the client's certificate names.
    fn by_certificate(&self, peer: &Peer) -> Result<Arc<Caller>, AuthnError> {
        let names = peer.certificate().ok_or(AuthnError::Missing)?.names.iter();
        let mut named = names
            .filter_map(|name| self.credentials.caller(&CredentialKey::Certificate(name.clone())));
        let first = named.next().ok_or(AuthnError::Invalid(Detail::CertificateNamesNoAgent))?;
        if named.any(|other| other.agent != first.agent) {
            return Err(AuthnError::Invalid(Detail::CertificateNamesSeveralAgents));
        }
        self.lookup(peer, &first.key)
    }

    /// Limits the caller's lifetime to that of the connection's client certificate.
    fn bind_to_certificate(
        &self,
        caller: &Caller,
        certificate: &ClientCertificate,
    ) -> Result<Arc<Caller>, AuthnError> {
        let is_trusted = self.vault.listener().is_some_and(|listener| listener.trusts(certificate));
        if !is_trusted || certificate.expires <= Timestamp::now() {
            return Err(AuthnError::Invalid(Detail::LapsedCertificate));
        }
        let expires = caller.expires.into_iter().chain([certificate.expires]).min();
        Ok(Arc::new(Caller { expires, ..caller.clone() }))
    }

    fn by_header(&self, peer: &Peer, header: &[u8]) -> Result<Arc<Caller>, AuthnError> {
        let presented = PresentedCredentials::parse(header)
            .ok_or(AuthnError::Invalid(Detail::MalformedCredentials))?;
        let caller = match self.lookup(peer, &CredentialKey::Secret(presented.digest)) {
            Err(AuthnError::UnknownToken(_)) if !presented.looks_like_token => {
                Err(AuthnError::Invalid(Detail::UnknownSecret))
            }
            found => found,
        }?;
        match presented.user {
            Some(user)
                if *user != *caller.agent && self.policy.layers.agents.contains_key(&*user) =>
            {
                Err(AuthnError::Invalid(Detail::UserNameMismatch))
            }
            _ => Ok(caller),
        }
    }

    pub(crate) fn contains(&self, key: &CredentialKey) -> bool {
        self.credentials.contains(key)
    }

    /// Applies the restrictions that depend on the client.
    fn admit(&self, peer: &Peer, caller: Arc<Caller>) -> Result<Arc<Caller>, AuthnError> {
        // A sub-agent inherits `allowFrom` from the port at the top of its lineage.
        if let CredentialKey::Port(agent) = &caller.root {
            let port = self.port_of(agent).ok_or(AuthnError::Invalid(Detail::PortRemoved))?;
            check_allow_from(port, peer)?;
        }
        match peer.certificate() {
            Some(certificate) => self.bind_to_certificate(&caller, certificate),
            None => Ok(caller),
        }
    }

    fn port_of(&self, agent: &str) -> Option<&AgentPort> {
        self.policy.layers.agents.get(agent)?.port.as_ref()
    }

    /// The caller that `key` stands for now, without any grant that has expired.
    pub(crate) fn lookup(
        &self,
        peer: &Peer,
        key: &CredentialKey,
    ) -> Result<Arc<Caller>, AuthnError> {
        if let ListenerAuth::Agent(listener) = &peer.auth {
            let port = self
                .port_of(&listener.agent)
                .filter(|port| port.address == listener.configured)
                .ok_or(AuthnError::Invalid(Detail::PortRemoved))?;
            check_allow_from(port, peer)?;
        }
        match (self.credentials.caller(key), key) {
            (Some(caller), CredentialKey::Secret(digest)) if caller.has_expired() => {
                Err(AuthnError::Expired(*digest))
            }
            (Some(caller), CredentialKey::Workload(_)) if caller.has_expired() => {
                Err(AuthnError::Invalid(Detail::IdentityNotCurrent))
            }
            (Some(caller), _) => self.admit(peer, caller),
            (None, CredentialKey::Certificate(_)) => {
                Err(AuthnError::Invalid(Detail::CertificateNamesNoAgent))
            }
            (None, CredentialKey::Secret(digest)) => Err(AuthnError::UnknownToken(*digest)),
            (None, CredentialKey::Oidc(_) | CredentialKey::Workload(_)) => {
                Err(AuthnError::Invalid(Detail::ClaimsMatchNoAgent))
            }
            (None, CredentialKey::Port(_)) => Err(AuthnError::Invalid(Detail::PortRemoved)),
        }
    }
}

fn check_allow_from(port: &AgentPort, peer: &Peer) -> Result<(), AuthnError> {
    if port.admits(peer.client.ip()) {
        Ok(())
    } else {
        Err(AuthnError::Invalid(Detail::ClientNotInAllowFrom))
    }
}
