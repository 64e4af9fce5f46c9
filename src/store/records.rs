//! Searches the records of the shared log. The store knows them only as lines with search terms.

use anyhow::Context;
use jiff::Timestamp;

use super::Store;
use super::postgres::Postgres;
use super::sql::Bind;

#[derive(Debug)]
pub(crate) struct SharedRecord {
    /// Microseconds since 1970.
    pub time: i64,
    pub seq: u64,
    pub instance: String,
    pub terms: Vec<i64>,
    pub line: Vec<u8>,
}

/// The records in a period that have at least one term from each list.
#[derive(Clone, Debug, Default)]
pub(crate) struct RecordQuery {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub terms: Vec<Vec<i64>>,
}

/// An order in which to read records, and the last record that was read.
pub(crate) enum RecordCursor {
    ByTime { time: i64, instance: String, seq: u64 },
    ByChain { instance: String, seq: u64 },
    InChain { instance: String, seq: u64, through: u64 },
}

impl RecordCursor {
    pub(crate) const BY_TIME: Self =
        Self::ByTime { time: i64::MIN, instance: String::new(), seq: 0 };
    pub(crate) const BY_CHAIN: Self = Self::ByChain { instance: String::new(), seq: 0 };

    fn move_past(&mut self, record: &SharedRecord) {
        let (Self::ByTime { instance, seq, .. }
        | Self::ByChain { instance, seq }
        | Self::InChain { instance, seq, .. }) = self;
        (*instance, *seq) = (record.instance.clone(), record.seq);
        if let Self::ByTime { time, .. } = self {
            *time = record.time;
        }
    }
}

impl RecordQuery {
    /// Every value is an integer, so none needs a parameter.
    fn condition(&self) -> String {
        let since = self.since.map(|since| format!(" AND time >= {}", since.as_microsecond()));
        let until = self.until.map(|until| format!(" AND time <= {}", until.as_microsecond()));
        let terms = self.terms.iter().map(|any| format!(" AND terms && {}", array(any)));
        ["true".to_owned()].into_iter().chain(since).chain(until).chain(terms).collect()
    }
}

impl Store {
    /// Whether this kind of store can hold a shared log.
    pub(crate) fn has_shared_log(&self) -> bool {
        self.db.as_postgres().is_some()
    }

    /// Reads up to `limit` more records, and moves `cursor` past them.
    pub(crate) fn shared_records(
        &self,
        query: &RecordQuery,
        cursor: &mut RecordCursor,
        limit: usize,
    ) -> anyhow::Result<Vec<SharedRecord>> {
        let (rest, params): (_, [&dyn Bind; 3]) = match &*cursor {
            RecordCursor::ByTime { time, instance, seq } => (
                "time >= ?3 AND (time > ?3 OR (instance, seq) > (?1, ?2)) ORDER BY time, instance, seq",
                [instance, seq, time],
            ),
            RecordCursor::ByChain { instance, seq } => {
                ("(instance, seq) > (?1, ?2) ORDER BY instance, seq", [instance, seq, seq])
            }
            RecordCursor::InChain { instance, seq, through } => {
                ("instance = ?1 AND seq > ?2 AND seq <= ?3 ORDER BY seq", [instance, seq, through])
            }
        };
        let sql = format!(
            "SELECT time, seq, instance, terms, line FROM records WHERE {} AND {rest} LIMIT {limit}",
            query.condition()
        );
        let read = |row: &tokio_postgres::Row| {
            anyhow::Ok(SharedRecord {
                time: row.try_get(0)?,
                seq: row.try_get::<_, i64>(1)?.cast_unsigned(),
                instance: row.try_get(2)?,
                terms: row.try_get(3)?,
                line: row.try_get(4)?,
            })
        };
        let rows = self.postgres()?.scan(&sql, &params)?;
        let records: Vec<_> = rows.iter().map(read).collect::<Result<_, _>>()?;
        records.last().into_iter().for_each(|last| cursor.move_past(last));
        Ok(records)
    }

    /// The time of the matching record that has `count` later ones, if there are that many.
    pub(crate) fn time_before_latest(
        &self,
        query: &RecordQuery,
        count: u64,
    ) -> anyhow::Result<Option<Timestamp>> {
        let condition = query.condition();
        self.scan_for_time(
            &format!(
                "SELECT time FROM records WHERE {condition} ORDER BY time DESC OFFSET ?1 LIMIT 1"
            ),
            count,
        )
    }

    /// The time by which the oldest records add up to `bytes`.
    pub(crate) fn time_after_oldest(&self, bytes: u64) -> anyhow::Result<Option<Timestamp>> {
        let sql = "SELECT time + 1 FROM (
                       SELECT time, sum(octet_length(line)) OVER (ORDER BY time) AS total FROM records
                   ) AS oldest WHERE total >= ?1 LIMIT 1";
        self.scan_for_time(sql, bytes)
    }

    fn scan_for_time(&self, sql: &str, param: u64) -> anyhow::Result<Option<Timestamp>> {
        let rows = self.postgres()?.scan(sql, &[&param])?;
        rows.first().map(|row| Ok(Timestamp::from_microsecond(row.try_get(0)?)?)).transpose()
    }

    /// Those of `terms` that some record before `time` has.
    pub(crate) fn terms_before(&self, terms: &[i64], time: Timestamp) -> anyhow::Result<Vec<i64>> {
        // Each look-up would scan the index's pending entries. A role that may not merge them only
        // waits longer.
        if terms.len() > 100 {
            let _ = self.postgres()?.scan("SELECT gin_clean_pending_list('records_by_term')", &[]);
        }
        // Adding 0 keeps the planner from walking the whole index of times for each new term.
        let sql = format!(
            "SELECT term FROM unnest({}) AS term
             WHERE (SELECT true FROM records WHERE terms @> ARRAY[term] AND time + 0 < ?1 LIMIT 1)",
            array(terms)
        );
        let rows = self.postgres()?.scan(&sql, &[&time.as_microsecond()])?;
        rows.iter().map(|row| Ok(row.try_get(0)?)).collect()
    }

    /// Passes every further record to `visit`, until that returns `false`.
    pub(crate) fn visit_shared_records(
        &self,
        query: &RecordQuery,
        mut cursor: RecordCursor,
        mut visit: impl FnMut(&SharedRecord) -> bool,
    ) -> anyhow::Result<()> {
        const PAGE: usize = 8192;
        loop {
            let page = self.shared_records(query, &mut cursor, PAGE)?;
            if !page.iter().all(&mut visit) || page.len() < PAGE {
                return Ok(());
            }
        }
    }

    pub(super) fn postgres(&self) -> anyhow::Result<&Postgres> {
        self.db.as_postgres().context("only a PostgreSQL store can hold a shared log")
    }
}

fn array(terms: &[i64]) -> String {
    format!("'{{{}}}'::BIGINT[]", Vec::from_iter(terms.iter().map(i64::to_string)).join(","))
}
