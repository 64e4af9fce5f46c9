//! Idle upstream connections, kept for the next request of the same credential.

use std::sync::Arc;

use dashmap::DashMap;
use foldhash::fast::RandomState;

use super::alpn::Alpn;
use super::conn::UpstreamConn;
use super::connector::Destination;
use super::socket::NextHop;
use crate::audit::ExchangeId;
use crate::identity::CredentialKey;
use crate::limits::{Gauge, GaugeGuard};
use crate::policy::{Scheme, Target};
use crate::sys::clock::monotonic_ms;

const MAX_IDLE_MS: u64 = 30_000;

/// What two requests must have in common to share a connection.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct PoolKey {
    pub credential: CredentialKey,
    pub tunnel: Option<ExchangeId>,
    pub scheme: Scheme,
    pub target: Target,
}

pub(crate) struct Pool<B> {
    idle: DashMap<PoolKey, Vec<Idle<B>>, RandomState>,
    size: Arc<Gauge>,
    capacity: u64,
}

struct Idle<B> {
    conn: UpstreamConn<B>,
    since: u64,
    _guard: Option<GaugeGuard>,
}

impl<B> Pool<B> {
    pub(crate) fn new(capacity: u64) -> Self {
        Self { idle: DashMap::default(), size: Arc::default(), capacity }
    }

    /// Takes the most recently used connection that leads to `destination`. An HTTP/2 connection is
    /// shared, and stays in the pool. `Alpn::Http1` also excludes one that ends at a parent proxy.
    pub(crate) fn take(
        &self,
        key: &PoolKey,
        destination: &Destination,
        alpn: Alpn,
    ) -> Option<UpstreamConn<B>> {
        let mut conns = self.idle.get_mut(key)?;
        let fits = |Idle { conn, .. }: &Idle<B>| {
            let leads_there = match (&conn.next_hop, &destination.parent_proxy) {
                (NextHop::Origin(address), None) => {
                    destination.permit.addresses().contains(address)
                }
                (NextHop::ParentTunnel(used) | NextHop::ParentProxy(used, _), Some(wanted)) => {
                    Arc::ptr_eq(used, wanted)
                }
                _ => false,
            };
            let is_direct_http1 = !conn.is_http2() && conn.responding_parent_proxy().is_none();
            leads_there && conn.is_ready() && (alpn == Alpn::Http1OrHttp2 || is_direct_http1)
        };
        let position = conns.iter().rposition(fits)?;
        conns[position].since = monotonic_ms();
        Some(conns[position].conn.share().unwrap_or_else(|| conns.remove(position).conn))
    }

    pub(crate) fn put(&self, key: PoolKey, conn: UpstreamConn<B>) {
        let is_in_tunnel = key.tunnel.is_some();
        let mut conns = self.idle.entry(key).or_default();
        // A tunnel's first connection is counted with the tunnel, and not against the capacity.
        let capacity = self.capacity.min(conn.max_pooled);
        let guard = (!is_in_tunnel || !conns.is_empty()).then(|| self.size.take(capacity));
        if !conn.is_closed() && !matches!(guard, Some(None)) {
            conns.push(Idle { conn, since: monotonic_ms(), _guard: guard.flatten() });
        }
    }

    pub(crate) fn remove(&self, key: &PoolKey) {
        self.idle.remove(key);
    }

    /// Closes connections that have been idle too long, and drops those that the origin closed.
    pub(crate) fn prune(&self) {
        let now = monotonic_ms();
        self.idle.retain(|_, conns| {
            conns.retain(|Idle { conn, since, .. }| {
                (now < since + MAX_IDLE_MS || conn.is_in_use()) && !conn.is_closed()
            });
            !conns.is_empty()
        });
    }
}
