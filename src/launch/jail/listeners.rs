//! The addresses on which a jail listens, so that programs without proxy support still reach the
//! proxy.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};

use crate::launch::Gateway;
use crate::policy::{Host, Name, Pattern, Rule, Target};
use crate::proxy::ListenerMode;
use crate::sys::text::notice;

/// The port is above Linux's ephemeral range, so no server in the jail gets it by chance.
pub(super) const PROXY_ADDRESS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 63128);

/// The address to which a name resolves in a jail, unless it has its own.
pub(super) const CATCH_ALL_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 80, 0, 1);

const WEB_PORTS: [u16; 2] = [80, 443];
const MAX_PORTS: usize = 64;

/// All the listeners must fit in one message between the jail's processes.
const MAX_LISTENERS: usize = 250;

#[derive(Default)]
pub(super) struct JailListeners {
    /// The proxy's own listener is the first.
    pub listeners: Vec<(SocketAddrV4, ListenerMode)>,
    /// The names that have an address of their own.
    pub names: BTreeMap<String, Ipv4Addr>,
}

pub(super) fn for_gateway(gateway: &Gateway) -> JailListeners {
    match gateway {
        Gateway::Embedded(proxy) => {
            let rights = &proxy.rights;
            let lists = rights.lists().flat_map(|list| list.parts.iter().map(|(_, set)| set));
            let rules = lists.chain(&rights.grants).flat_map(|set| set.rules());
            for_rules(rules, &Vec::from_iter(rights.effective.ports.items().copied()))
        }
        Gateway::Remote(remote) => for_rules(remote.policy.rules.iter(), &remote.policy.ports),
    }
}

/// The listeners for an agent with these allow `rules` and `allowedPorts`.
fn for_rules<'a>(rules: impl Iterator<Item = &'a Rule>, ports: &[u16]) -> JailListeners {
    let mut listeners = BTreeMap::new();
    // The ports on which any name may be allowed, and the ports that are listed with one name.
    let mut common = BTreeSet::from_iter(ports.iter().copied().chain(WEB_PORTS));
    let mut named = BTreeMap::<_, (_, BTreeSet<_>)>::new();
    for rule in rules {
        if let Some((host, address)) = forwarded_host(rule) {
            for &port in rule.port().as_ref().map_or(ports, std::slice::from_ref) {
                let to_host = ListenerMode::To(Target::new(host.clone(), port));
                listeners.insert(SocketAddrV4::new(address, port), to_host);
            }
            continue;
        }
        match (rule.pattern(), rule.port()) {
            (Pattern::Range(_), _) | (_, None) => continue,
            (Pattern::Exact(name), Some(port)) => {
                named.entry(name.as_str()).or_insert_with(|| (name, BTreeSet::new())).1.insert(port)
            }
            (_, Some(port)) => common.insert(port),
        };
    }
    let by_name = |port| (SocketAddrV4::new(CATCH_ALL_ADDRESS, port), ListenerMode::ByName(port));
    listeners.extend(
        common.iter().chain(named.values().flat_map(|(_, ports)| ports)).copied().map(by_name),
    );

    let fixed = [(PROXY_ADDRESS, ListenerMode::Proxy)].into_iter().chain(WEB_PORTS.map(by_name));
    let mut jail = JailListeners { listeners: fixed.collect(), names: BTreeMap::new() };
    listeners.retain(|address, _| jail.listeners.iter().all(|(taken, _)| taken != address));
    if let Some(first) = listeners.keys().nth(MAX_PORTS) {
        notice(format_args!(
            "warning: a jail listens on {MAX_PORTS} of the policy's ports: from {} on, a program must use the proxy variables",
            first.port()
        ));
    }
    jail.listeners.extend(listeners.into_iter().take(MAX_PORTS));
    if let Some((name, _)) =
        named.values().find(|(name, ports)| !jail.add_name(name, ports, &common))
    {
        notice(format_args!(
            "warning: the policy lists too many hosts with a port: from {} on, only TLS and HTTP work without the proxy variables",
            name.as_str()
        ));
    }
    jail
}

/// The host of a rule whose traffic is known by its address in the jail, with that address. A rule for
/// `localhost` or `127.0.0.1` refers to the host's loopback interface.
fn forwarded_host(rule: &Rule) -> Option<(Host, Ipv4Addr)> {
    match rule.pattern() {
        Pattern::Exact(name) if name.as_str() == "localhost" => {
            Some((Host::Name(name.clone()), Ipv4Addr::LOCALHOST))
        }
        Pattern::Range(range) if range.prefix_len() == range.max_prefix_len() => match range.addr()
        {
            IpAddr::V4(address)
                if address == Ipv4Addr::LOCALHOST
                    || rule.port().is_some() && is_unicast(address) =>
            {
                Some((Host::Address(address.into()), address))
            }
            _ => None,
        },
        _ => None,
    }
}

fn is_unicast(address: Ipv4Addr) -> bool {
    !(address.is_unspecified() || address.is_multicast() || address.is_broadcast())
}

impl JailListeners {
    /// Gives `name` an address of its own, so that a protocol that does not name its host can reach
    /// `ports`. Returns `false` if there is no room for the listeners.
    fn add_name(&mut self, name: &Name, ports: &BTreeSet<u16>, common: &BTreeSet<u16>) -> bool {
        if self.listeners.len() + ports.union(common).count() > MAX_LISTENERS {
            return false;
        }
        let address =
            Ipv4Addr::from_bits(CATCH_ALL_ADDRESS.to_bits() + 1 + self.names.len() as u32);
        self.names.insert(name.as_str().to_owned(), address);
        self.listeners.extend(ports.union(common).map(|&port| {
            let mode = match ports.contains(&port) {
                true => ListenerMode::ByNameOr(Target::new(Host::Name(name.clone()), port)),
                false => ListenerMode::ByName(port),
            };
            (SocketAddrV4::new(address, port), mode)
        }));
        true
    }
}
