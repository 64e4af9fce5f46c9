//! Budgets of bytes or tokens. The amount used is the store's total for all processes at the last
//! sync, plus what this process has counted since.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::policy::Limits;
use crate::store::{Store, USAGE_BATCH, Usage, UsageTable};
use crate::sys::clock::millis;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    /// From the agent to the origin.
    Up,
    Down,
}

const DIRECTIONS: [Direction; 2] = [Direction::Up, Direction::Down];

/// The bytes of an agent or a job, or an agent's tokens at one service, in each direction since the
/// process started.
#[derive(Debug)]
pub(crate) struct Tally {
    /// The name under which the store keeps the totals.
    owner: String,
    counts: [AtomicU64; 2],
    budgets: Mutex<Vec<Arc<Budget>>>,
}

impl Tally {
    pub(super) fn new(owner: String) -> Self {
        Self { owner, counts: Default::default(), budgets: Mutex::default() }
    }

    pub(crate) fn add(&self, direction: Direction, count: u64) {
        self.counts[direction as usize].fetch_add(count, Relaxed);
    }

    pub(crate) fn get(&self, direction: Direction) -> u64 {
        self.counts[direction as usize].load(Relaxed)
    }

    /// The count in windows of `length`, which begins if there is none yet.
    pub(crate) fn budget(&self, length: Duration) -> Arc<Budget> {
        let mut budgets = self.budgets.lock();
        if let Some(budget) = budgets.iter().find(|budget| budget.length == length) {
            return Arc::clone(budget);
        }
        let budget = Arc::new(Budget::new(length, self));
        budgets.push(Arc::clone(&budget));
        budget
    }
}

/// A tally's count in the current window. Windows are aligned to 1970, so that every process
/// agrees on them, and a day begins at midnight UTC.
#[derive(Debug)]
pub(crate) struct Budget {
    length: Duration,
    /// For each direction, the value of the tally that was last added to the store.
    reported: [AtomicU64; 2],
    /// For each direction, the amount used in the window minus the tally. The
    /// subtraction wraps.
    offset: [AtomicU64; 2],
    /// How many milliseconds the store's clock, which defines the windows, is ahead of this
    /// machine's.
    skew: AtomicI64,
    /// The start of the window at the last sync, and the least totals that the store should hold
    /// for that window.
    least_totals: Mutex<Option<(i64, [u64; 2])>>,
}

impl Budget {
    pub(super) fn new(length: Duration, tally: &Tally) -> Self {
        let so_far = DIRECTIONS.map(|direction| tally.get(direction));
        let offset = so_far.map(|bytes| bytes.wrapping_neg().into());
        let reported = so_far.map(AtomicU64::new);
        Self { length, reported, offset, skew: AtomicI64::new(0), least_totals: Mutex::default() }
    }

    pub(crate) fn used(&self, tally: &Tally, direction: Direction) -> u64 {
        // The offset is loaded first. An offset that was newer than the counter could make the sum
        // negative.
        let offset = self.offset[direction as usize].load(Acquire);
        offset.wrapping_add(tally.get(direction))
    }

    /// If the bytes in `direction` have reached their limit, the error is the time until renewal.
    pub(crate) fn check(
        &self,
        bytes: &Tally,
        limits: &Limits,
        direction: Direction,
    ) -> Result<(), Duration> {
        let limit = match direction {
            Direction::Up => limits.upload_bytes,
            Direction::Down => limits.download_bytes,
        };
        match limit {
            Some(limit) if self.used(bytes, direction) >= limit => Err(self.time_left()),
            _ => Ok(()),
        }
    }

    /// The time until the budget renews.
    pub(crate) fn time_left(&self) -> Duration {
        let now = Timestamp::now().as_millisecond() + self.skew.load(Relaxed);
        let (length, start) = self.window(now);
        Duration::from_millis((length - (now - start)).unsigned_abs())
    }

    /// Notes that the store now holds the tally up to `counts`.
    fn mark_reported(&self, counts: [u64; 2], now: i64) {
        let added = [0, 1].map(|i| counts[i] - self.reported[i].swap(counts[i], Relaxed));
        if let Some((start, totals)) = &mut *self.least_totals.lock()
            && *start == self.window(now).1
        {
            *totals = [0, 1].map(|i| totals[i] + added[i]);
        }
    }

    /// The window's length and start, at `now` on the store's clock.
    fn window(&self, now: i64) -> (i64, i64) {
        let length = millis(self.length).cast_signed();
        (length, now - now % length)
    }
}

/// Returns the owners of the totals that had fallen, and were raised again.
pub(super) fn sync_tallies(
    tallies: &[Arc<Tally>],
    store: &Store,
    table: UsageTable,
) -> anyhow::Result<Vec<String>> {
    let budgets: Vec<_> = tallies
        .iter()
        .flat_map(|tally| tally.budgets.lock().clone().into_iter().map(move |b| (tally, b)))
        .map(|(tally, budget)| (tally, budget, DIRECTIONS.map(|d| tally.get(d))))
        .collect();
    if budgets.is_empty() {
        return Ok(Vec::new());
    }
    let now = store.now();
    let skew = now - Timestamp::now().as_millisecond();
    for batch in budgets.chunks(USAGE_BATCH) {
        let spent = batch.iter().filter_map(|(tally, budget, counts)| {
            let [up, down] = [0, 1].map(|i| counts[i] - budget.reported[i].load(Relaxed));
            let ((length, start), agent) = (budget.window(now), &tally.owner);
            (up + down > 0).then(|| Usage { agent: agent.to_string(), length, start, up, down })
        });
        // If the store commits but its response is lost, these bytes count twice, which fails closed.
        store.add_usage(table, &spent.collect::<Vec<_>>())?;
        for (_, budget, counts) in batch {
            budget.mark_reported(*counts, now);
        }
    }

    let usage = store.usage(
        table,
        now,
        tallies.iter().filter(|own| !own.budgets.lock().is_empty()).map(|own| &own.owner),
    )?;
    let shared: HashMap<_, _> = usage.iter().map(|u| ((u.agent.as_str(), u.length), u)).collect();
    let mut raised = Vec::new();
    for (tally, budget, counts) in &budgets {
        budget.skew.store(skew, Relaxed);
        let (length, start) = budget.window(now);
        let usage = shared.get(&(&*tally.owner, length));
        let stored = usage.map_or([0, 0], |usage| [usage.up, usage.down]);
        let least = budget.least_totals.lock().filter(|&(window, _)| window == start);
        let totals = least.map_or(stored, |(_, known)| [0, 1].map(|i| stored[i].max(known[i])));
        if totals != stored {
            let (agent, [up, down]) = (tally.owner.clone(), totals);
            store.raise_usage(table, &Usage { agent: agent.clone(), length, start, up, down })?;
            raised.push(agent);
        }
        *budget.least_totals.lock() = Some((start, totals));
        for ((offset, total), count) in budget.offset.iter().zip(totals).zip(counts) {
            offset.store(total.wrapping_sub(*count), Release);
        }
    }
    raised.dedup();
    Ok(raised)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::{CounterRegistry, sync_budgets};
    use crate::store::StoreWithClock;

    const DAY: Duration = Duration::from_secs(24 * 60 * 60);

    #[test]
    fn a_budget_recovers_its_count_and_renews_on_time_after_the_clock_jumps() {
        for wrong_day in [30, -30] {
            let (test, registry) = (StoreWithClock::new(), CounterRegistry::default());
            let counters = Arc::clone(&registry.of(&"a".into()).bytes);
            let budget = counters.budget(DAY);
            let spend = |day, bytes| {
                test.set_day(day);
                counters.add(Direction::Up, bytes);
                counters.add(Direction::Down, 2 * bytes);
                sync_budgets(&registry, &test.store, None).unwrap();
                DIRECTIONS.map(|direction| budget.used(&counters, direction))
            };
            assert_eq!(spend(0, 100), [100, 200]);
            assert_eq!(spend(wrong_day, 7), [7, 14]);
            assert_eq!(spend(0, 0), [100, 200]);
            assert_eq!(spend(0, 1), [101, 202]);
            assert_eq!(spend(wrong_day, 1), [8, 16], "a second jump gives no second budget");
            assert_eq!(spend(0, 1), [102, 204]);
            assert_eq!(spend(1, 0), [0, 0]);
            assert_eq!(spend(1, 5), [5, 10]);
            assert_eq!(spend(wrong_day, 0), [0, 0]);
        }
    }

    #[test]
    fn a_restored_store_forgives_no_bytes() {
        let registry = CounterRegistry::default();
        let counters = Arc::clone(&registry.of(&"a".into()).bytes);
        let budget = counters.budget(DAY);
        counters.add(Direction::Up, 100);
        assert!(sync_budgets(&registry, &StoreWithClock::new().store, None).unwrap().is_empty());

        counters.add(Direction::Up, 150);
        let restored = StoreWithClock::new();
        assert_eq!(sync_budgets(&registry, &restored.store, None).unwrap(), ["a"]);
        assert_eq!(budget.used(&counters, Direction::Up), 250);
    }

    #[test]
    fn a_job_is_forgotten_once_its_last_bytes_are_stored() {
        let (test, registry) = (StoreWithClock::new(), CounterRegistry::default());
        let limits = Limits { upload_bytes: Some(10), ..Limits::default() };
        registry.of_job("tok_1", limits).bytes.add(Direction::Up, 10);
        sync_budgets(&registry, &test.store, None).unwrap();
        assert!(registry.jobs.lock().is_empty());

        test.set_day(400);
        let [spent, other] = ["tok_1", "tok_2"].map(|id| registry.of_job(id, limits));
        sync_budgets(&registry, &test.store, None).unwrap();
        assert_eq!(
            [&spent, &other].map(|job| job.check_budget(Direction::Up)),
            [Err(None), Ok(())]
        );
        assert_eq!(registry.jobs.lock().len(), 2);
    }

    #[test]
    fn the_time_until_renewal_is_on_the_stores_clock() {
        let (test, registry) = (StoreWithClock::new(), CounterRegistry::default());
        let budget = registry.of(&"a".into()).bytes.budget(DAY);
        sync_budgets(&registry, &test.store, None).unwrap();
        assert_eq!((budget.time_left().as_secs_f64() / 3600.0).round(), 12.0);
    }
}
