//! `proxy.upstream`: the parent proxy.

use std::net::IpAddr;
use std::sync::Arc;

use crate::config::model::credential_source::{CredentialSource, Password, read_secret_source};
use crate::config::model::definitions::{Definitions, ListPurpose};
use crate::config::syntax::diagnostic::Severity;
use crate::config::syntax::document::Node;
use crate::config::syntax::proxy_url::ProxyUrl;
use crate::policy::{Host, RuleSet, Target};

#[derive(Debug)]
pub(crate) struct ParentProxyConfig {
    pub url: ProxyUrl,
    /// The source of `user:password`.
    pub login: Option<CredentialSource>,
    pub allows_unresolved: bool,
    /// Whether the parent proxy is sent the authorized address instead of the host name.
    pub pins_address: bool,
    bypass: Option<Arc<RuleSet>>,
}

impl ParentProxyConfig {
    pub(in crate::config) fn read(node: Node<'_>, definitions: &Definitions) -> Option<Self> {
        let flag = |key| node.get(key).and_then(Node::boolean) == Some(true);
        let (allows_unresolved, pins_address) = (flag("allowUnresolved"), flag("pinAddress"));
        if allows_unresolved && pins_address {
            node.error(
                "pinAddress needs an address, so it cannot be combined with allowUnresolved",
            );
        }
        let bypass =
            node.get("bypass").map(|list| definitions.read_list(list, ListPurpose::Bypass));
        let source = node.get("credentials").and_then(read_secret_source);
        let (url, inline) = node.get("url")?.parse(ProxyUrl::parse)?;
        if inline.is_some() && source.is_some() {
            node.error("there are credentials in url and in credentials: keep one");
        }
        let inline = inline.map(|userinfo| CredentialSource::Inline(Password(userinfo)));
        let login = source.map(CredentialSource::External).or(inline);
        if login.is_some() && url.is_cleartext_remote() {
            let message = "the parent proxy's credentials cross the network in the clear: \
                           use https:// if the parent supports it";
            node.report_key(Severity::Warning, message);
        }
        Some(Self { url, login, allows_unresolved, pins_address, bypass })
    }

    /// Whether a connection to `target` goes through the parent proxy. Loopback targets never do,
    /// because the parent would reach its own machine instead of this one.
    pub(crate) fn should_proxy(&self, target: &Target, addresses: &[IpAddr]) -> bool {
        let is_bypassed =
            |target: &Target| self.bypass.as_ref().is_some_and(|list| list.find(target).is_some());
        let target_at = |address: &IpAddr| Target::new(Host::Address(*address), target.port());
        let would_name_loopback = self.pins_address && addresses.iter().any(IpAddr::is_loopback);
        let is_in_range = !addresses.is_empty()
            && addresses.iter().all(|address| is_bypassed(&target_at(address)));
        !(target.host().is_loopback() || would_name_loopback || is_bypassed(target) || is_in_range)
    }
}
