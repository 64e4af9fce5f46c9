//! The figures of an exchange that go into its `progress` and `close` records.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use http::StatusCode;

use crate::audit::{Close, ExchangeId, Outcome, Progress};
use crate::limits::Direction;
use crate::policy::Protocol;
use crate::protocol::model::Tokens;
use crate::sys::clock::millis;

/// This many unrecorded bytes are recorded at the next chance.
const PROGRESS_BYTES: u64 = 1 << 20;

/// Fewer bytes wait for as long as the exchange had lasted at its previous record, within these
/// bounds. A slow stream therefore adds about one record a minute.
const PROGRESS_SECONDS: [u64; 2] = [2, 60];

pub(super) struct Completion {
    started: Instant,
    bytes: [AtomicU64; 2],
    /// The total of both directions, and the exchange's age, at its last `progress` record.
    recorded_bytes: AtomicU64,
    recorded_seconds: AtomicU32,
    /// Zero until the client has been given a status.
    status: AtomicU16,
    /// The first outcome wins.
    pub outcome: OnceLock<Outcome>,
    /// The tokens of a request to a model, and whether they are an estimate.
    pub tokens: OnceLock<Box<(Tokens, bool)>>,
}

impl Completion {
    pub(super) fn new() -> Self {
        let (bytes, recorded_bytes, recorded_seconds, status, outcome, tokens) = Default::default();
        Self {
            started: Instant::now(),
            bytes,
            recorded_bytes,
            recorded_seconds,
            status,
            outcome,
            tokens,
        }
    }

    pub(super) fn add_bytes(&self, direction: Direction, count: u64) {
        self.bytes[direction as usize].fetch_add(count, Relaxed);
    }

    pub(super) fn set_status(&self, status: StatusCode) {
        self.status.store(status.as_u16(), Relaxed);
    }

    /// Returns a `progress` record if one is due at `now`, and takes it to be written.
    pub(super) fn take_progress(&self, id: ExchangeId, now: Instant) -> Option<Progress> {
        let [bytes_up, bytes_down] =
            [Direction::Up, Direction::Down].map(|own| self.bytes[own as usize].load(Relaxed));
        let (total, age) = (bytes_up + bytes_down, now.saturating_duration_since(self.started));
        let unrecorded = total - self.recorded_bytes.load(Relaxed);
        let previous = u64::from(self.recorded_seconds.load(Relaxed));
        let due = previous + previous.clamp(PROGRESS_SECONDS[0], PROGRESS_SECONDS[1]);
        (unrecorded >= PROGRESS_BYTES || unrecorded > 0 && age.as_secs() >= due).then(|| {
            self.recorded_bytes.store(total, Relaxed);
            self.recorded_seconds.store(age.as_secs() as u32, Relaxed);
            Progress { id, bytes_up, bytes_down, ms: millis(age) }
        })
    }

    pub(super) fn to_record<'a>(
        &self,
        id: ExchangeId,
        outcome: Outcome,
        protocol: Option<&'a Protocol>,
    ) -> Close<'a> {
        let has_inner_records =
            matches!(protocol, Some(Protocol::Http | Protocol::InterceptedTls(_)));
        let (tokens, is_estimate) = self.tokens.get().map(|boxed| **boxed).unzip();
        Close {
            tokens_in: tokens.map(|tokens| tokens.input),
            tokens_cached: tokens.map(|tokens| tokens.cached),
            tokens_out: tokens.map(|tokens| tokens.output),
            tokens_estimated: is_estimate.filter(|&is_estimate| is_estimate),
            id,
            status: Some(self.status.load(Relaxed)).filter(|&status| status != 0),
            bytes_up: self.bytes[Direction::Up as usize].load(Relaxed),
            bytes_down: self.bytes[Direction::Down as usize].load(Relaxed),
            ms: millis(self.started.elapsed()),
            outcome,
            sni: protocol.and_then(Protocol::sni),
            opened: has_inner_records.then_some(true),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// The seconds at which a record is due, if `each_second` bytes move for `seconds` and then stop.
    fn recorded_at(each_second: u64, seconds: u64) -> Vec<u64> {
        let completion = Completion::new();
        let is_due = |&second: &u64| {
            completion.add_bytes(Direction::Up, if second <= seconds { each_second } else { 0 });
            let now = completion.started + Duration::from_secs(second);
            completion.take_progress(ExchangeId::random(), now).is_some()
        };
        (1..1000).filter(is_due).collect()
    }

    #[test]
    fn bulk_is_recorded_at_once_a_trickle_ever_less_often_and_silence_never() {
        assert_eq!(recorded_at(PROGRESS_BYTES, 3), [1, 2, 3]);
        assert_eq!(recorded_at(1, 200), [2, 4, 8, 16, 32, 64, 124, 184, 244]);
        assert!(recorded_at(0, 200).is_empty());
    }
}
