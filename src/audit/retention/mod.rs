//! Compresses and removes old segments. Each removal is recorded before it happens.
//!
//! Segments are only removed from the start of a chain. A signed `prune` record names the last
//! record removed, and the rest of the chain is verified from that point. Because `prune` records
//! also expire, a pass that removes anything repeats how far every other chain has been pruned. A
//! segment is always verified before its removal is signed.

mod plan;
mod removal;
mod shared;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use serde::Serialize;

use super::compressed::compress_to;
use super::key::PublicKey;
use super::read::LogFiles;
use super::ship::{Cursor, ExportCursors};
use super::verify::{PrefixVerifier, VerifyFinding};
use super::writer::max_segment_size;
use crate::config::StatePaths;
use crate::config::{AuditSettings, Retention};
use crate::store::Store;
use crate::sys::diagnostics::{error, warn};
use crate::sys::files::new_private_file;
use crate::sys::memory;
use crate::sys::text::printable;
use plan::{ClosedSegment, Disposition, PrunePlan};

const LOCK_FILE: &str = "retention.lock";
const TEMP_FILE: &str = "retention.draft";

/// A file of at most this size takes one disk block whether or not it is compressed.
const COMPRESSION_THRESHOLD: u64 = 4096;

/// The time between a running proxy's retention passes. The first pass also waits this long, so a
/// short-lived proxy runs none.
const INTERVAL: Duration = Duration::from_secs(60);

/// The least time between the passes of all proxies over the shared log. Each pass adds records.
const SHARED_INTERVAL: Duration = Duration::from_secs(60 * 60);

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PruneReport {
    pub compressed: Vec<PathBuf>,
    pub removed: Vec<PathBuf>,
    pub bytes_kept: u64,
    /// The number of closed segments that must first reach the shared log or the collector.
    pub unshipped: usize,
    /// The number of records that are removed from the shared log, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared_removed: Option<u64>,
    /// The verification problems that kept chains from being pruned.
    pub problems: Vec<VerifyFinding>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PruneMode {
    Apply,
    /// Change nothing, but return the same report.
    DryRun,
}

/// The warning for one of a report's `problems`, safe to print on a terminal.
pub(crate) fn kept_chain_warning(problem: &VerifyFinding) -> String {
    format!("a chain that does not verify is kept: {}", printable(&problem.to_string()))
}

/// Prevents retention from changing `dir` until the returned lock is dropped.
pub(crate) fn pause(dir: &Path) -> Option<File> {
    File::open(dir.join(LOCK_FILE)).ok().filter(|lock| lock.lock_shared().is_ok())
}

/// Runs retention passes in the background until the returned handle is dropped. The choice of
/// segments depends on the store, so passes are skipped while the store is unavailable.
pub(crate) fn spawn_periodic(
    paths: &StatePaths,
    settings: &AuditSettings,
    is_store_down: impl Fn() -> bool + Send + 'static,
) -> io::Result<Option<mpsc::Sender<()>>> {
    let Some(retention) = settings.retain else { return Ok(None) };
    let (paths, settings, (handle, dropped)) = (paths.clone(), settings.clone(), mpsc::channel());
    let interval = retention.age.map_or(INTERVAL, |age| age.clamp(INTERVAL / 60, INTERVAL));
    thread::Builder::new().name("audit-retain".into()).spawn(move || {
        let (mut warned, mut shared_pass) = (Vec::new(), None::<Instant>);
        let shared_interval = retention.age.map_or(SHARED_INTERVAL, |age| age.min(SHARED_INTERVAL));
        while dropped.recv_timeout(interval) == Err(mpsc::RecvTimeoutError::Timeout) {
            if is_store_down() {
                continue;
            }
            let is_shared_due = |store: &Store| {
                if shared_pass.is_some_and(|at| at.elapsed() < shared_interval) {
                    return Ok(false);
                }
                shared_pass = Some(Instant::now());
                Ok(!shared::was_pruned_within(store, shared_interval)?)
            };
            match run_pass(&paths, &settings, retention, PruneMode::Apply, is_shared_due) {
                Ok(report) => {
                    for problem in
                        report.problems.iter().filter(|&problem| !warned.contains(problem))
                    {
                        warn!("{}", kept_chain_warning(problem));
                    }
                    warned = report.problems;
                }
                Err(error) => error!("cannot apply audit.retain: {error:#}"),
            }
            memory::release();
        }
    })?;
    Ok(Some(handle))
}

/// Runs one retention pass over the files, and over the shared log if there is one.
pub(crate) fn prune(
    paths: &StatePaths,
    settings: &AuditSettings,
    retention: Retention,
    mode: PruneMode,
) -> anyhow::Result<PruneReport> {
    run_pass(paths, settings, retention, mode, |_| Ok(true))
}

fn run_pass(
    paths: &StatePaths,
    settings: &AuditSettings,
    retention: Retention,
    mode: PruneMode,
    is_shared_due: impl FnOnce(&Store) -> anyhow::Result<bool>,
) -> anyhow::Result<PruneReport> {
    let mut report = prune_files(paths, settings, retention, mode)?;
    if settings.shared
        && let store = paths.open_store()?
        && is_shared_due(&store)?
    {
        let (removed, problems) = shared::prune_shared(&store, paths, settings, retention, mode)?;
        report.shared_removed = Some(removed);
        report.problems.extend(problems);
    }
    Ok(report)
}

fn prune_files(
    paths: &StatePaths,
    settings: &AuditSettings,
    retention: Retention,
    mode: PruneMode,
) -> anyhow::Result<PruneReport> {
    let mut report = PruneReport::default();
    if !paths.audit.exists() {
        return Ok(report);
    }
    let lock = new_private_file().create_new(false).create(true).open(paths.audit.join(LOCK_FILE));
    let _lock = lock.and_then(|lock| lock.lock().map(|()| lock)).context("cannot lock the log")?;
    let store = Store::open(&paths.store)?;
    let known = store.chains()?;
    let mut files = LogFiles::local(&paths.audit).list()?;
    files.retain(|file| file.name.is_some());
    let chains: Vec<_> = files.chunk_by(|a, b| a.instance() == b.instance()).collect();
    let keys = paths.public_keys.exists().then(|| PublicKey::read_all(&paths.public_keys));
    let keys = keys.transpose()?.unwrap_or_default();
    let mut verifier = PrefixVerifier::new(&chains, &keys, &known);
    let mut plan =
        PrunePlan::new(&chains, &running_instances(&store)?, max_segment_size(retention));
    if settings.shared {
        let shared = store.shared_chains()?;
        let cursors: HashMap<_, Cursor> = shared.iter().map(|c| (&*c.instance, c.into())).collect();
        plan.keep_unshipped(|instance| cursors.get(instance).copied().unwrap_or_default());
    }
    if settings.export.is_some() {
        let cursors = ExportCursors::new(&paths.audit);
        plan.keep_unshipped(|instance| cursors.get(instance));
    }

    let now = Timestamp::now();
    let is_older = |end, age| now.checked_sub(age).is_ok_and(|limit| end < limit);
    let is_too_large = |bytes| retention.size.is_some_and(|size| bytes > size);
    plan.mark_for_removal_while(&mut verifier, |end, _| {
        retention.age.is_some_and(|age| is_older(end, age))
    });
    for segment in plan.closed.iter_mut().filter(|segment| !segment.is_marked_for_removal()) {
        let is_due =
            is_older(segment.end, retention.compress_after) || is_too_large(plan.counted_bytes);
        if !is_due || segment.file().is_compressed() || segment.size <= COMPRESSION_THRESHOLD {
            continue;
        }
        match compress(segment, mode) {
            Ok(size) => {
                if matches!(segment.disposition, Disposition::Keep) {
                    plan.counted_bytes = plan.counted_bytes - segment.size + size;
                }
                report.compressed.push(segment.path.clone());
                (segment.path, segment.size) = (segment.file().compressed_path(), size);
            }
            // Compression fails on a full disk, which is when removal is needed most, so continue.
            Err(error) => {
                let _ = fs::remove_file(paths.audit.join(TEMP_FILE));
                let path = segment.path.display();
                warn!("cannot compress {path}: {error}");
            }
        }
    }
    plan.mark_for_removal_while(&mut verifier, |_, counted_bytes| is_too_large(counted_bytes));

    let (to_remove, kept): (Vec<_>, Vec<_>) =
        plan.closed.iter().partition(|s| s.is_marked_for_removal());
    if mode == PruneMode::Apply && !to_remove.is_empty() {
        removal::remove(&to_remove, &verifier, paths, settings, &store)?;
    }
    report.removed = to_remove.iter().map(|segment| segment.path.clone()).collect();
    report.bytes_kept = plan.open_bytes + kept.iter().map(|segment| segment.size).sum::<u64>();
    Ok(PruneReport { problems: plan.problems, unshipped: plan.unshipped, ..report })
}

fn running_instances(store: &Store) -> anyhow::Result<HashSet<String>> {
    Ok(store.replicas()?.into_iter().map(|replica| replica.instance).collect())
}

/// Returns the segment's compressed size. A dry run only measures the size.
fn compress(segment: &ClosedSegment<'_>, mode: PruneMode) -> io::Result<u64> {
    let plain = &segment.path;
    if mode == PruneMode::DryRun {
        return compress_to(plain, segment.end, io::sink());
    }
    let temp_path = plain.with_file_name(TEMP_FILE);
    let _ = fs::remove_file(&temp_path);
    let file = new_private_file().open(&temp_path)?;
    let size = compress_to(plain, segment.end, &file)?;
    file.sync_all()?;
    fs::rename(&temp_path, segment.file().compressed_path())?;
    let _ = plain.parent().map(|dir| File::open(dir)?.sync_all());
    fs::remove_file(plain)?;
    Ok(size)
}
