//! The proxies that are running, on this machine and on others.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use jiff::Timestamp;

use super::skew::{ClockReading, Current};
use super::sql::Row;
use super::{SharedHead, Store};
use crate::sys::clock::millis;
use crate::sys::interfaces::local_addresses;

/// How often a running proxy writes a heartbeat.
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(5);

/// A replica with no heartbeat for this long is presumed dead.
pub(super) const HEARTBEAT_TIMEOUT_MS: i64 = 20_000;

/// A SQL condition for a replica that could still be serving at the time `?1`.
const CURRENT: Current = Current { start: "seen", end: "lapses" };

#[derive(Clone, Debug, Default)]
pub(crate) struct Replica {
    pub instance: String,
    /// The addresses of the listeners that accept credentials.
    pub listen: Vec<SocketAddr>,
    /// Every bound address: `listen`, the agents' own ports and the admin port.
    pub bound: Vec<SocketAddr>,
    /// The digest of the policy in force.
    pub policy: Option<String>,
    /// How long the replica would keep serving without the store. Set only in the replica's own
    /// process.
    pub max_stale: Duration,
    /// The head of the replica's audit chain, which each heartbeat saves. Set only in the replica's
    /// own process.
    pub head: SharedHead,
}

/// A replica as the store records it.
#[derive(Debug)]
pub(crate) struct ReplicaStatus {
    pub replica: Replica,
    pub host: String,
    pub version: String,
    pub started: Timestamp,
    pub seen: Timestamp,
    /// How many milliseconds the replica's clock is ahead of the store's.
    pub clock_ahead: i64,
    /// The replica is dead, or is disconnected from the store and may still be serving.
    pub is_silent: bool,
    /// The addresses of the replica's machine, except loopback.
    addresses: Vec<IpAddr>,
}

impl Replica {
    const CONSOLE: &str = "console";

    /// A console is registered like a proxy, so that every proxy refuses to connect to the console.
    pub(crate) fn of_console(address: SocketAddr) -> Self {
        Self { instance: super::new_id(Self::CONSOLE), bound: vec![address], ..Self::default() }
    }

    pub(crate) fn is_proxy(&self) -> bool {
        !self.instance.starts_with(Self::CONSOLE)
    }
}

impl ReplicaStatus {
    /// Every socket address that may reach the replica. Loopback addresses are included, because
    /// nothing proves that the replica runs on another machine.
    pub(super) fn sockets(&self) -> impl Iterator<Item = SocketAddr> {
        let bound = self.replica.bound.iter().copied();
        bound.clone().chain(bound.flat_map(|socket| self.external_addresses(socket)))
    }

    fn external_addresses(&self, socket: SocketAddr) -> Vec<SocketAddr> {
        match socket.ip() {
            ip if ip.is_unspecified() => {
                self.addresses.iter().map(|&address| (address, socket.port()).into()).collect()
            }
            ip if ip.is_loopback() => Vec::new(),
            _ => vec![socket],
        }
    }
}

impl Store {
    /// Holds no lock for longer than one statement, so a disconnected replica blocks no other
    /// process.
    pub(crate) fn heartbeat(&self, replica: &Replica) -> anyhow::Result<()> {
        let Replica { instance, listen, bound, policy, max_stale, head } = replica;
        let head = head.lock().clone();
        let lifetime = HEARTBEAT_TIMEOUT_MS.saturating_add_unsigned(millis(*max_stale));
        self.advance_chain(instance, &head, lifetime)?;
        let mut addresses = local_addresses()?;
        addresses.retain(|address| !address.is_loopback());
        let ClockReading { now, skew } = self.read_clock();
        self.execute(
            "INSERT INTO replicas (instance, host, version, policy, listen, bound, addresses,
                                   skew, started, seen, lapses)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?9, ?10)
             ON CONFLICT (instance) DO UPDATE
             SET policy = ?4, addresses = ?7, skew = ?8, seen = ?9, lapses = ?10",
            &[
                instance,
                &host_name(),
                &env!("CARGO_PKG_VERSION"),
                policy,
                &serde_json::to_string(listen)?,
                &serde_json::to_string(bound)?,
                &serde_json::to_string(&addresses)?,
                &skew,
                &now,
                &now.saturating_add(lifetime),
            ],
        )?;
        // The clock is read again, because waiting for a lock may have left `now` far behind the
        // heartbeats of other replicas.
        self.execute(&format!("DELETE FROM replicas WHERE NOT {CURRENT}"), &[&self.now()])
    }

    pub(crate) fn deregister_replica(&self, replica: &Replica) -> anyhow::Result<()> {
        let head = replica.head.lock().clone();
        self.advance_chain(&replica.instance, &head, 0)?;
        self.execute("DELETE FROM replicas WHERE instance = ?1", &[&replica.instance])
    }

    /// The running proxies and consoles, newest first.
    pub(crate) fn replicas(&self) -> anyhow::Result<Vec<Replica>> {
        let running = self.replica_statuses()?.into_iter().filter(|status| !status.is_silent);
        Ok(running.map(|status| status.replica).collect())
    }

    /// The running proxies and consoles, and the silent ones that could still be serving.
    pub(crate) fn replica_statuses(&self) -> anyhow::Result<Vec<ReplicaStatus>> {
        let now = self.now();
        let sql = format!("SELECT * FROM replicas WHERE {CURRENT} ORDER BY started DESC");
        self.rows(&sql, &[&now], |row| read(row, now))
    }

    /// The addresses at which a client on this machine can present a token now. This machine's
    /// proxies come first.
    pub(crate) fn reachable_listeners(&self) -> anyhow::Result<Vec<SocketAddr>> {
        let (host, running) =
            (host_name(), self.replica_statuses()?.into_iter().filter(|p| !p.is_silent));
        let (local, remote): (Vec<_>, Vec<_>) = running.partition(|status| status.host == host);
        let remote = remote.iter().flat_map(|status| {
            status.replica.listen.iter().flat_map(|&socket| status.external_addresses(socket))
        });
        Ok(local.into_iter().flat_map(|status| status.replica.listen).chain(remote).collect())
    }
}

pub(crate) fn host_name() -> String {
    whoami::hostname().unwrap_or_default()
}

fn read(row: &Row, now: i64) -> anyhow::Result<ReplicaStatus> {
    let replica = Replica {
        instance: row.get("instance")?,
        listen: row.json("listen")?,
        bound: row.json("bound")?,
        policy: row.get("policy")?,
        ..Replica::default()
    };
    Ok(ReplicaStatus {
        replica,
        host: row.get("host")?,
        version: row.get("version")?,
        started: row.time("started")?,
        seen: row.time("seen")?,
        clock_ahead: row.get::<i64>("skew")?.saturating_neg(),
        is_silent: row.get::<i64>("seen")?.abs_diff(now) > HEARTBEAT_TIMEOUT_MS.unsigned_abs(),
        addresses: row.json("addresses")?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_listener_is_known_by_each_address_of_its_machine() {
        let bound = ["0.0.0.0:3201", "127.0.0.1:9128"].map(|text| text.parse().unwrap()).into();
        let status = ReplicaStatus {
            replica: Replica { bound, ..Replica::default() },
            host: "other".into(),
            version: String::new(),
            started: Timestamp::MIN,
            seen: Timestamp::MIN,
            clock_ahead: 0,
            is_silent: true,
            addresses: vec![[192, 0, 2, 7].into(), [198, 51, 100, 7].into()],
        };
        assert_eq!(
            status.sockets().map(|socket| socket.to_string()).collect::<Vec<_>>(),
            ["0.0.0.0:3201", "127.0.0.1:9128", "192.0.2.7:3201", "198.51.100.7:3201"]
        );
    }
}
