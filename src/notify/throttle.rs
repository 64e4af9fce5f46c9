//! Decides which notifications are sent, so that an agent cannot flood a person.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::notification::{BURST, Notification};
use crate::config::NotifyEvent;

const MINUTE_MS: u64 = 60_000;

/// The most notifications of one event about one agent in any minute.
const MAX_PER_MINUTE: usize = 10;

/// The operator chooses the agents' names, so no agent can make this map grow.
#[derive(Default)]
pub(super) struct NotifyThrottle(HashMap<String, HashMap<NotifyEvent, History>>);

/// Times are in milliseconds.
#[derive(Default)]
struct History {
    /// The time and the subject of each notification that still counts, oldest first. There are at
    /// most an hour's worth.
    sent: VecDeque<(u64, String)>,
    /// The times of the latest refusals, oldest first.
    refusals: VecDeque<u64>,
    omitted: u32,
}

impl NotifyThrottle {
    /// If `notification` is to be sent, returns how many before it were over the limit.
    pub(super) fn admit(&mut self, notification: &Notification<'_>, now: u64) -> Option<u32> {
        let agent = notification.agent().unwrap_or_default().to_owned();
        let history = self.0.entry(agent).or_default().entry(notification.event()).or_default();
        // The same subject is not repeated within the interval.
        let (subject, interval) = match notification {
            Notification::Ask(approval) => (approval.id.clone(), 60 * MINUTE_MS),
            Notification::Budget { service, code, .. } => {
                (format!("{code} {}", service.unwrap_or_default()), 60 * MINUTE_MS)
            }
            Notification::Denial { .. } if !history.completes_burst(now) => return None,
            Notification::Denial { .. } => (String::new(), 10 * MINUTE_MS),
            Notification::ReloadFailed { policy } => ((*policy).to_owned(), MINUTE_MS),
            Notification::Suspend { .. } => (String::new(), 0),
        };
        history.admit(subject, interval, now)
    }
}

impl History {
    fn completes_burst(&mut self, now: u64) -> bool {
        if self.refusals.len() == BURST as usize {
            self.refusals.pop_front();
        }
        self.refusals.push_back(now);
        self.refusals.len() == BURST as usize
            && self.refusals.front().is_some_and(|first| now < first + MINUTE_MS)
    }

    fn admit(&mut self, subject: String, interval: u64, now: u64) -> Option<u32> {
        self.sent.retain(|(at, _)| now < at + interval.max(MINUTE_MS));
        if self.sent.iter().any(|(at, earlier)| *earlier == subject && now < at + interval) {
            return None;
        }
        if self.sent.iter().filter(|(at, _)| now < at + MINUTE_MS).count() >= MAX_PER_MINUTE {
            self.omitted = self.omitted.saturating_add(1);
            return None;
        }
        self.sent.push_back((now, subject));
        Some(std::mem::take(&mut self.omitted))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_cut_off_and_counted_and_leaves_other_agents_alone() {
        let mut throttle = NotifyThrottle::default();
        let mut admit = |agent, now| throttle.admit(&Notification::Suspend { agent }, now);
        assert_eq!((0..25).filter_map(|now| admit("a", now)).count(), 10);
        assert_eq!([admit("b", 30), admit("a", MINUTE_MS)], [Some(0), Some(15)]);
    }

    #[test]
    fn a_spent_budget_is_repeated_after_an_hour() {
        let mut throttle = NotifyThrottle::default();
        let mut is_sent = |code, minute| {
            let spent = Notification::Budget { agent: "a", service: None, code, detail: "" };
            throttle.admit(&spent, minute * MINUTE_MS).is_some()
        };
        let sent = [is_sent("up", 0), is_sent("down", 1), is_sent("up", 59), is_sent("up", 60)];
        assert_eq!(sent, [true, true, false, true]);
    }

    #[test]
    fn only_a_burst_of_refusals_is_sent() {
        let refusal = Notification::Denial { agent: "a", reason: "", target: None };
        for (period, expected) in [(4000, &[][..]), (1000, &[19, 619])] {
            let mut throttle = NotifyThrottle::default();
            let sent = (0..1000).filter(|n| throttle.admit(&refusal, n * period).is_some());
            assert_eq!(sent.collect::<Vec<_>>(), expected);
        }
    }
}
