//! Throttling the records of refusals, so that a client cannot fill the disk. Refusals over the
//! limit are counted, and summarised once a second.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use dashmap::DashMap;
use foldhash::fast::RandomState;
use smallvec::SmallVec;

use crate::audit::{AuditLog, CallerFields, Event, Suppressed};
use crate::config::ProxyLimits;
use crate::identity::Caller;
use crate::limits::RateWindow;
use crate::policy::DenyReason;

/// How many client addresses are counted separately in one second. A client may use any number.
const MAX_ADDRESSES: u64 = 64;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum RefusalSource {
    Credential(Box<str>),
    Address(IpAddr),
    OtherAddresses,
}

#[derive(Default)]
struct Counts {
    seen: u64,
    /// The [`CallerFields`] of the first refusal that was suppressed.
    caller: serde_json::Value,
    suppressed: SmallVec<[(DenyReason, u64); 2]>,
}

pub(super) struct LogThrottle {
    /// The refusals since the last summary.
    counts: DashMap<RefusalSource, Counts, RandomState>,
    addresses: AtomicU64,
    /// Clients without valid credentials share the log allowance of one agent.
    anonymous_logged: RateWindow,
}

impl LogThrottle {
    pub(super) fn new() -> Self {
        Self {
            counts: DashMap::default(),
            addresses: 0.into(),
            anonymous_logged: RateWindow::day(),
        }
    }

    pub(super) fn source(&self, credential: Option<&str>, client: IpAddr) -> RefusalSource {
        if let Some(id) = credential {
            return RefusalSource::Credential(id.into());
        }
        let source = RefusalSource::Address(client);
        let has_room = || self.addresses.fetch_add(1, Relaxed) < MAX_ADDRESSES;
        if self.counts.contains_key(&source) || has_room() {
            source
        } else {
            RefusalSource::OtherAddresses
        }
    }

    /// The count of bytes that `caller`'s requests have added to the log.
    pub(super) fn log_share<'a>(&'a self, caller: Option<&'a Caller>) -> &'a RateWindow {
        caller.map_or(&self.anonymous_logged, |caller| &caller.counters.logged)
    }

    /// Whether a refusal of `source` gets a record of its own.
    pub(super) fn allows(
        &self,
        source: &RefusalSource,
        caller: Option<&Caller>,
        proxy_limits: &ProxyLimits,
    ) -> bool {
        let mut entry = self.counts.entry(source.clone()).or_default();
        entry.seen += 1;
        entry.seen <= proxy_limits.refusals_per_second && self.has_allowance(caller, proxy_limits)
    }

    pub(super) fn has_allowance(&self, caller: Option<&Caller>, limits: &ProxyLimits) -> bool {
        self.log_share(caller).spend(0, limits.log_per_agent).is_ok()
    }

    pub(super) fn suppress(
        &self,
        source: RefusalSource,
        caller: &CallerFields<'_>,
        reason: DenyReason,
    ) {
        let counts = &mut *self.counts.entry(source).or_default();
        if counts.suppressed.is_empty() {
            counts.caller = serde_json::json!(caller);
        }
        let by_reason = &mut counts.suppressed;
        match by_reason.iter_mut().find(|(counted, _)| *counted == reason) {
            Some((_, count)) => *count += 1,
            None => by_reason.push((reason, 1)),
        }
    }

    /// Writes the summaries, and begins a new second. While the log is down, the counts are kept.
    pub(super) fn flush(&self, log: &AuditLog) {
        if log.is_down() {
            return;
        }
        self.addresses.store(0, Relaxed);
        self.counts.retain(|source, entry| {
            let source = match source {
                RefusalSource::Credential(id) => id.to_string(),
                RefusalSource::Address(address) => address.to_string(),
                RefusalSource::OtherAddresses => "others".to_owned(),
            };
            for &(reason, count) in &entry.suppressed {
                log.append(&Event::Suppressed(Suppressed {
                    source: &source,
                    caller: &entry.caller,
                    reason,
                    count,
                }));
            }
            false
        });
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use super::*;
    use crate::config::Policy;

    #[test]
    fn refusals_from_any_number_of_addresses_cost_a_bounded_number_of_records() {
        let (throttle, policy) = (LogThrottle::new(), Policy::parse("{ agents: {} }").unwrap());
        let limits = &policy.settings.proxy_limits;
        let mut recorded = 0;
        for number in 0..20_000 {
            let client = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, number);
            let source = throttle.source(None, client.into());
            if throttle.allows(&source, None, limits) {
                recorded += 1;
            } else {
                throttle.suppress(source, &CallerFields::default(), DenyReason::BadRequest);
            }
        }
        assert_eq!(recorded, MAX_ADDRESSES + limits.refusals_per_second);
        assert_eq!(throttle.counts.len() as u64, MAX_ADDRESSES + 1);
    }
}
