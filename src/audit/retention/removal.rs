//! Writes signed `prune` records for segments, then deletes the segments.

use std::collections::BTreeMap;
use std::{fs, io};

use anyhow::Context;
use foldhash::HashSet;
use jiff::Timestamp;

use super::plan::{ClosedSegment, Disposition};
use super::running_instances;
use crate::audit::event::{Event, Prune, operator};
use crate::audit::read::{LogFile, LogFiles};
use crate::audit::review::remove_host_index;
use crate::audit::ship::ExportCursors;
use crate::audit::verify::{PrefixVerifier, PruneBoundary};
use crate::audit::writer::ChainWriter;
use crate::config::AuditSettings;
use crate::config::StatePaths;
use crate::store::Store;

pub(super) fn remove(
    to_remove: &[&ClosedSegment<'_>],
    verifier: &PrefixVerifier<'_>,
    paths: &StatePaths,
    settings: &AuditSettings,
    store: &Store,
) -> anyhow::Result<()> {
    // The store helps decide which earlier boundaries to repeat. Their positions come only from
    // signed records.
    let mut relevant_chains = chains_with_files(paths)?;
    relevant_chains
        .extend(store.chains()?.into_iter().filter(|c| c.pruned.seq > 0).map(|c| c.instance));
    let earlier = verifier.boundaries().filter(|(chain, _)| relevant_chains.contains(*chain));
    let mut entries: Vec<_> = earlier.map(|(chain, boundary)| (chain, boundary, 0)).collect();
    // Write one record per segment, so that the remaining log verifies even if this pass is killed
    // partway.
    entries.extend(to_remove.iter().filter_map(|segment| match &segment.disposition {
        Disposition::Remove(Some(boundary)) => Some((segment.instance, boundary.clone(), 1)),
        _ => None,
    }));
    entries.sort_by_key(|(chain, boundary, _)| (*chain, boundary.last.seq));
    let furthest: BTreeMap<_, _> =
        entries.iter().map(|(chain, boundary, _)| (*chain, &boundary.last)).collect();
    // Verification accepts missing chains older than this time, so an unsigned timestamp must not
    // move it into the future.
    let until =
        to_remove.last().map_or(Timestamp::MIN, |segment| segment.end).min(Timestamp::now());
    let by = &operator();
    let events = entries.iter().map(|(chain, PruneBoundary { last, next }, segments)| {
        let (through, head, next, segments) =
            (last.seq, &last.hash, next.as_deref(), Some(*segments));
        Event::Prune(Prune { by, chain, through, head, next, segments, until })
    });
    store.atomically(|| {
        furthest.iter().try_for_each(|(chain, last)| store.mark_pruned(chain, last))?;
        ChainWriter::new(paths, settings)?.write_chain(store, "audit prune", events)
    })?;

    for segment in to_remove {
        // A pass that was killed may have left both the plain and the compressed file.
        let copies = segment.file().copies.iter().map(|(copy, _)| &copy.path);
        for path in copies.chain([&segment.path]) {
            match fs::remove_file(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                result => result.with_context(|| format!("cannot remove {}", path.display()))?,
            }
        }
        remove_host_index(segment.file(), &paths.host_index);
    }
    let mut remaining = running_instances(store)?;
    remaining.extend(chains_with_files(paths)?);
    let cursors = ExportCursors::new(&paths.audit);
    to_remove
        .iter()
        .filter(|own| !remaining.contains(own.instance))
        .for_each(|own| cursors.remove(own.instance));
    store.atomically(|| {
        // A chain that continued past the pruned records has lost records, so its entry stays in
        // the store as evidence.
        let mut fully_pruned = store.chains()?.into_iter().filter(|chain| {
            furthest.get(chain.instance.as_str()).is_some_and(|last| last.seq >= chain.head.seq)
                && !remaining.contains(&chain.instance)
        });
        fully_pruned.try_for_each(|chain| store.delete_chain(&chain.instance))
    })
}

fn chains_with_files(paths: &StatePaths) -> anyhow::Result<HashSet<String>> {
    Ok(LogFiles::local(&paths.audit)
        .list()?
        .iter()
        .filter_map(LogFile::instance)
        .cloned()
        .collect())
}
