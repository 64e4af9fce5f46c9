//! The state that Egret processes share: tokens, grants, approvals, suspensions and usage, in
//! SQLite or PostgreSQL. Every call in this module may block.

mod api_keys;
mod approvals;
mod chains;
mod changes;
mod follower;
mod grants;
mod job_restrictions;
mod labels;
mod location;
mod migrations;
mod minted_tokens;
mod postgres;
mod records;
mod replicas;
mod runs;
mod scope;
mod shared_chains;
mod skew;
mod sql;
mod sqlite;
mod state;
mod suspensions;
mod tokens;
mod usage;

use std::cell::Cell;

use anyhow::Context;

pub(crate) use api_keys::{ApiKey, ApiRole};
pub(crate) use approvals::{
    ApprovalDecision, ApprovalRecord, ApprovalRequest, ApprovalScope, Asked, Release,
};
pub(crate) use chains::{Head, KnownChain, SharedHead};
pub(crate) use follower::{Follower, Polled, RestoreReport};
pub(crate) use grants::Grant;
pub(crate) use job_restrictions::JobRestrictions;
pub(crate) use labels::{Label, Labels};
pub(crate) use location::Location;
pub(crate) use postgres::Url;
pub(crate) use records::{RecordCursor, RecordQuery, SharedRecord};
pub(crate) use replicas::{HEARTBEAT, Replica, ReplicaStatus, host_name};
pub(crate) use runs::{ChangedFiles, Launch, RunEnd, RunRecord, RunState};
pub(crate) use scope::StateScope;
pub(crate) use shared_chains::{ChainExtension, SharedChain};
#[cfg(test)]
pub(crate) use skew::testing::StoreWithClock;
pub(crate) use state::{ChangedKeys, StoreUpdate, StoredState};
pub(crate) use tokens::{Delegation, Token};
pub(crate) use usage::{USAGE_BATCH, Usage, UsageTable};

use postgres::Postgres;
use skew::Clock;
use sql::{Bind, ConnectionPurpose, Database, Row, Transaction};
use sqlite::Sqlite;

/// The most keys in one query. Both databases limit the number of a query's parameters.
const KEYS_PER_QUERY: usize = 500;

pub(crate) struct Store {
    db: Box<dyn Database>,
    location: Location,
    in_transaction: Cell<bool>,
    clock: Clock,
}

impl Store {
    /// Opens the store, and creates it first if it does not exist.
    pub(crate) fn open(location: &Location) -> anyhow::Result<Self> {
        location.file().into_iter().for_each(Sqlite::make_file);
        Self::connect(location, ConnectionPurpose::Command)
    }

    /// Like [`Self::open`], but fails rather than take a connection that is kept for commands.
    pub(crate) fn open_for_proxy(location: &Location) -> anyhow::Result<Self> {
        location.file().into_iter().for_each(Sqlite::make_file);
        Self::connect(location, ConnectionPurpose::Proxy)
    }

    pub(crate) fn open_if_present(location: &Location) -> anyhow::Result<Option<Self>> {
        location.exists().then(|| Self::connect(location, ConnectionPurpose::Command)).transpose()
    }

    fn connect(location: &Location, purpose: ConnectionPurpose) -> anyhow::Result<Self> {
        let connect = || {
            let db: Box<dyn Database> = match location {
                Location::File(path) => Box::new(Sqlite::open(path)?),
                Location::Server(url) => Box::new(Postgres::open(url.clone(), purpose)?),
                Location::Unresolved { source, folder } => {
                    Box::new(Postgres::open(Url::read(source, folder)?, purpose)?)
                }
            };
            let store = Self {
                db,
                location: location.clone(),
                in_transaction: Cell::new(false),
                clock: Clock::new(jiff::Timestamp::now),
            };
            store.measure_skew().map(|()| store)
        };
        connect().with_context(|| format!("cannot open the store {location}"))
    }

    pub(crate) fn location(&self) -> &Location {
        &self.location
    }

    /// Reconnects if necessary, and periodically measures the clock skew. After `true` or an error,
    /// the caller must read everything again whatever the revision: the connection may now lead to
    /// another copy of the store, or a clock may have been set.
    pub(crate) fn refresh(&mut self) -> anyhow::Result<bool> {
        let is_new = self.db.reconnect()?;
        if is_new {
            self.measure_skew()?;
        }
        Ok(self.poll_clock()? || is_new)
    }

    /// Registers a callback for changes of the revision. A notification is only a hint: SQLite
    /// sends none, and PostgreSQL's are lost when the connection is lost.
    pub(crate) fn watch(&self, on_change: impl Fn() + Send + Sync + 'static) -> anyhow::Result<()> {
        self.db.watch(Box::new(on_change))
    }

    /// Runs `change` in a transaction that holds the write lock. Every change to tokens, grants,
    /// approvals and suspensions takes that lock first, so counts stay accurate and changes cannot
    /// deadlock.
    pub(crate) fn atomically<T>(
        &self,
        change: impl FnOnce() -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        self.transaction(Transaction::Exclusive, change)
    }

    /// If a transaction is already open, `work` joins that transaction.
    fn transaction<T>(
        &self,
        kind: Transaction,
        work: impl FnOnce() -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        if self.in_transaction.replace(true) {
            return work();
        }
        let done = self.db.begin(kind).and_then(|()| {
            // A change that no trigger logs would reach no proxy, and a row that is added during
            // a restore could collide with one of the backup's.
            if !matches!(kind, Transaction::Snapshot) {
                self.db.check_complete()?;
            }
            work()
        });
        let committed = done.and_then(|result| self.db.commit().map(|()| result));
        if committed.is_err() {
            self.db.roll_back();
        }
        self.in_transaction.set(false);
        committed
    }

    fn rows<T, C: FromIterator<T>>(
        &self,
        sql: &str,
        params: &[&dyn Bind],
        read: impl Fn(&Row) -> anyhow::Result<T>,
    ) -> anyhow::Result<C> {
        self.db
            .query(sql, params)?
            .into_rows(self.read_clock().skew)
            .map(|row| read(&row))
            .collect()
    }

    /// Runs `sql` on batches of `keys`, which take the place of `{keys}` and follow `params`.
    fn rows_by_key<'a, T, C: Default + Extend<T>>(
        &self,
        sql: &str,
        params: &[&dyn Bind],
        keys: impl IntoIterator<Item = &'a String>,
        read: impl Fn(&Row) -> anyhow::Result<T>,
    ) -> anyhow::Result<C> {
        let keys: Vec<_> = keys.into_iter().map(|key| key as &dyn Bind).collect();
        let mut found = C::default();
        for batch in keys.chunks(KEYS_PER_QUERY) {
            let marks: Vec<_> =
                (1..=batch.len()).map(|n| format!("?{}", params.len() + n)).collect();
            let sql = sql.replace("{keys}", &marks.join(", "));
            found.extend(self.rows::<_, Vec<_>>(&sql, &[params, batch].concat(), &read)?);
        }
        Ok(found)
    }

    fn row<T>(
        &self,
        sql: &str,
        params: &[&dyn Bind],
        read: impl Fn(&Row) -> anyhow::Result<T>,
    ) -> anyhow::Result<Option<T>> {
        Ok(self.rows::<_, Vec<_>>(sql, params, read)?.pop())
    }

    fn execute(&self, sql: &str, params: &[&dyn Bind]) -> anyhow::Result<()> {
        self.db.query(sql, params).map(drop)
    }
}

/// Generates an id such as `tok_5f0c2a9e41b7`. An id is not a secret.
pub(crate) fn new_id(prefix: &str) -> String {
    format!("{prefix}_{:012x}", rand::random_range(0..1_u64 << 48))
}
