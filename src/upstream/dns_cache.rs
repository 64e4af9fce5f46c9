//! A bounded cache of DNS answers, shared by all agents.

use std::sync::Arc;
use std::time::Instant;

use dashmap::DashMap;
use foldhash::HashMap;
use foldhash::fast::RandomState;

use super::name_servers::{Addresses, Resolution};
use crate::policy::Host;

const CAPACITY: usize = 4096;

#[derive(Default)]
pub(super) struct DnsCache(DashMap<Host, CachedAnswer, RandomState>);

struct CachedAnswer {
    answer: Resolution,
    /// The agent that caused the look-up. The upstream proxy's name has none.
    agent: Option<Arc<str>>,
}

impl DnsCache {
    /// The addresses are empty if there is no such name.
    pub(super) fn get(&self, host: &Host, now: Instant) -> Option<Addresses> {
        let entry = self.0.get(host).filter(|entry| now < entry.answer.valid_until)?;
        Some(entry.answer.addresses.clone())
    }

    pub(super) fn insert(&self, host: Host, answer: Resolution, agent: Option<Arc<str>>) {
        if self.0.len() >= CAPACITY {
            self.evict();
        }
        self.0.insert(host, CachedAnswer { answer, agent });
    }

    /// Removes the expired entries, and those of the agent that has the most, so that one agent's
    /// many names do not push out another's.
    fn evict(&self) {
        let mut counts = HashMap::<_, usize>::default();
        for entry in &self.0 {
            *counts.entry(entry.agent.clone()).or_default() += 1;
        }
        let Some((largest, _)) = counts.into_iter().max_by_key(|&(_, count)| count) else { return };
        let now = Instant::now();
        self.0.retain(|_, entry| entry.agent != largest && now < entry.answer.valid_until);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn one_agents_many_names_are_bounded_and_do_not_evict_anothers() {
        let (cache, now) = (DnsCache::default(), Instant::now());
        let host = |n: usize| Host::parse(&format!("n{n}.test")).unwrap();
        for n in 0..3 * CAPACITY {
            let valid_until = now + Duration::from_secs(3600);
            let answer = Resolution { addresses: Addresses::new(), valid_until };
            cache.insert(host(n), answer, Some(if n < 10 { "quiet" } else { "busy" }.into()));
        }
        assert!(cache.0.len() <= CAPACITY);
        assert!((0..10).chain([3 * CAPACITY - 1]).all(|n| cache.get(&host(n), now).is_some()));
    }
}
