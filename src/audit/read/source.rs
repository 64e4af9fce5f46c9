//! Where records are read from: log files, the shared log in the store, or both.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use parking_lot::Mutex;

use super::files::LogFiles;
use crate::config::StatePaths;
use crate::store::{Location, Store};

/// After a failure, the store is left alone for this long, so that not every reader waits for it.
const RETRY_DELAY: Duration = Duration::from_secs(2);

/// Clones share one connection to the store, which is opened on first use.
#[derive(Clone)]
pub(crate) struct LogSource {
    pub files: LogFiles,
    store: Option<Arc<(Location, Mutex<Connection>)>>,
}

enum Connection {
    Closed,
    Open(Box<Store>),
    Failed(Instant, String),
}

impl LogSource {
    /// The whole log, as far as this machine can read it: its own files and the shared log.
    pub(crate) fn new(paths: &StatePaths) -> Self {
        Self::from(LogFiles::local(&paths.audit)).with_store(&paths.store)
    }

    /// If the operator named the files, the store only tells which chains they leave out.
    pub(crate) fn with_store(self, location: &Location) -> Self {
        Self { store: Some(Arc::new((location.clone(), Connection::Closed.into()))), ..self }
    }

    pub(crate) fn with_files(&self, files: LogFiles) -> Self {
        Self { files, store: self.store.clone() }
    }

    pub(crate) fn for_chain(&self, instance: &str) -> Self {
        self.with_files(self.files.for_chain(instance))
    }

    /// Calls `read` if records are read from the store too. Otherwise returns the default value.
    pub(in crate::audit) fn read_shared<T: Default>(
        &self,
        mut read: impl FnMut(&Store) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let is_sqlite = self.store.as_ref().is_some_and(|store| store.0.file().is_some());
        if is_sqlite || self.files.is_user_supplied() {
            return Ok(T::default());
        }
        self.read_store(&mut read)
    }

    /// Returns the default value if there is no store.
    pub(super) fn read_store<T: Default>(
        &self,
        mut read: impl FnMut(&Store) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let Some((location, connection)) = self.store.as_deref() else { return Ok(T::default()) };
        let mut connection = connection.lock();
        let store = match std::mem::replace(&mut *connection, Connection::Closed) {
            Connection::Failed(at, cause) if at.elapsed() < RETRY_DELAY => {
                *connection = Connection::Failed(at, cause.clone());
                return Err(anyhow!(cause));
            }
            Connection::Open(mut store) => store.refresh().map(|_| Some(store)),
            Connection::Closed | Connection::Failed(..) => {
                Store::open_if_present(location).map(|store| store.map(Box::new))
            }
        };
        let result = store.and_then(|store| {
            let Some(store) = store else { return Ok(T::default()) };
            let found = read(&store)?;
            *connection = Connection::Open(store);
            Ok(found)
        });
        result.inspect_err(|e| *connection = Connection::Failed(Instant::now(), format!("{e:#}")))
    }
}

/// Only these files, with no word on what they leave out.
impl From<LogFiles> for LogSource {
    fn from(files: LogFiles) -> Self {
        Self { files, store: None }
    }
}
