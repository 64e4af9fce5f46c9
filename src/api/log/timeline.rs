//! A histogram of allowed and refused requests over time. The bars widen as the period grows.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

use crate::audit::read::Record;

const MAX_BARS: i64 = 90;
const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

/// Bar widths in seconds. Each divides the next, so that bars merge exactly. The last is wide
/// enough for any period.
const WIDTHS: [i64; 15] = [
    1,
    5,
    15,
    60,
    300,
    900,
    1800,
    HOUR,
    3 * HOUR,
    12 * HOUR,
    DAY,
    7 * DAY,
    28 * DAY,
    364 * DAY,
    364_000 * DAY,
];

pub(super) struct Timeline {
    width: i64,
    /// The allowed and refused counts, keyed by the bar's start time in seconds.
    bars: BTreeMap<i64, [u64; 2]>,
}

#[derive(Debug, PartialEq, Serialize, ToSchema)]
pub(super) struct Chart {
    /// The start of the first bar, in seconds since 1970.
    start: i64,
    /// The seconds in a bar.
    width: i64,
    /// The allowed and the refused requests of each bar.
    #[schema(value_type = Vec<Vec<u64>>)]
    bars: Vec<[u64; 2]>,
}

impl Timeline {
    pub(super) fn new(start: Option<Timestamp>) -> Self {
        Self {
            width: 1,
            bars: start.map(|start| (start.as_second(), [0; 2])).into_iter().collect(),
        }
    }

    pub(super) fn add(&mut self, decision: &Record) {
        let count = &mut self.bar_at(decision.ts)[usize::from(!decision.is_allowed())];
        *count = count.saturating_add(decision.request_count());
        self.fit();
    }

    pub(super) fn up_to(&mut self, end: Timestamp) -> Chart {
        self.bar_at(end);
        self.fit();
        let (start, last) = self.span();
        let starts = (0..=(last - start) / self.width).map(|n| start + n * self.width);
        let bars = starts.map(|at| self.bars.get(&at).copied().unwrap_or_default()).collect();
        Chart { start, width: self.width, bars }
    }

    fn bar_at(&mut self, time: Timestamp) -> &mut [u64; 2] {
        self.bars.entry(time.as_second().div_euclid(self.width) * self.width).or_default()
    }

    fn span(&self) -> (i64, i64) {
        let mut starts = self.bars.keys().copied();
        let first = starts.next().unwrap_or(0);
        (first, starts.next_back().unwrap_or(first))
    }

    fn fit(&mut self) {
        let (first, last) = self.span();
        let fits = |width: &i64| *width >= self.width && (last - first) / width < MAX_BARS;
        let Some(width) = WIDTHS.into_iter().find(fits).filter(|&width| width > self.width) else {
            return;
        };
        self.width = width;
        for (start, counts) in std::mem::take(&mut self.bars) {
            let bar = self.bars.entry(start.div_euclid(width) * width).or_default();
            *bar = [0, 1].map(|kind| bar[kind].saturating_add(counts[kind]));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bars_widen_and_lose_nothing() {
        let mut timeline = Timeline::new(None);
        for (second, decision) in [(61, "allow"), (62, "deny"), (119, "deny"), (3000, "allow")] {
            let ts = Timestamp::from_second(second).unwrap();
            let line =
                format!(r#"{{"seq":1,"ts":"{ts}","event":"decision","decision":"{decision}"}}"#);
            timeline.add(&Record::parse(line.as_bytes()).unwrap());
        }
        let Chart { start, width, bars } = timeline.up_to(Timestamp::from_second(3600).unwrap());
        assert_eq!((start, width, bars.len(), bars[0], bars[49]), (60, 60, 60, [1, 2], [1, 0]));
        assert_eq!(timeline.up_to(Timestamp::MAX).bars[0], [2, 2]);
    }
}
