//! The OpenTelemetry collector of `audit.export`, as a destination for the audit log.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, anyhow, bail, ensure};
use foldhash::HashMap;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, StatusCode};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};

use crate::audit::ship::{
    Batch, Cursor, ExportCursors, LogDestination, OwnChain, Shipper, encode_otlp, rejected_records,
};
use crate::config::{ExportSettings, Policy, PolicyPaths};
use crate::secrets::{ParentProxy, Vault};
use crate::store::host_name;
use crate::sys::diagnostics::warn;
use crate::sys::files::WatchedFiles;
use crate::sys::text::{plural, printable, truncate_str};
use crate::upstream::Connector;

const TIMEOUT: Duration = Duration::from_secs(10);

const MAX_RETRY_DELAY: Duration = Duration::from_secs(5 * 60);
const MAX_REASON: usize = 200;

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
    /// The status of the last response with `Retry-After`, and the time that it named.
    retry_after: Option<(StatusCode, Instant)>,
    rejected: u64,
    /// The collector's reason for dropping records of the last batch, which has had its warning.
    last_rejection: Option<String>,
}

impl Collector {
    pub(crate) fn new(export: &Arc<ExportSettings>, dir: &Path, route: CollectorRoute) -> Self {
        let (export, cursors) = (Arc::clone(export), ExportCursors::new(dir));
        let (client, retry_after, rejected, last_rejection) = Default::default();
        Self { export, cursors, route, client, retry_after, rejected, last_rejection }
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
    /// but a wrong header or path would then lose records for good. A partial success does move the
    /// cursor, because the response does not say which records to send again.
    fn send(&mut self, batch: &Batch) -> anyhow::Result<bool> {
        if batch.is_empty() {
            return self.cursors.advance(batch, || Ok(()));
        }
        let ((policy, parent), url) = ((self.route)(), &self.export.url);
        if let Some((status, _)) = self.retry_after.filter(|&(_, at)| Instant::now() < at) {
            bail!("{} answered {status}", url.address);
        }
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
            let response = runtime
                .block_on(async { tokio::time::timeout(TIMEOUT, posting).await })
                .with_context(|| format!("{} did not respond", url.address))?
                .map_err(|error| anyhow!("{}: {}", url.address, error.with_causes()))?;
            let status = response.status();
            if !status.is_success() {
                self.retry_after =
                    retry_delay(response.headers()).map(|delay| (status, Instant::now() + delay));
                bail!("{} answered {status}", url.address);
            }
            let rejection = rejected_records(response.body());
            if let Some((count, reason)) = &rejection {
                self.rejected = self.rejected.saturating_add(*count);
                if self.last_rejection.as_ref() != Some(reason) {
                    let (records, reason) =
                        (plural(*count, "record"), printable(truncate_str(reason, MAX_REASON)));
                    warn!("{} dropped {records} of the audit log: {reason}", url.address);
                }
            }
            self.last_rejection = rejection.map(|(_, reason)| reason);
            Ok(())
        })
    }

    fn rejected(&self) -> u64 {
        self.rejected
    }
}

fn retry_delay(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?;
    let until_date =
        || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok();
    let delay = value.parse().ok().map(Duration::from_secs).or_else(until_date)?;
    Some(delay.min(MAX_RETRY_DELAY))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_is_bounded() {
        for (value, seconds) in [
            ("30", Some(30)),
            ("18446744073709551615", Some(300)),
            ("Fri, 31 Dec 9999 23:59:59 GMT", Some(300)),
            ("Sun, 06 Nov 1994 08:49:37 GMT", None),
            ("soon", None),
        ] {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, HeaderValue::from_static(value))]);
            assert_eq!(retry_delay(&headers), seconds.map(Duration::from_secs), "{value}");
        }
    }
}
