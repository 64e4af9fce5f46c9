//! A store in a file, for the processes of one machine.

mod migrate;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{bail, ensure};
use rusqlite::config::DbConfig;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags, StatementStatus};
use serde_json::Value;

use super::migrations::MIGRATIONS;
use super::sql::{Bind, ChangeCallback, Database, Param, Table, Transaction};
use crate::steps;
use crate::sys::files::{create_private_folder, new_private_file};

/// How long a command, or a proxy that is starting, waits for the write lock. When hundreds of
/// processes start together, the lock's holder may wait seconds for a processor.
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

/// How long a running proxy waits for the write lock. The proxy reads no revocation while it waits.
const POLLING_BUSY_TIMEOUT: Duration = Duration::from_secs(3);

/// A single statement, such as a heartbeat, does not hold the write lock while the disk syncs. A
/// power cut may lose the last of these statements, but cannot damage the store.
const SYNC_LATER: &str = "PRAGMA synchronous = NORMAL";

/// A change of rights is on disk when its transaction commits.
const SYNC_ON_COMMIT: &str = "PRAGMA synchronous = FULL";

pub(super) struct Sqlite {
    db: Connection,
    path: PathBuf,
    file_id: Option<u64>,
    /// The write-ahead log. If `path` is a symbolic link, the log is beside the link's target.
    wal: PathBuf,
    wal_id: Option<u64>,
}

impl Sqlite {
    /// Creates the file with private permissions, because SQLite would make it world-readable. If
    /// this fails, opening the store reports the cause.
    pub(super) fn make_file(path: &Path) {
        if let Some(folder) = path.parent().filter(|folder| !folder.as_os_str().is_empty()) {
            let _ = create_private_folder(folder);
        }
        let _ = new_private_file().open(path);
    }

    pub(super) fn open(path: &Path) -> anyhow::Result<Self> {
        let file_id = file_id_of(path);
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        // The path is made absolute because SQLite gives some relative names a special meaning.
        let mut db = Connection::open_with_flags(std::path::absolute(path)?, flags)?;
        db.busy_timeout(BUSY_TIMEOUT)?;
        migrate::migrate(&mut db, &MIGRATIONS)?;
        db.execute_batch(SYNC_LATER)?;
        let mut wal = path.canonicalize()?.into_os_string();
        wal.push("-wal");
        Ok(Self {
            db,
            path: path.to_owned(),
            file_id,
            wal_id: file_id_of(wal.as_ref()),
            wal: wal.into(),
        })
    }
}

impl Database for Sqlite {
    fn query(&self, sql: &str, params: &[&dyn Bind]) -> anyhow::Result<Table> {
        let mut statement = self.db.prepare_cached(sql)?;
        let columns: Vec<_> = statement.column_names().map(str::to_owned).collect();
        let params = params.iter().map(|param| match param.bind() {
            Param::Integer(number) => number.map_or(ValueRef::Null, ValueRef::Integer),
            Param::Text(text) => text.map_or(ValueRef::Null, ValueRef::from),
        });
        let rows = statement.query_and_then(rusqlite::params_from_iter(params), |row| {
            (0..columns.len()).map(|index| cell(row.get_ref(index)?)).collect()
        })?;
        let rows = rows.collect::<anyhow::Result<_>>()?;
        steps::count(statement.reset_status(StatementStatus::VmStep).unsigned_abs() as usize);
        Ok(Table { columns, rows })
    }

    fn begin(&self, kind: Transaction) -> anyhow::Result<()> {
        Ok(match kind {
            Transaction::Snapshot | Transaction::Concurrent => self.db.execute_batch("BEGIN"),
            Transaction::Exclusive => {
                self.db.execute_batch(&format!("{SYNC_ON_COMMIT}; BEGIN IMMEDIATE"))
            }
        }?)
    }

    fn commit(&self) -> anyhow::Result<()> {
        Ok(self.db.execute_batch(&format!("COMMIT; {SYNC_LATER}"))?)
    }

    fn roll_back(&self) {
        let _ = self.db.execute_batch("ROLLBACK");
        let _ = self.db.execute_batch(SYNC_LATER);
    }

    /// Reopens the path if the file was replaced. Otherwise SQLite would keep reading the old file
    /// or the old write-ahead log, where no revocation would ever appear.
    fn reconnect(&mut self) -> anyhow::Result<bool> {
        let (replaced, wal_id) = (file_id_of(&self.path) != self.file_id, file_id_of(&self.wal));
        if replaced {
            ensure!(
                !self.path.exists() || wal_id.is_none() || wal_id != self.wal_id,
                "the database file was replaced, but its -wal and -shm files were not: stop Egret and delete those two files"
            );
            *self = Self::open(&self.path)?;
        } else if self.wal_id.is_some() && wal_id != self.wal_id {
            // A checkpoint on close would write the old log over the database, and delete the log
            // that other processes now use.
            self.db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
            bail!("its -wal file was deleted, so recent changes are lost: check them, and restart");
        }
        self.db.busy_timeout(POLLING_BUSY_TIMEOUT)?;
        Ok(replaced)
    }

    /// SQLite restores a backup in one transaction.
    fn check_complete(&self) -> anyhow::Result<()> {
        Ok(())
    }

    fn clock(&self) -> anyhow::Result<Option<i64>> {
        Ok(None)
    }

    fn watch(&self, _: ChangeCallback) -> anyhow::Result<()> {
        Ok(())
    }
}

fn cell(value: ValueRef<'_>) -> anyhow::Result<Value> {
    Ok(match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Text(text) => str::from_utf8(text)?.into(),
        ValueRef::Real(_) | ValueRef::Blob(_) => bail!("a column is neither a number nor text"),
    })
}

fn file_id_of(path: &Path) -> Option<u64> {
    let file = std::fs::metadata(path).ok()?;
    #[cfg(unix)]
    return Some(std::os::unix::fs::MetadataExt::ino(&file));
    #[cfg(not(unix))]
    return file.is_file().then_some(0);
}
