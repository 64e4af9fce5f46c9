//! The policy that the API answers by.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::config::{Policy, PolicyPaths};
use crate::control::ControlPlane;
use crate::sys::files::WatchedFiles;

pub(super) enum PolicySource {
    /// The policy in force in this process.
    Proxy(Arc<ControlPlane>),
    Files(Box<Mutex<PolicyFiles>>),
}

#[derive(Clone, Default)]
pub(super) struct CurrentPolicy {
    /// The last policy that loaded, which is the policy that proxies keep in force.
    pub policy: Option<Arc<Policy>>,
    /// Why the files do not load now.
    pub error: Option<String>,
}

pub(super) struct PolicyFiles {
    paths: PolicyPaths,
    watched: WatchedFiles,
    current: CurrentPolicy,
}

impl PolicySource {
    pub(super) fn files(paths: PolicyPaths) -> Self {
        let mut files = PolicyFiles {
            paths,
            watched: WatchedFiles::default(),
            current: CurrentPolicy::default(),
        };
        files.load();
        Self::Files(Box::new(files.into()))
    }

    pub(super) fn current(&self) -> CurrentPolicy {
        match self {
            Self::Proxy(control) => CurrentPolicy {
                policy: Some(Arc::clone(&control.snapshot().policy)),
                error: control
                    .reloads
                    .last_failed
                    .load(Relaxed)
                    .then(|| "the last `reload` event has the cause".to_owned()),
            },
            Self::Files(files) => {
                let mut files = files.lock();
                if files.watched.refreshed() != files.watched {
                    files.load();
                }
                files.current.clone()
            }
        }
    }
}

impl PolicyFiles {
    fn load(&mut self) {
        self.watched = WatchedFiles::default();
        match self.paths.load(&mut self.watched) {
            Ok(policy) => {
                self.current = CurrentPolicy { policy: Some(Arc::new(policy)), error: None }
            }
            Err(error) => self.current.error = Some(error.to_string()),
        }
    }
}
