//! The one task that holds every open connection to the clock and to the present policy.
//!
//! It stands in for a timer and a subscription on each connection, which keeps both off the data
//! path and an idle tunnel small.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Proxy;
use super::connection::{Connection, Interrupt, Phase};
use crate::clock::{millis, ticks};
use crate::config::Timeouts;
use crate::memory;
use crate::policy::Reason;

const PERIOD: Duration = Duration::from_millis(100);

/// With many connections it sweeps less often, so that idle ones cost next to nothing. A change
/// is still followed at once, and an expiry within a second.
const CONNECTIONS_PER_MS: u64 = 10;
const LONGEST_PAUSE_MS: u64 = 500;

/// In a drain, how long a connection has to begin a request.
const LAST_CALL: Duration = Duration::from_millis(200);

/// How long a response may be silent once its client seems to have left.
const ABANDONED: Duration = Duration::from_secs(1);

pub(super) async fn run(proxy: Arc<Proxy>) {
    let mut changes = proxy.control.changes();
    let (mut tidied, mut swept) = (ticks(), ticks());
    // The most connections that there have been, halved at each release of what they held.
    let mut peak = 0;
    loop {
        let has_changed = tokio::time::timeout(PERIOD, changes.changed()).await.is_ok();
        proxy.control.stay_awake();
        let (now, open) = (ticks(), proxy.connections.count());
        peak = peak.max(open);
        let pause = (open / CONNECTIONS_PER_MS).min(LONGEST_PAUSE_MS);
        if has_changed || now >= swept + pause {
            swept = now;
            sweep(&proxy, now);
        }
        if now >= tidied + 1000 {
            tidied = now;
            proxy.flood.summarise(&proxy.log);
            proxy.pool.prune();
            memory::release();
            if open < peak / 2 {
                peak /= 2;
                proxy.connections.shrink();
                memory::release_on_workers();
            }
            proxy.denials.prune(&proxy.control.roster());
        }
    }
}

fn sweep(proxy: &Proxy, now: u64) {
    let (roster, is_stale) = (proxy.control.roster(), proxy.control.is_stale());
    for connection in proxy.connections.all() {
        for exchange in connection.exchanges() {
            let verdict = if is_stale {
                Err(Reason::StoreUnavailable.into())
            } else {
                exchange.review(&roster)
            };
            if let Err(refusal) = verdict {
                exchange.cut(&refusal);
            }
        }
        if let Some((patience, interrupt)) =
            patience_with(&connection, &roster.policy.settings.timeouts)
            && connection.quiet_for(now) >= millis(patience)
        {
            connection.end(interrupt);
        }
    }
}

fn patience_with(connection: &Connection, timeouts: &Timeouts) -> Option<(Duration, Interrupt)> {
    Some(match connection.phase() {
        Phase::Fresh | Phase::Idle if connection.proxy.is_draining() => {
            (LAST_CALL, Interrupt::Dismissed)
        }
        Phase::Fresh => (timeouts.head, Interrupt::Dismissed),
        Phase::Idle => (timeouts.keep_alive, Interrupt::Dismissed),
        Phase::Head => (timeouts.head, Interrupt::SlowHead),
        Phase::Waiting | Phase::Answering if connection.abandoned.load(Relaxed) => {
            (ABANDONED, Interrupt::Abandoned)
        }
        // A look-up and a question each have a timeout of their own.
        Phase::Waiting if connection.exchanges().next().is_none() => return None,
        Phase::Waiting | Phase::Answering | Phase::Flushing | Phase::Relaying => {
            (timeouts.idle, Interrupt::Silence)
        }
        Phase::Multiplexing | Phase::Closing => return None,
    })
}
