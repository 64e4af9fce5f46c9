//! One PostgreSQL connection. Every call blocks and has a timeout.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::{Arc, LazyLock, OnceLock, mpsc};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use futures_util::SinkExt;
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;
use tokio::time::error::Elapsed;
use tokio::time::timeout;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, Config, Row};

use super::Url;
use super::hosts::config_per_host;
use super::tls::Tls;
use crate::store::sql::{Bind, ChangeCallback, Param, Table};

/// A server that does not respond for this long is treated as unreachable.
const TIMEOUT: Duration = Duration::from_secs(5);

/// The time allowed for closing the connection cleanly.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(200);

/// Sockets are driven on a dedicated thread, so that a caller can block whether or not it is inside
/// a runtime, and so that notifications arrive between calls.
static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(1).thread_name("store-io").enable_all().build()
});

/// The cause of a failure to connect, when there is no connection to spare.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct ServerFull(pub String);

pub(super) struct PgConnection {
    active: RefCell<Option<ActiveClient>>,
    /// The position of the server among the hosts of the URL.
    pub(super) host: usize,
}

struct ActiveClient {
    client: Arc<Client>,
    /// The task that performs the connection's I/O.
    driver: JoinHandle<()>,
}

impl PgConnection {
    pub(super) fn connect(
        url: &Url,
        on_change: Arc<OnceLock<ChangeCallback>>,
    ) -> anyhow::Result<Self> {
        let (all, tls) = url.settings()?;
        let mut failures = Vec::new();
        for (host, config) in config_per_host(&all).into_iter().enumerate() {
            match Self::connect_to(config, &tls, Arc::clone(&on_change)) {
                Ok(active) => return Ok(Self { active: RefCell::new(Some(active)), host }),
                Err(error) => failures.push(error),
            }
        }
        let causes: Vec<_> = failures.iter().map(|error| format!("{error:#}")).collect();
        let causes = causes.join("; at the next host: ");
        if failures.iter().any(anyhow::Error::is::<ServerFull>) {
            bail!(ServerFull(causes));
        }
        bail!(causes)
    }

    fn connect_to(
        mut config: Config,
        tls: &Tls,
        on_change: Arc<OnceLock<ChangeCallback>>,
    ) -> anyhow::Result<ActiveClient> {
        let connect_timeout = config.get_connect_timeout().copied().unwrap_or(TIMEOUT);
        // Half the timeout leaves time to try a second address.
        config.connect_timeout(connect_timeout / 2);
        let connector = tls.connector()?;
        let active = wait(connect_timeout, async move {
            let (client, mut socket) = config.connect(connector).await?;
            let driver = tokio::spawn(async move {
                while let Some(Ok(message)) = poll_fn(|cx| socket.poll_message(cx)).await {
                    if let (AsyncMessage::Notification(_), Some(on_change)) =
                        (message, on_change.get())
                    {
                        on_change();
                    }
                }
            });
            Ok(ActiveClient { client: Arc::new(client), driver })
        })?;
        active.context("the server does not answer")?.map_err(strip_details)
    }

    pub(super) fn is_open(&self) -> bool {
        self.active.borrow().as_ref().is_some_and(|active| !active.client.is_closed())
    }

    /// Runs statements that take no parameters.
    pub(super) fn run(&self, sql: &str) -> anyhow::Result<()> {
        let sql = sql.to_owned();
        self.call(|client| async move { client.batch_execute(&sql).await })
    }

    pub(super) fn query_integer(&self, sql: &str) -> anyhow::Result<i64> {
        let table = self.query(sql, &[])?;
        table.rows.iter().flatten().find_map(Value::as_i64).context("a row is missing")
    }

    pub(super) fn query(&self, sql: &str, params: &[&dyn Bind]) -> anyhow::Result<Table> {
        let query = Query::new(sql, params);
        table(&self.call(|client| async move { query.send(&client).await })?)
    }

    /// Runs `begin`, the query and a commit in one round trip. If either of the first two fails,
    /// the commit rolls back.
    pub(super) fn query_in_transaction(
        &self,
        begin: String,
        sql: &str,
        params: &[&dyn Bind],
    ) -> anyhow::Result<Table> {
        table(&self.rows_in_transaction(begin, sql, params, TIMEOUT)?)
    }

    pub(super) fn rows_in_transaction(
        &self,
        begin: String,
        sql: &str,
        params: &[&dyn Bind],
        limit: Duration,
    ) -> anyhow::Result<Vec<Row>> {
        let query = Query::new(sql, params);
        self.call_within(limit, |client| async move {
            // The driver sends each request when its future is first polled.
            let (begun, rows, committed) = tokio::join!(
                biased;
                client.batch_execute(&begin),
                query.send(&client),
                client.batch_execute("COMMIT"),
            );
            begun.and(rows).and_then(|rows| committed.map(|()| rows))
        })
    }

    /// Runs a `COPY FROM STDIN`. The driver prepares a named statement for it, so behind a pooler
    /// a transaction must be open.
    pub(super) fn copy_in(&self, sql: &'static str, data: Bytes) -> anyhow::Result<()> {
        self.call(|client| async move {
            let mut sink = pin!(client.copy_in(sql).await?);
            sink.send(data).await?;
            sink.finish().await.map(drop)
        })
    }

    fn call<T, F>(&self, start: impl FnOnce(Arc<Client>) -> F) -> anyhow::Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, tokio_postgres::Error>> + Send + 'static,
    {
        self.call_within(TIMEOUT, start)
    }

    /// A timeout closes the connection, because the connection's state is then unknown. A read-only
    /// error also closes the connection, because another of the URL's hosts may have become the
    /// primary.
    fn call_within<T, F>(
        &self,
        limit: Duration,
        start: impl FnOnce(Arc<Client>) -> F,
    ) -> anyhow::Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, tokio_postgres::Error>> + Send + 'static,
    {
        let client = self.active.borrow().as_ref().map(|active| Arc::clone(&active.client));
        let Ok(result) = wait(limit, start(client.context("the connection is lost")?))? else {
            self.abort();
            bail!("the server did not respond within {} seconds", limit.as_secs());
        };
        if result.as_ref().is_err_and(|e| e.code() == Some(&SqlState::READ_ONLY_SQL_TRANSACTION)) {
            self.abort();
        }
        result.map_err(strip_details)
    }

    fn abort(&self) {
        self.active.take().into_iter().for_each(|active| active.driver.abort());
    }
}

impl Drop for PgConnection {
    fn drop(&mut self) {
        if let Some(ActiveClient { client, driver }) = self.active.take() {
            drop(client);
            let handle = driver.abort_handle();
            let _ = wait(CLOSE_TIMEOUT, driver);
            handle.abort();
        }
    }
}

/// A statement that owns its parameters, so that it can move to the connection's thread.
struct Query {
    sql: String,
    params: Vec<(Box<dyn ToSql + Send + Sync>, Type)>,
}

impl Query {
    fn new(sql: &str, params: &[&dyn Bind]) -> Self {
        let to_owned = |param: &&dyn Bind| -> (Box<dyn ToSql + Send + Sync>, Type) {
            match param.bind() {
                Param::Integer(number) => (Box::new(number), Type::INT8),
                Param::Text(text) => (Box::new(text.map(str::to_owned)), Type::TEXT),
            }
        };
        Self { sql: sql.to_owned(), params: params.iter().map(to_owned).collect() }
    }

    /// Uses the unnamed prepared statement, which leaves nothing in the session.
    async fn send(&self, client: &Client) -> Result<Vec<Row>, tokio_postgres::Error> {
        let params: Vec<_> =
            self.params.iter().map(|(value, kind)| (&**value as _, kind.clone())).collect();
        client.query_typed(&self.sql, &params).await
    }
}

fn wait<T: Send + 'static>(
    limit: Duration,
    work: impl Future<Output = T> + Send + 'static,
) -> anyhow::Result<Result<T, Elapsed>> {
    let runtime = RUNTIME.as_ref().map_err(|error| anyhow!("cannot start a thread: {error}"))?;
    let (done, outcome) = mpsc::channel();
    runtime.spawn(async move { drop(done.send(timeout(limit, work).await)) });
    outcome.recv().context("the connection is lost")
}

fn table(rows: &[Row]) -> anyhow::Result<Table> {
    let columns = rows.first().into_iter().flat_map(Row::columns);
    Ok(Table {
        columns: columns.map(|column| column.name().to_owned()).collect(),
        rows: rows.iter().map(cells).collect::<Result<_, _>>()?,
    })
}

fn cells(row: &Row) -> Result<Vec<Value>, tokio_postgres::Error> {
    let cell = |(index, column): (usize, &tokio_postgres::Column)| match *column.type_() {
        Type::INT8 => row.try_get::<_, Option<i64>>(index).map(Value::from),
        _ => row.try_get::<_, Option<String>>(index).map(Value::from),
    };
    row.columns().iter().enumerate().map(cell).collect()
}

/// Keeps the server's message and drops the details, which may quote a row.
fn strip_details(error: tokio_postgres::Error) -> anyhow::Error {
    match error.as_db_error() {
        Some(db_error) if *db_error.code() == SqlState::TOO_MANY_CONNECTIONS => {
            ServerFull(db_error.message().to_owned()).into()
        }
        Some(db_error) => anyhow!("{}", db_error.message()),
        None => error.into(),
    }
}
