//! Finds the hosts that appear in the log before a given time.
//!
//! This requires reading all of the earlier log, so the hosts of each large old segment are cached
//! in an index file: the segment's size, then one host per line. Index files can be deleted at any
//! time.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashSet;
use jiff::Timestamp;
use memchr::memmem::Finder;

use crate::audit::index::Term;
use crate::audit::read::{Field, Lines, LogFile, LogFiles, LogSource, Record};
use crate::sys::files::create_private_folder;

/// Scanning a smaller segment is as fast as reading its index file.
const INDEX_THRESHOLD: u64 = 64 << 10;

/// Removes from `hosts` every host that appears in a decision before `since`.
pub(super) fn remove_known_hosts<T>(
    hosts: &mut BTreeMap<&str, T>,
    log_files: &LogFiles,
    since: Timestamp,
    index: Option<&Path>,
) -> anyhow::Result<()> {
    let mut files = log_files.list()?;
    files.retain(|file| file.start() < since);
    log_files.progress.total.fetch_add(files.iter().map(LogFile::size).sum(), Relaxed);
    for file in &files {
        if hosts.is_empty() {
            break;
        }
        let remove = |host: &str| drop(hosts.remove(host));
        let read = if file.ends_before(since) {
            each_host_indexed(file, log_files, index, remove)
        } else {
            each_host_before(file, log_files, since, remove)
        };
        if let Some(error) = read.err().filter(|error| error.kind() != io::ErrorKind::NotFound) {
            log_files.warn(format_args!("{}: cannot read: {error}", file.path.display()));
        }
    }
    Ok(())
}

/// Does the same with the shared log, which has an index of its own.
pub(super) fn remove_shared_hosts<T>(
    hosts: &mut BTreeMap<&str, T>,
    source: &LogSource,
    since: Timestamp,
) -> anyhow::Result<()> {
    let terms: Vec<_> = hosts.keys().map(|host| Term::Host(host).hash()).collect();
    let known = HashSet::from_iter(source.read_shared(|store| store.terms_before(&terms, since))?);
    hosts.retain(|host, _| !known.contains(&Term::Host(host).hash()));
    Ok(())
}

pub(in crate::audit) fn remove_host_index(file: &LogFile, index: &Path) {
    let _ = fs::remove_file(index.join(file.identity()).with_extension("txt"));
}

fn each_host_before(
    file: &LogFile,
    log_files: &LogFiles,
    since: Timestamp,
    mut visit: impl FnMut(&str),
) -> io::Result<()> {
    let mut lines = Lines::open(file, &log_files.progress)?;
    while let Some(line) = lines.read()? {
        let record = Record::parse(line.text).filter(|record| record.ts < since);
        record.as_ref().and_then(|record| record.get(Field::Host)).into_iter().for_each(&mut visit);
    }
    Ok(())
}

fn each_host_indexed(
    file: &LogFile,
    log_files: &LogFiles,
    index: Option<&Path>,
    mut visit: impl FnMut(&str),
) -> io::Result<()> {
    let size = file.size();
    let index = index.filter(|_| size > INDEX_THRESHOLD || file.is_compressed());
    let list = index.map(|index| index.join(file.identity()).with_extension("txt"));
    let heading = format!("{size}\n");
    let cached = list.as_ref().and_then(|list| fs::read_to_string(list).ok());
    if let Some(hosts) = cached.as_ref().and_then(|cached| cached.strip_prefix(&heading)) {
        hosts.lines().for_each(visit);
        log_files.progress.done.fetch_add(size, Relaxed);
        return Ok(());
    }
    let mut text = heading;
    for host in hosts_in(file, log_files)? {
        let host = String::from_utf8_lossy(&host);
        visit(&host);
        text.extend([&*host, "\n"]);
    }
    // If the index cannot be saved, the next summary is only slower.
    let _ = index.zip(list).map(|(index, list)| save(index, &list, &text));
    Ok(())
}

/// In a segment that Egret wrote, `"host":"` can only start a host field, because quotes inside
/// values are escaped.
fn hosts_in(file: &LogFile, log_files: &LogFiles) -> io::Result<HashSet<Box<[u8]>>> {
    let key = Finder::new(br#""host":""#);
    let (mut lines, mut hosts) = (Lines::open(file, &log_files.progress)?, HashSet::default());
    while let Some(line) = lines.read()? {
        let value = key.find(line.text).map(|at| &line.text[at + key.needle().len()..]);
        if let Some(host) = value.and_then(|value| value.split(|&byte| byte == b'"').next())
            && !hosts.contains(host)
        {
            hosts.insert(host.into());
        }
    }
    Ok(hosts)
}

fn save(index: &Path, list: &Path, text: &str) -> io::Result<()> {
    create_private_folder(index)?;
    let mut temp_file = tempfile::NamedTempFile::new_in(index)?;
    temp_file.write_all(text.as_bytes())?;
    Ok(temp_file.persist(list).map(drop)?)
}
