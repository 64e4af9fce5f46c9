//! Query parameters and results, independent of the database.
//!
//! Each query is written once, in SQL that both databases accept, with `?1` for the first
//! parameter. Columns hold integers, text or null.

use std::rc::Rc;

use anyhow::Context;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::postgres::Postgres;

pub(super) trait Database: Send {
    fn query(&self, sql: &str, params: &[&dyn Bind]) -> anyhow::Result<Table>;

    fn begin(&self, kind: Transaction) -> anyhow::Result<()>;

    fn commit(&self) -> anyhow::Result<()>;

    fn roll_back(&self);

    /// Reconnects if the connection no longer leads to the store. Returns whether it reconnected.
    /// A running proxy calls this before each poll.
    fn reconnect(&mut self) -> anyhow::Result<bool>;

    /// Fails if the store is only partly there, as it is while a dump is being restored.
    fn check_complete(&self) -> anyhow::Result<()>;

    /// The database's time in milliseconds, or `None` if the database uses this machine's clock.
    fn clock(&self) -> anyhow::Result<Option<i64>>;

    /// Registers a callback for changes of the revision, if the database supports notifications.
    fn watch(&self, on_change: ChangeCallback) -> anyhow::Result<()>;

    /// For the shared log, which only PostgreSQL has.
    fn as_postgres(&self) -> Option<&Postgres> {
        None
    }
}

pub(super) type ChangeCallback = Box<dyn Fn() + Send + Sync>;

/// What a connection to the store is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ConnectionPurpose {
    /// One command or one console action, after which the connection is closed.
    Command,
    /// A proxy, which holds the connection for as long as it runs.
    Proxy,
}

#[derive(Clone, Copy)]
pub(super) enum Transaction {
    /// Every query sees the same state of the store as the first query.
    Snapshot,
    /// Holds the store's single write lock, and sees everything that earlier holders committed.
    Exclusive,
    /// Changes no rights, so it locks only the rows that it writes.
    Concurrent,
}

/// A null also has a type, because PostgreSQL requires one.
pub(super) enum Param<'a> {
    Integer(Option<i64>),
    Text(Option<&'a str>),
}

pub(super) trait Bind {
    fn bind(&self) -> Param<'_>;
}

macro_rules! bind {
    ($($type:ty => |$value:ident| $param:expr,)*) => {$(
        impl Bind for $type {
            fn bind(&self) -> Param<'_> {
                let $value = self;
                $param
            }
        }
    )*};
}

bind! {
    i64 => |n| Param::Integer(Some(*n)),
    u64 => |n| Param::Integer(Some(n.cast_signed())),
    u32 => |n| Param::Integer(Some((*n).into())),
    u16 => |n| Param::Integer(Some((*n).into())),
    bool => |flag| Param::Integer(Some((*flag).into())),
    Option<i64> => |n| Param::Integer(*n),
    &str => |text| Param::Text(Some(text)),
    Option<&str> => |text| Param::Text(*text),
    String => |text| Param::Text(Some(text)),
    Option<&String> => |text| Param::Text(text.map(String::as_str)),
    Option<String> => |text| Param::Text(text.as_deref()),
}

#[derive(Default)]
pub(super) struct Table {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Value>>,
}

pub(super) struct Row {
    columns: Rc<[String]>,
    cells: Vec<Value>,
    skew: i64,
}

impl Table {
    /// `skew` is how many milliseconds the store's clock is ahead of this machine's.
    pub(super) fn into_rows(self, skew: i64) -> impl Iterator<Item = Row> {
        let columns: Rc<[_]> = self.columns.into();
        self.rows.into_iter().map(move |cells| Row { columns: Rc::clone(&columns), cells, skew })
    }
}

impl Row {
    pub(super) fn get<T: DeserializeOwned>(&self, column: &str) -> anyhow::Result<T> {
        let found = self.columns.iter().zip(&self.cells).find(|(name, _)| *name == column);
        let (_, cell) = found.with_context(|| format!("there is no column {column}"))?;
        T::deserialize(cell).with_context(|| format!("column {column} is damaged"))
    }

    pub(super) fn count(&self, column: &str) -> anyhow::Result<u64> {
        self.get(column).map(i64::cast_unsigned)
    }

    pub(super) fn flag(&self, column: &str) -> anyhow::Result<bool> {
        Ok(self.get::<i64>(column)? != 0)
    }

    pub(super) fn json<T: DeserializeOwned>(&self, column: &str) -> anyhow::Result<T> {
        let text: String = self.get(column)?;
        serde_json::from_str(&text).with_context(|| format!("column {column} is damaged"))
    }

    /// The timestamp in `column`, converted to this machine's time.
    pub(super) fn time(&self, column: &str) -> anyhow::Result<Timestamp> {
        let millis = self.get::<i64>(column)?.saturating_sub(self.skew);
        let limit = if millis < 0 { Timestamp::MIN } else { Timestamp::MAX };
        Ok(Timestamp::from_millisecond(millis).unwrap_or(limit))
    }

    pub(super) fn optional_time(&self, column: &str) -> anyhow::Result<Option<Timestamp>> {
        self.get::<Option<i64>>(column)?.map(|_| self.time(column)).transpose()
    }
}
