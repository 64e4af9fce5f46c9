//! Egret's own files, which a jail must protect from the command.

use std::path::{Path, PathBuf};

use crate::config::StatePaths;
use crate::config::{CredentialSource, Policy, PolicyPaths, TlsSettings};
use crate::sys::files::{SecretSource, WatchedFiles};

#[derive(Clone)]
pub(crate) struct EgretFiles {
    pub policy: PathBuf,
    /// The deployment files. They need not exist.
    pub deployment_files: Vec<PathBuf>,
    /// The policy file and every file that it is loaded from.
    pub read_only: Vec<PathBuf>,
    /// The files and folders that the command must not read.
    pub secret: Vec<PathBuf>,
    pub store: Option<PathBuf>,
}

impl EgretFiles {
    pub(crate) fn new(
        policy_paths: &PolicyPaths,
        watched_files: &WatchedFiles,
        paths: &StatePaths,
        policy: Option<&Policy>,
    ) -> Self {
        let deployment_files = policy_paths.deployment_files().to_vec();
        let credentials = policy.into_iter().flat_map(Policy::credential_sources);
        let secret_sources =
            credentials.filter_map(CredentialSource::secret_source).chain(paths.store.source());
        let policy_with_password =
            policy.is_some_and(Policy::contains_password).then_some(&*policy_paths.policy);
        let credentials = secret_sources
            .filter_map(SecretSource::file)
            .chain(policy_with_password)
            .map(Path::to_owned);
        let keys = policy.into_iter().flat_map(|policy| {
            let TlsSettings { dir, supplied } = policy.settings.tls.clone();
            let api = policy.settings.api.iter().flat_map(|api| &api.tls);
            let listeners =
                policy.settings.listener.iter().chain(api).map(|listener| listener.key.clone());
            dir.into_iter().chain(supplied.map(|[_, key]| key)).chain(listeners)
        });
        let state_folders = [paths.folder.clone(), paths.audit.clone()];
        let secret: Vec<_> = state_folders.into_iter().chain(credentials).chain(keys).collect();
        let certificate =
            policy.and_then(|policy| Some(&*policy.settings.tls.supplied.as_ref()?[0]));
        let read_only = watched_files.paths().chain(certificate);
        let read_only = read_only
            .filter(|path| deployment_files.iter().chain(&secret).all(|other| other != path));
        Self {
            policy: policy_paths.policy.clone(),
            read_only: read_only.map(Path::to_owned).chain(paths.store.root_file()).collect(),
            deployment_files,
            secret,
            store: paths.store.file().map(Path::to_owned),
        }
    }

    /// Drops the paths that do not exist on this machine, or that this user cannot see.
    pub(crate) fn retain_existing(&mut self) {
        self.read_only.retain(|path| path.exists());
        self.secret.retain(|path| path.exists());
        self.store = self.store.take().filter(|store| store.exists());
        if self.read_only.is_empty() {
            self.deployment_files.retain(|path| path.exists());
        }
    }
}
