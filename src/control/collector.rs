//! The OpenTelemetry collector of `audit.export`, as a destination for the audit log.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use foldhash::HashMap;
use http::HeaderValue;
use http::header::CONTENT_TYPE;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};

use crate::audit::ship::{
    Batch, Cursor, ExportCursors, LogDestination, OwnChain, Shipper, encode_otlp,
};
use crate::config::{ExportSettings, Policy, PolicyPaths};
use crate::secrets::{ParentProxy, Vault};
use crate::store::host_name;
use crate::sys::files::WatchedFiles;
use crate::upstream::Connector;

const TIMEOUT: Duration = Duration::from_secs(10);

/// With its attributes, a batch stays below the 1 MiB that many servers accept.
const BATCH_SIZE: usize = 256 << 10;

/// How long a command waits for the collector before it exits.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(3);

/// Gives the policy and the parent proxy by which to reach the collector.
type CollectorRoute = Box<dyn Fn() -> (Arc<Policy>, Option<Arc<ParentProxy>>) + Send>;

pub(crate) struct Collector {
    export: Arc<ExportSettings>,
    cursors: ExportCursors,
    route: CollectorRoute,
    /// Built on the thread that uses it, because a runtime cannot be dropped inside another.
    client: Option<(Connector, Runtime)>,
}

impl Collector {
    pub(crate) fn new(export: &Arc<ExportSettings>, dir: &Path, route: CollectorRoute) -> Self {
        Self { export: Arc::clone(export), cursors: ExportCursors::new(dir), route, client: None }
    }

    /// For a process that serves no agents. Returns `None` if the policy exports nothing.
    pub(crate) fn for_command(policy: Policy, paths: &PolicyPaths, dir: &Path) -> Option<Self> {
        let export = policy.settings.audit.export.clone()?;
        let vault = Vault::read(&policy, paths, &Vault::default(), &mut WatchedFiles::default());
        let route = (Arc::new(policy), vault.parent().cloned());
        Some(Self::new(&export, dir, Box::new(move || route.clone())))
    }
}

impl LogDestination for Collector {
    fn name(&self) -> &'static str {
        "otlp"
    }

    fn batch_size(&self) -> usize {
        BATCH_SIZE
    }

    fn cursors(&mut self, instances: &[String]) -> anyhow::Result<HashMap<String, Cursor>> {
        Ok(instances.iter().map(|own| (own.clone(), self.cursors.get(own))).collect())
    }

    /// Any failure leaves the cursor where it is. OTLP lets a client drop what a collector rejects,
    /// but a wrong header or path would then lose records for good.
    fn send(&mut self, batch: &Batch) -> anyhow::Result<bool> {
        if batch.is_empty() {
            return self.cursors.advance(batch, || Ok(()));
        }
        let ((policy, parent), url) = ((self.route)(), &self.export.url);
        let settings = &policy.settings;
        ensure!(
            parent.is_some() == settings.parent.is_some(),
            "the credentials of proxy.upstream cannot be read"
        );
        let (connector, runtime) = match &mut self.client {
            Some(client) => client,
            unset => {
                let runtime = Builder::new_current_thread().enable_all().build()?;
                unset.insert((runtime.block_on(async { Connector::new(settings) }), runtime))
            }
        };
        let mut headers = self.export.headers().map_err(anyhow::Error::msg)?;
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-protobuf"));
        self.cursors.advance(batch, || {
            let body = encode_otlp(batch, &host_name()).into();
            let posting = connector.post(url, headers, body, parent.as_deref(), settings);
            let status = runtime
                .block_on(async { tokio::time::timeout(TIMEOUT, posting).await })
                .with_context(|| format!("{} did not respond", url.address))?
                .map_err(|error| anyhow!("{}: {}", url.address, error.with_causes()))?;
            ensure!(status.is_success(), "{} answered {status}", url.address);
            Ok(())
        })
    }
}

/// Sends what a command records to the collector, since no proxy may be running on its machine.
pub(crate) struct CommandExport {
    policy_paths: PolicyPaths,
    shippers: Mutex<Vec<Shipper>>,
}

impl CommandExport {
    pub(crate) fn new(policy_paths: PolicyPaths) -> Self {
        Self { policy_paths, shippers: Mutex::default() }
    }

    /// Returns at once, so that no transaction waits for the collector. What an earlier command
    /// could not send goes too.
    pub(crate) fn start(&self, dir: &Path, own_chain: Option<OwnChain>) {
        let mut paths = self.policy_paths.clone();
        let policy = paths.load(&mut WatchedFiles::default()).ok();
        let collector = policy.and_then(|policy| Collector::for_command(policy, &paths, dir));
        let shipper = collector.and_then(|own| Shipper::start(Box::new(own), dir, own_chain).ok());
        let mut shippers = self.shippers.lock();
        shippers.retain(|shipper| !shipper.has_stopped());
        shippers.extend(shipper.inspect(Shipper::stop));
    }
}

impl Drop for CommandExport {
    fn drop(&mut self) {
        Shipper::finish_all(self.shippers.get_mut(), COMMAND_TIMEOUT);
    }
}
