//! A store on a PostgreSQL server, for the processes of any number of machines.

mod format;
mod hosts;
mod session;
mod tls;
mod url;

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::bail;

pub(super) use url::PASSWORD_VARIABLE;
pub(crate) use url::Url;

use super::sql::{Bind, Database, Table, Transaction, Wake};
use session::Session;

/// The pause between attempts to connect again.
const RETRY: Duration = Duration::from_millis(500);

/// A process that is cut off in the middle of a transaction must not keep the write lock: the
/// server ends it sooner than those who wait for the lock give up.
const SETTINGS: &str = "
    SET search_path = egret;
    SET default_transaction_isolation = 'read committed';
    SET idle_in_transaction_session_timeout = '4s';
    SET statement_timeout = '5s';
    SET tcp_keepalives_idle = 30";

const LISTEN: &str = "LISTEN egret";

pub(super) struct Postgres {
    url: Url,
    /// Only [`Database::reconnect`] replaces it, so no transaction goes on in another session.
    session: Session,
    wake: Arc<OnceLock<Wake>>,
    /// When the last attempt to connect again failed, and why.
    failure: Option<(Instant, String)>,
}

impl Postgres {
    pub(super) fn open(url: Url) -> anyhow::Result<Self> {
        let wake = Arc::default();
        Ok(Self { session: connect(&url, &wake)?, url, wake, failure: None })
    }
}

fn connect(url: &Url, wake: &Arc<OnceLock<Wake>>) -> anyhow::Result<Session> {
    let session = Session::connect(url, Arc::clone(wake))?;
    session.run(SETTINGS)?;
    format::bring_up_to_date(&session)?;
    if wake.get().is_some() {
        session.run(LISTEN)?;
    }
    Ok(session)
}

impl Database for Postgres {
    fn query(&self, sql: &str, params: &[&dyn Bind]) -> anyhow::Result<Table> {
        self.session.query(&sql.replace('?', "$"), params)
    }

    fn begin(&self, kind: Transaction) -> anyhow::Result<()> {
        self.session.run(match kind {
            Transaction::Snapshot => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
            Transaction::Exclusive => "BEGIN; SELECT FROM revision FOR UPDATE",
        })
    }

    /// After an error a bare COMMIT would roll back and report success. The SELECT fails.
    fn commit(&self) -> anyhow::Result<()> {
        self.session.run("SELECT; COMMIT")
    }

    fn roll_back(&self) {
        let _ = self.session.run("ROLLBACK");
    }

    fn reconnect(&mut self) -> anyhow::Result<bool> {
        if self.session.is_open() {
            return Ok(false);
        }
        if let Some((_, why)) = self.failure.as_ref().filter(|(at, _)| at.elapsed() < RETRY) {
            bail!("{why}");
        }
        let session = connect(&self.url, &self.wake);
        self.failure = session.as_ref().err().map(|error| (Instant::now(), format!("{error:#}")));
        self.session = session?;
        Ok(true)
    }

    fn clock(&self) -> anyhow::Result<Option<i64>> {
        self.session.number("SELECT now FROM clock").map(Some)
    }

    fn watch(&self, wake: Wake) -> anyhow::Result<()> {
        self.wake.get_or_init(|| wake);
        self.session.run(LISTEN)
    }
}
