//! `agents.NAME.credentials`: what identifies an agent, other than tokens.

use foldhash::HashMap;

use super::proxy_tls::TlsListenerConfig;
use crate::config::model::credential_source::{CredentialSource, read_secret_source, single_entry};
use crate::config::model::oidc::OidcCredential;
use crate::config::syntax::document::Node;

#[derive(Clone, Debug)]
pub(crate) struct Credential {
    /// The credential's name in audit records, such as `env:SCRAPER_TOKEN`.
    pub id: String,
    pub source: CredentialSource,
}

/// Error messages never quote a value here, because it may be a misplaced secret.
pub(in crate::config) fn read_credential(node: Node<'_>) -> Option<Credential> {
    let (kind, value) = single_entry(node, "env, file, sha256, certificate and oidc")?;
    if kind == "oidc" {
        let source = CredentialSource::Oidc(OidcCredential::read(value)?.into());
        return Some(Credential { id: source.to_string(), source });
    }
    let name = value.text()?.trim();
    let source = match kind {
        "sha256" => {
            let digest = value.parse(|_| name.parse().or(Err("expected 64 hex digits")))?;
            let source = CredentialSource::Sha256(digest);
            return Some(Credential { id: source.to_string(), source });
        }
        "certificate" => CredentialSource::Certificate(name.into()),
        _ => CredentialSource::External(read_secret_source(node)?),
    };
    Some(Credential { id: format!("{kind}:{name}"), source })
}

/// Checks that each certificate name belongs to only one agent, and that a client CA is configured.
pub(in crate::config) fn check_certificates(root: Node<'_>, listener: Option<&TlsListenerConfig>) {
    let has_roots = listener.is_some_and(|listener| listener.client_roots.is_some());
    let mut owners = HashMap::default();
    for (agent, node) in root.get("agents").into_iter().flat_map(Node::entries) {
        let credentials = node.get("credentials").into_iter().flat_map(Node::items);
        for name in credentials.filter_map(|credential| credential.get("certificate")) {
            match owners.insert(name.text().map(str::trim), agent) {
                Some(owner) if owner != agent => {
                    name.error(format!("agent {owner:?} uses this certificate name too"))
                }
                _ if !has_roots => {
                    name.error("set proxy.tls.clientCa to the CA that issues client certificates")
                }
                _ => {}
            }
        }
    }
}
