//! Keeps some of the server's connections free for the operator's commands.
//!
//! A proxy connects, counts the connections including its own, and disconnects if too few are left.
//! Of proxies that connect together, the last to count sees all the others, so together they never
//! keep more than their share. They do fill the server for a moment, so a command that finds the
//! server full tries again, and more often than a proxy does.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::connection::{PgConnection, ServerFull};
use crate::store::sql::ConnectionPurpose;

/// The most connections that are kept free under each limit. A limit below 20 keeps a quarter of
/// its connections free, and at least one.
const RESERVE: i64 = 5;

/// The three limits on connections, each with the number in use. A negative limit is no limit. Any
/// role may read these columns, also for the connections of other roles.
const LIMITS: [(&str, &str, &str); 3] = [
    (
        "the server's max_connections",
        "SELECT current_setting('max_connections')::BIGINT
             - current_setting('superuser_reserved_connections')::BIGINT
             - coalesce(current_setting('reserved_connections', true)::BIGINT, 0)",
        "true",
    ),
    (
        "the database's CONNECTION LIMIT",
        "SELECT datconnlimit::BIGINT FROM pg_database WHERE datname = current_database()",
        "datname = current_database()",
    ),
    (
        "the role's CONNECTION LIMIT",
        "SELECT rolconnlimit::BIGINT FROM pg_roles WHERE rolname = session_user",
        "usename = session_user",
    ),
];

/// Fails with [`ServerFull`] if `connection` is one of those that are kept for commands.
pub(super) fn check_reserve(connection: &PgConnection) -> anyhow::Result<()> {
    for (name, limit_query, counted) in LIMITS {
        let limit = connection.query_integer(limit_query)?;
        if limit < 0 {
            continue;
        }
        let in_use = connection.query_integer(&format!(
            "SELECT count(*) FROM pg_stat_activity
             WHERE datid IS NOT NULL AND usesysid IS NOT NULL AND {counted}"
        ))?;
        let reserve = (limit / 4).clamp(1, RESERVE);
        if in_use > limit - reserve {
            return Err(ServerFull(format!(
                "{name} leaves {limit} connections, and Egret keeps the last {reserve} free for commands such as `token revoke`"
            ))
            .into());
        }
    }
    Ok(())
}

/// Calls `connect` until the server is not full, or until the time allowed for `purpose` is over.
pub(super) fn retry_while_full<T>(
    purpose: ConnectionPurpose,
    connect: impl Fn() -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let (timeout, pause_ms): (_, Range<u64>) = match purpose {
        ConnectionPurpose::Command => (Duration::from_secs(15), 20..100),
        ConnectionPurpose::Proxy => (Duration::from_secs(5), 500..1500),
    };
    let deadline = Instant::now() + timeout;
    loop {
        match connect() {
            Err(error) if error.is::<ServerFull>() && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(fastrand::u64(pause_ms.clone())));
            }
            result => return result,
        }
    }
}

/// Adds what the operator can do, if `error` is a [`ServerFull`].
pub(super) fn with_remedy(error: anyhow::Error) -> anyhow::Error {
    if !error.is::<ServerFull>() {
        return error;
    }
    anyhow::anyhow!(
        "no connection is free: {error:#}. Each `egret run` and `egret serve` holds one: stop some of them, \
         launch with `egret run --proxy`, which holds none, raise the limit, or use PgBouncer in transaction mode"
    )
}
