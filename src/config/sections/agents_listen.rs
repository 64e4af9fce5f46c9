//! `agents.NAME.listen`: a listener that belongs to one agent.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

use crate::config::syntax::address::parse_listen_address;
use crate::config::syntax::document::Node;
use crate::policy::{Pattern, Rule, Tool};

/// A listener that treats every client as this agent, without credentials.
#[derive(Clone, Debug)]
pub(crate) struct AgentPort {
    pub address: SocketAddr,
    pub tool: Option<Tool>,
    /// `None` admits any client that can connect.
    allow_from: Option<Vec<IpNet>>,
}

impl AgentPort {
    pub(crate) fn admits(&self, client: IpAddr) -> bool {
        let client = client.to_canonical();
        self.allow_from.as_ref().is_none_or(|ranges| ranges.iter().any(|r| r.contains(&client)))
    }
}

pub(in crate::config) fn read_port(node: Node<'_>) -> Option<AgentPort> {
    let address = node.get("address").unwrap_or(node).parse(parse_listen_address)?;
    let allow_from =
        node.get("allowFrom").map(|list| list.items().filter_map(read_range).collect());
    if allow_from.is_none() && !address.ip().is_loopback() {
        node.error(format!(
            "anyone who can reach {address} would be this agent: \
             write {{ address: \"{address}\", allowFrom: [\"10.0.0.0/24\"] }}"
        ));
    }
    Some(AgentPort { address, allow_from, tool: node.get("tool").and_then(Node::keyword) })
}

pub(super) fn read_range(node: Node<'_>) -> Option<IpNet> {
    node.parse(|text| {
        let rule: Rule = text.parse()?;
        match (rule.pattern(), rule.port()) {
            (Pattern::Range(read_range), None) => Ok(*read_range),
            _ => Err(format!("{text:?} is not an address or a range like \"10.0.0.0/24\"")),
        }
    })
}
