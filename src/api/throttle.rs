//! Limits the wrong keys that one client address may try.

use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use crate::sys::digest::Digest;

const WINDOW: Duration = Duration::from_secs(60);
const FAILURES_PER_WINDOW: u32 = 20;

/// Past this many addresses with an open window, further addresses share one count.
const MAX_ADDRESSES: usize = 4096;

#[derive(Default)]
pub(super) struct LoginThrottle {
    /// When each address's window ends, and its failures in that window.
    failures: HashMap<Option<IpAddr>, (Instant, u32)>,
    /// The keys that were valid when last used. They are not held back, so that a client behind the
    /// same balancer cannot lock their holders out.
    proven: HashSet<Digest>,
}

impl LoginThrottle {
    /// The error is the time until `client` may try again.
    pub(super) fn check(
        &mut self,
        client: IpAddr,
        key: Digest,
        now: Instant,
    ) -> Result<(), Duration> {
        if self.proven.contains(&key) {
            return Ok(());
        }
        self.failures.retain(|_, (ends, _)| *ends > now);
        match self.failures.get(&self.counted_as(client)) {
            Some(&(ends, count)) if count >= FAILURES_PER_WINDOW => Err(ends - now),
            _ => Ok(()),
        }
    }

    pub(super) fn note_success(&mut self, key: Digest) {
        self.proven.insert(key);
    }

    /// Returns whether this is the first failure in the address's window.
    pub(super) fn note_failure(&mut self, client: IpAddr, key: Digest, now: Instant) -> bool {
        self.proven.remove(&key);
        let (_, count) = self.failures.entry(self.counted_as(client)).or_insert((now + WINDOW, 0));
        *count += 1;
        *count == 1
    }

    /// One machine usually has a whole /64 of IPv6 addresses.
    fn counted_as(&self, client: IpAddr) -> Option<IpAddr> {
        let network = Some(match client {
            IpAddr::V6(own) => Ipv6Addr::from_bits(own.to_bits() >> 64 << 64).into(),
            own => own,
        });
        network
            .filter(|_| self.failures.len() < MAX_ADDRESSES || self.failures.contains_key(&network))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_waits_out_its_window_and_a_proven_key_does_not() {
        let (mut throttle, start) = (LoginThrottle::default(), Instant::now());
        let [guess, proven] = [b"a", b"b"].map(|key| Digest::of(&[key]));
        let [client, neighbour, stranger] =
            ["2001:db8::1", "2001:db8::2", "2001:db8:1::1"].map(|text| text.parse().unwrap());
        throttle.note_success(proven);
        for _ in 0..FAILURES_PER_WINDOW {
            assert_eq!(throttle.check(client, guess, start), Ok(()));
            throttle.note_failure(client, guess, start);
        }
        assert_eq!(throttle.check(neighbour, guess, start), Err(WINDOW));
        assert_eq!(throttle.check(stranger, guess, start), Ok(()));
        assert_eq!(throttle.check(client, proven, start), Ok(()));
        assert_eq!(throttle.check(client, guess, start + WINDOW), Ok(()));
    }

    #[test]
    fn the_number_of_addresses_is_bounded() {
        let (mut throttle, now, guess) =
            (LoginThrottle::default(), Instant::now(), Digest::of(&[]));
        for number in 0..2 * MAX_ADDRESSES as u32 {
            throttle.note_failure(number.to_be_bytes().into(), guess, now);
        }
        assert_eq!(throttle.failures.len(), MAX_ADDRESSES + 1);
        assert_eq!(throttle.check([255; 4].into(), guess, now), Err(WINDOW));
    }
}
