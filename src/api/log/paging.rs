//! Pages through the log, from the newest record to the oldest.
//!
//! Several records can have the same time, so a cursor holds the time of the last record that was
//! sent, and the number of records with that time that were sent.

use jiff::{SignedDuration, Timestamp};
use utoipa::IntoParams;

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;
const MAX_SAME_TIME: usize = 50_000;

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
pub(in crate::api) struct PageParams {
    /// The most items in the page
    #[param(required = false, minimum = 1, maximum = 1000, default = 100)]
    limit: usize,
    /// The `next` of the previous page
    #[param(value_type = Option<String>)]
    cursor: Option<(Timestamp, usize)>,
}

impl PageParams {
    pub(in crate::api) fn parse(limit: Option<&str>, cursor: Option<&str>) -> Result<Self, String> {
        let parse_cursor = |text: &str| {
            let (time, sent) = text.split_once('_')?;
            Some((time.parse().ok()?, sent.parse().ok().filter(|&sent| sent <= MAX_SAME_TIME)?))
        };
        let cursor =
            cursor.map(|text| parse_cursor(text).ok_or("cursor must be the `next` of a page"));
        Ok(Self { limit: Self::parse_limit(limit)?, cursor: cursor.transpose()? })
    }

    pub(in crate::api) fn parse_limit(text: Option<&str>) -> Result<usize, String> {
        let limit = text.map_or(Some(DEFAULT_LIMIT), |text| text.parse().ok());
        limit
            .filter(|limit| (1..=MAX_LIMIT).contains(limit))
            .ok_or_else(|| format!("limit must be a number from 1 to {MAX_LIMIT}"))
    }

    pub(super) fn first(limit: usize) -> Self {
        Self { limit, cursor: None }
    }

    /// The end of the period to read, given the filter's own end.
    pub(in crate::api) fn until(&self, until: Option<Timestamp>) -> Option<Timestamp> {
        let after =
            |(time, _): (Timestamp, _)| time.checked_add(SignedDuration::from_nanos(1)).ok();
        self.cursor.and_then(after).into_iter().chain(until).min()
    }

    /// How many of the period's latest records [`Self::select`] needs.
    pub(in crate::api) fn needed(&self) -> usize {
        self.cursor.map_or(0, |(_, sent)| sent) + self.limit + 1
    }

    /// Takes the latest records, oldest first. Returns the page, newest first, and the next cursor.
    pub(in crate::api) fn select<T>(
        &self,
        mut latest: Vec<T>,
        time_of: impl Fn(&T) -> Timestamp,
    ) -> (Vec<T>, Option<String>) {
        latest.sort_by_key(&time_of);
        latest.reverse();
        let start = self.cursor.map_or(0, |(time, sent)| {
            latest.iter().take(sent).take_while(|own| time_of(own) == time).count()
        });
        let end = latest.len().min(start + self.limit);
        let next = latest[..end].last().map(&time_of).filter(|_| end < latest.len()).map(|time| {
            format!("{time}_{}", latest[..end].iter().filter(|own| time_of(own) == time).count())
        });
        (latest.drain(start..end).collect(), next)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_neither_lose_nor_repeat_records_that_share_a_time() {
        let seconds = [1, 2, 2, 2, 2, 2, 3, 4, 4];
        let log: Vec<_> =
            seconds.map(|s| Timestamp::from_second(s).unwrap()).into_iter().enumerate().collect();
        for limit in ["1", "2", "3", "9", "10"] {
            let (mut seen, mut cursor) = (Vec::new(), None::<String>);
            loop {
                let page = PageParams::parse(Some(limit), cursor.as_deref()).unwrap();
                let mut period = log.clone();
                period.retain(|(_, time)| page.until(None).is_none_or(|until| *time < until));
                let latest = period.split_off(period.len().saturating_sub(page.needed()));
                let (items, next) = page.select(latest, |(_, time)| *time);
                assert!(!items.is_empty());
                seen.extend(items.iter().map(|(number, _)| *number));
                cursor = next;
                if cursor.is_none() {
                    break;
                }
            }
            assert_eq!(seen, [8, 7, 6, 5, 4, 3, 2, 1, 0], "{limit}");
        }
    }
}
