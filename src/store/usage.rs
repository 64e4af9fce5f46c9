//! Bytes and tokens spent against budgets.
//!
//! For each agent and length of window, the store keeps the two windows that were written last,
//! whichever of them is later. When a clock jumps and is then corrected, the true window's count is
//! therefore still there, and the wrong window's count binds nobody.

use super::Store;
use super::sql::Bind;

/// An agent's bytes in one window, whose length and start are in milliseconds.
#[derive(Clone, Debug)]
pub(crate) struct Usage {
    /// For the tokens of a service, this is `AGENT:SERVICE`. No agent's name has a colon. For a job,
    /// it is the id of the job's token.
    pub agent: String,
    pub length: i64,
    pub start: i64,
    pub up: u64,
    pub down: u64,
}

/// Jobs have their own table, because there may be far more of them than there are agents.
#[derive(Clone, Copy, strum::Display)]
pub(crate) enum UsageTable {
    #[strum(to_string = "usage")]
    Agents,
    #[strum(to_string = "job_usage")]
    Jobs,
}

/// The most rows that [`Store::add_usage`] accepts in one call. Both databases limit the number of
/// a query's parameters.
pub(crate) const USAGE_BATCH: usize = 1000;

impl Store {
    /// Adds to the totals.
    ///
    /// This is one statement, so it needs no write lock. Rows are sorted so that concurrent calls
    /// cannot deadlock.
    pub(crate) fn add_usage(&self, table: UsageTable, spent: &[Usage]) -> anyhow::Result<()> {
        let mut spent: Vec<_> = spent.iter().collect();
        spent.sort_by_key(|usage| (&usage.agent, usage.length));
        let (mut rows, mut params) = (Vec::new(), Vec::<&dyn Bind>::new());
        for Usage { agent, length, start, up, down } in spent {
            rows.push(format!(
                "({})",
                [1, 2, 3, 4, 5].map(|n| format!("?{}", params.len() + n)).join(", ")
            ));
            params.extend::<[&dyn Bind; 5]>([agent, length, start, up, down]);
        }
        if rows.is_empty() {
            return Ok(());
        }
        let sql = format!(
            "INSERT INTO {table} AS kept (agent, length, start, up, down) VALUES {}
             ON CONFLICT (agent, length) DO UPDATE SET
                 start = excluded.start,
                 up = excluded.up + CASE excluded.start
                     WHEN kept.start THEN kept.up WHEN kept.other_start THEN kept.other_up ELSE 0 END,
                 down = excluded.down + CASE excluded.start
                     WHEN kept.start THEN kept.down WHEN kept.other_start THEN kept.other_down ELSE 0 END,
                 other_start = CASE excluded.start WHEN kept.start THEN kept.other_start ELSE kept.start END,
                 other_up = CASE excluded.start WHEN kept.start THEN kept.other_up ELSE kept.up END,
                 other_down = CASE excluded.start WHEN kept.start THEN kept.other_down ELSE kept.down END",
            rows.join(", ")
        );
        self.execute(&sql, &params)
    }

    /// Raises one window's totals to at least those of `known`.
    pub(crate) fn raise_usage(&self, table: UsageTable, known: &Usage) -> anyhow::Result<()> {
        self.atomically(|| {
            let stored = self.usage(table, known.start, [&known.agent])?;
            let stored = stored.iter().find(|usage| usage.length == known.length);
            let (up, down) = stored.map_or((0, 0), |usage| (usage.up, usage.down));
            let (up, down) = (known.up.saturating_sub(up), known.down.saturating_sub(down));
            self.add_usage(table, &[Usage { up, down, ..known.clone() }])
        })
    }

    /// The totals of `owners` in the windows that contain `now`, which is a time on the store's clock.
    pub(crate) fn usage<'a>(
        &self,
        table: UsageTable,
        now: i64,
        owners: impl IntoIterator<Item = &'a String>,
    ) -> anyhow::Result<Vec<Usage>> {
        let sql = format!(
            "SELECT agent, length, start, up, down FROM {table}
             WHERE start = ?1 - ?1 % length AND agent IN ({{keys}})
             UNION ALL
             SELECT agent, length, other_start, other_up, other_down FROM {table}
             WHERE other_start = ?1 - ?1 % length AND agent IN ({{keys}})"
        );
        self.rows_by_key(&sql, &[&now], owners, |row| {
            Ok(Usage {
                agent: row.get("agent")?,
                length: row.get("length")?,
                start: row.get("start")?,
                up: row.count("up")?,
                down: row.count("down")?,
            })
        })
    }
}
