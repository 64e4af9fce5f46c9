//! The settings of the process, collected from the `proxy`, `tls`, `audit` and `store` sections.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use foldhash::HashMap;
use ipnet::IpNet;
use rustls::pki_types::CertificateDer;

use super::agents_listen::read_range;
use super::audit::AuditSettings;
use super::proxy::{self, ProxyLimits, Timeouts};
use super::proxy_api::ApiConfig;
use super::proxy_notify::{NotifyConfig, NotifyEvent};
use super::proxy_tls::TlsListenerConfig;
use super::proxy_upstream::ParentProxyConfig;
use super::store::read_location;
use super::tls::TlsSettings;
use crate::config::model::definitions::Definitions;
use crate::config::syntax::address::parse_listen_address;
use crate::config::syntax::document::Node;
use crate::config::syntax::proxy_url::ProxyUrl;
use crate::policy::{Host, Name};
use crate::store::Location;
use crate::sys::files::WatchedFiles;

const DEFAULT_MAX_STALE: Duration = Duration::from_secs(30);
const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

#[derive(Debug)]
pub(crate) struct Settings {
    pub listen: Vec<SocketAddr>,
    pub listener: Option<TlsListenerConfig>,
    /// The URL that clients use to reach the proxy, if that is not a listen address.
    pub public_url: Option<ProxyUrl>,
    balancers: Vec<IpNet>,
    pub parent: Option<ParentProxyConfig>,
    pub admin: Option<SocketAddr>,
    pub api: Option<ApiConfig>,
    pub notify: Vec<NotifyConfig>,
    hosts: HashMap<Name, Vec<IpAddr>>,
    /// Empty means the system's DNS servers.
    pub nameservers: Vec<SocketAddr>,
    pub extra_roots: Vec<CertificateDer<'static>>,
    pub tls: TlsSettings,
    pub timeouts: Timeouts,
    pub proxy_limits: ProxyLimits,
    pub audit: AuditSettings,
    pub record_paths: bool,
    /// `None` means the state folder.
    pub store: Option<Location>,
    pub max_stale: Duration,
}

fn read_balancer(node: Node<'_>) -> Option<IpNet> {
    let range = read_range(node)?;
    if range.prefix_len() == 0 {
        node.error("any client could claim any address: list only the load balancers");
    }
    Some(range)
}

impl Settings {
    pub(in crate::config) fn read(
        root: Node<'_>,
        definitions: &Definitions,
        watched: &mut WatchedFiles,
    ) -> Self {
        let store = root.at("store.url").and_then(read_location);
        Self {
            listen: proxy::read_listen(root),
            listener: root.at("proxy.tls").and_then(TlsListenerConfig::read),
            public_url: root.at("proxy.publicUrl").and_then(proxy::read_public_url),
            balancers: root
                .at("proxy.proxyProtocolFrom")
                .into_iter()
                .flat_map(Node::items)
                .filter_map(read_balancer)
                .collect(),
            parent: root
                .at("proxy.upstream")
                .and_then(|node| ParentProxyConfig::read(node, definitions)),
            admin: root.at("proxy.admin").and_then(|node| node.parse(parse_listen_address)),
            api: root.at("proxy.api").and_then(ApiConfig::read),
            notify: root
                .at("proxy.notify")
                .into_iter()
                .flat_map(Node::items)
                .filter_map(NotifyConfig::read)
                .collect(),
            hosts: root.at("proxy.hosts").map(proxy::read_hosts).unwrap_or_default(),
            nameservers: root
                .at("proxy.nameservers")
                .map(proxy::read_nameservers)
                .unwrap_or_default(),
            extra_roots: root
                .at("proxy.upstreamCaFile")
                .and_then(|node| proxy::read_roots(node, watched))
                .unwrap_or_default(),
            tls: TlsSettings::read(root),
            timeouts: Timeouts::read(root),
            proxy_limits: ProxyLimits::read(root),
            audit: AuditSettings::read(root, store.as_ref()),
            record_paths: root.at("audit.paths").and_then(Node::boolean).unwrap_or(true),
            store,
            max_stale: root
                .at("store.maxStale")
                .and_then(Node::duration)
                .unwrap_or(DEFAULT_MAX_STALE),
        }
    }

    /// Whether a connection from `client` begins with a PROXY header.
    pub(crate) fn is_balancer(&self, client: IpAddr) -> bool {
        self.balancers.iter().any(|range| range.contains(&client.to_canonical()))
    }

    pub(crate) fn notifies(&self, event: NotifyEvent) -> bool {
        self.notify.iter().any(|entry| entry.on.contains(&event))
    }

    /// The addresses of `host`, if they are known without DNS.
    pub(crate) fn fixed_addresses<'a>(&'a self, host: &'a Host) -> Option<&'a [IpAddr]> {
        match host {
            Host::Address(address) => Some(std::slice::from_ref(address)),
            Host::Name(name) => {
                self.hosts.get(name).map(Vec::as_slice).or(host.is_loopback().then_some(&LOOPBACK))
            }
        }
    }
}
