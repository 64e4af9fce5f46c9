//! A store on a PostgreSQL server, for the processes of any number of machines.

mod admission;
mod connection;
mod hosts;
mod migrate;
mod records;
mod route;
mod tls;
mod url;

use std::cell::Cell;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};

pub(super) use url::PASSWORD_VARIABLE;
pub(crate) use url::Url;

use super::sql::{Bind, ChangeCallback, ConnectionPurpose, Database, Table, Transaction};
use connection::{PgConnection, ServerFull};
use migrate::IfAbsent;
use route::Route;

/// The pause between attempts to reconnect.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// The range of the pause after finding the server full, in milliseconds. Each attempt occupies a
/// connection for a moment, so proxies that do not fit must try seldom, and at different times.
const RETRY_WHEN_FULL_MS: std::ops::Range<u64> = 1000..5000;

/// The number of triggers that call `log_change`.
const CHANGE_LOG_TRIGGERS: i64 = 8;

pub(super) struct Postgres {
    url: Url,
    purpose: ConnectionPurpose,
    /// Only [`Database::reconnect`] replaces the connection, so a transaction never continues on
    /// another connection.
    connection: PgConnection,
    route: Route,
    in_transaction: Cell<bool>,
    on_change: Arc<OnceLock<ChangeCallback>>,
    /// After a failed attempt to reconnect, the time of the next attempt and the failure's cause.
    failure: Option<(Instant, String)>,
}

impl Postgres {
    pub(super) fn open(url: Url, purpose: ConnectionPurpose) -> anyhow::Result<Self> {
        let on_change = Arc::default();
        let (connection, route) =
            admission::retry_while_full(purpose, || connect(&url, purpose, None, &on_change))
                .map_err(admission::with_remedy)?;
        let in_transaction = Cell::new(false);
        Ok(Self { url, purpose, connection, route, in_transaction, on_change, failure: None })
    }
}

fn connect(
    url: &Url,
    purpose: ConnectionPurpose,
    previous_host: Option<usize>,
    on_change: &Arc<OnceLock<ChangeCallback>>,
) -> anyhow::Result<(PgConnection, Route)> {
    let connection = PgConnection::connect(url, Arc::clone(on_change))?;
    let route = Route::detect(&connection)?;
    // Behind a pooler, the server's connections are the pooler's to share out.
    if purpose == ConnectionPurpose::Proxy && route == Route::Direct {
        admission::check_reserve(&connection)?;
    }
    route.configure_session(&connection)?;
    let if_absent =
        if previous_host == Some(connection.host) { IfAbsent::Fail } else { IfAbsent::Create };
    migrate::migrate(&connection, route, if_absent)?;
    if on_change.get().is_some() {
        listen(&connection, route)?;
    }
    Ok((connection, route))
}

/// Behind a pooler, another client would receive the notifications, so the proxy only polls.
fn listen(connection: &PgConnection, route: Route) -> anyhow::Result<()> {
    match route {
        Route::Direct => connection.run("LISTEN egret"),
        Route::Pooled => Ok(()),
    }
}

impl Database for Postgres {
    fn query(&self, sql: &str, params: &[&dyn Bind]) -> anyhow::Result<Table> {
        let sql = sql.replace('?', "$");
        if self.route == Route::Pooled && !self.in_transaction.get() {
            return self.connection.query_in_transaction(self.route.begin(), &sql, params);
        }
        self.connection.query(&sql, params)
    }

    fn begin(&self, kind: Transaction) -> anyhow::Result<()> {
        self.in_transaction.set(true);
        self.connection.run(&match kind {
            Transaction::Snapshot => self.route.begin_snapshot(),
            Transaction::Concurrent => self.route.begin(),
            Transaction::Exclusive => {
                format!("{}; SELECT FROM revision FOR UPDATE", self.route.begin())
            }
        })
    }

    /// After an error, a bare COMMIT would roll back and report success. The SELECT fails instead.
    fn commit(&self) -> anyhow::Result<()> {
        self.in_transaction.set(false);
        self.connection.run("SELECT; COMMIT")
    }

    fn roll_back(&self) {
        self.in_transaction.set(false);
        let _ = self.connection.run("ROLLBACK");
    }

    fn reconnect(&mut self) -> anyhow::Result<bool> {
        if self.connection.is_open() {
            return Ok(false);
        }
        if let Some((_, cause)) = self.failure.as_ref().filter(|(retry, _)| Instant::now() < *retry)
        {
            bail!("{cause}");
        }
        match connect(&self.url, self.purpose, Some(self.connection.host), &self.on_change) {
            Ok((connection, route)) => {
                (self.connection, self.route, self.failure) = (connection, route, None);
                Ok(true)
            }
            Err(error) => {
                let pause = match error.is::<ServerFull>() {
                    true => Duration::from_millis(fastrand::u64(RETRY_WHEN_FULL_MS)),
                    false => RETRY_INTERVAL,
                };
                let error = admission::with_remedy(error);
                self.failure = Some((Instant::now() + pause, format!("{error:#}")));
                Err(error)
            }
        }
    }

    /// A restore creates the triggers after it has loaded every table.
    fn check_complete(&self) -> anyhow::Result<()> {
        let triggers = self.connection.query_integer(
            "SELECT count(*) FROM pg_catalog.pg_trigger
             WHERE tgfoid = to_regproc('egret.log_change')",
        )?;
        ensure!(
            triggers == CHANGE_LOG_TRIGGERS,
            "some of its triggers are missing, as they are until a restore has finished"
        );
        Ok(())
    }

    fn clock(&self) -> anyhow::Result<Option<i64>> {
        self.connection.query_integer("SELECT now FROM egret.clock").map(Some)
    }

    fn watch(&self, on_change: ChangeCallback) -> anyhow::Result<()> {
        self.on_change.get_or_init(|| on_change);
        listen(&self.connection, self.route)
    }

    fn as_postgres(&self) -> Option<&Postgres> {
        Some(self)
    }
}
