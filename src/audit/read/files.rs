//! Finds the files that make up a log.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use anyhow::{Context, ensure};
use foldhash::HashSet;
use jiff::{SignedDuration, Timestamp};

use super::record::Record;
use crate::audit::compressed;
use crate::audit::segment::{COMPRESSED_SUFFIX, MAX_TIME_SKEW, SegmentName, is_being_written};

/// How many directory levels are searched below a directory that the operator names.
const MAX_DEPTH: usize = 8;

/// The directories and files to read, with a warning handler and a progress counter.
#[derive(Clone)]
pub(crate) struct LogFiles {
    roots: Arc<[PathBuf]>,
    depth: usize,
    /// If set, only this process's chain is read.
    instance: Option<String>,
    on_warning: Arc<dyn Fn(String) + Send + Sync>,
    pub progress: Arc<ScanProgress>,
}

/// The progress of scans, in bytes on disk: the total to read, and the amount read so far.
#[derive(Default)]
pub(crate) struct ScanProgress {
    pub total: AtomicU64,
    pub done: AtomicU64,
}

#[derive(Clone, Debug)]
pub(in crate::audit) struct LogFile {
    pub path: PathBuf,
    /// `None` for a file that Egret did not name. Such a file may hold any chains in any order.
    pub name: Option<SegmentName>,
    /// A later segment of the same chain exists.
    pub has_successor: bool,
    /// Duplicates of this segment, which are not read, each with its size when listed.
    pub copies: Vec<(LogFile, u64)>,
}

impl LogFiles {
    /// The log in the directory that Egret writes to. The directory need not exist yet.
    pub(crate) fn local(dir: &Path) -> Self {
        Self {
            roots: [dir.to_owned()].into(),
            depth: 0,
            instance: None,
            on_warning: Arc::new(drop),
            progress: Arc::default(),
        }
    }

    /// The log in the given files and directories, searched recursively. Each path must contain at
    /// least one log file.
    pub(crate) fn from_paths(paths: &[PathBuf]) -> anyhow::Result<Self> {
        let log_files = |roots| Self { roots, depth: MAX_DEPTH, ..Self::local(Path::new("")) };
        let mut roots = Vec::<PathBuf>::new();
        for path in paths {
            let shown = path.display();
            let found = fs::metadata(path).with_context(|| format!("cannot read {shown}"))?;
            ensure!(
                found.is_dir() || found.is_file(),
                "{shown} is not a file: save its contents to a regular file"
            );
            let is_empty = log_files([path.clone()].into()).list()?.is_empty();
            ensure!(!is_empty, "{shown} holds no .jsonl or .jsonl.zst file");
            if !roots.contains(path) {
                roots.push(path.clone());
            }
        }
        Ok(log_files(roots.into()))
    }

    pub(crate) fn with_warning_handler(
        &self,
        on_warning: impl Fn(String) + Send + Sync + 'static,
    ) -> Self {
        Self { on_warning: Arc::new(on_warning), ..self.clone() }
    }

    pub(crate) fn for_chain(&self, instance: &str) -> Self {
        Self { instance: Some(instance.to_owned()), ..self.clone() }
    }

    pub(super) fn instance(&self) -> Option<&str> {
        self.instance.as_deref()
    }

    pub(in crate::audit) fn warn(&self, warning: impl Display) {
        (self.on_warning)(warning.to_string());
    }

    /// Whether the operator named the files, in which case they may contain duplicate records.
    pub(in crate::audit) fn is_user_supplied(&self) -> bool {
        self.depth > 0
    }

    /// Lists the files by chain, each chain in order. If a segment has duplicates, the most
    /// complete copy is listed.
    pub(in crate::audit) fn list(&self) -> anyhow::Result<Vec<LogFile>> {
        let mut paths = Vec::new();
        for root in self.roots.iter() {
            if self.is_user_supplied() && root.is_file() {
                paths.push(root.clone());
            } else {
                find_log_files(root, self.depth, &mut paths)
                    .with_context(|| format!("cannot read {}", root.display()))?;
            }
        }
        let mut files: Vec<_> = paths.into_iter().map(LogFile::at).collect();
        if let Some(instance) = &self.instance {
            files.retain(|file| file.instance() == Some(instance));
        }
        files.sort_unstable_by(|a, b| {
            (a.name.is_none(), &a.name, &a.path).cmp(&(b.name.is_none(), &b.name, &b.path))
        });
        let mut unnamed = HashSet::default();
        files.retain(|LogFile { name, path, .. }| {
            name.is_some() || unnamed.insert(path.canonicalize().unwrap_or_else(|_| path.clone()))
        });
        files.dedup_by(|copy, kept| {
            if copy.name.is_none() || copy.name != kept.name {
                return false;
            }
            let (mut size, kept_size) = (copy.size(), kept.size());
            // A segment is compressed only once it is complete.
            if (copy.is_compressed(), size) > (kept.is_compressed(), kept_size) {
                std::mem::swap(&mut copy.path, &mut kept.path);
                size = kept_size;
            }
            kept.copies.push((copy.clone(), size));
            true
        });
        for next in 1..files.len() {
            let instance = files[next].instance();
            files[next - 1].has_successor =
                instance.is_some() && instance == files[next - 1].instance();
        }
        Ok(files)
    }
}

fn find_log_files(dir: &Path, depth: usize, found: &mut Vec<PathBuf>) -> io::Result<()> {
    let entries = match fs::read_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    for entry in entries {
        let entry = entry?;
        let (path, kind) = (entry.path(), entry.file_type()?);
        let name = path.to_string_lossy();
        if kind.is_dir() && depth > 0 {
            find_log_files(&path, depth - 1, found)?;
        } else if name.strip_suffix(COMPRESSED_SUFFIX).unwrap_or(&name).ends_with(".jsonl")
            && (kind.is_file() || path.is_file())
        {
            found.push(path);
        }
    }
    Ok(())
}

impl LogFile {
    fn at(path: PathBuf) -> Self {
        let name = path.file_name().and_then(|name| SegmentName::parse(name.to_str()?));
        Self { path, name, has_successor: false, copies: Vec::new() }
    }

    pub(in crate::audit) fn instance(&self) -> Option<&String> {
        self.name.as_ref().map(|name| &name.instance)
    }

    /// A lower bound on the timestamps of the file's records.
    pub(in crate::audit) fn start(&self) -> Timestamp {
        self.name.as_ref().map_or(Timestamp::MIN, |name| name.start)
    }

    /// A key that stays the same when a segment is compressed.
    pub(in crate::audit) fn identity(&self) -> PathBuf {
        self.name.as_ref().map_or_else(|| self.path.clone(), |name| name.file_name().into())
    }

    pub(in crate::audit) fn is_compressed(&self) -> bool {
        self.path.as_os_str().as_encoded_bytes().ends_with(COMPRESSED_SUFFIX.as_bytes())
    }

    pub(in crate::audit) fn compressed_path(&self) -> PathBuf {
        let mut path = self.path.clone().into_os_string();
        path.push(COMPRESSED_SUFFIX);
        path.into()
    }

    pub(in crate::audit) fn size(&self) -> u64 {
        fs::metadata(&self.path).map_or(0, |file| file.len())
    }

    /// Whether a writer has this segment open. A writer locks a segment only after creating it, so
    /// a new empty segment is assumed to be open.
    pub(in crate::audit) fn is_open(&self) -> bool {
        const LOCK_GRACE_PERIOD: SignedDuration = SignedDuration::from_mins(1);
        self.size() == 0 && Timestamp::now().duration_since(self.start()) < LOCK_GRACE_PERIOD
            || is_being_written(&self.path)
    }

    /// Whether all the file's records are known, without a full scan, to be earlier than `time`.
    pub(in crate::audit) fn ends_before(&self, time: Timestamp) -> bool {
        self.name.is_some()
            && self.start() < time
            && self.end().is_some_and(|end| time.duration_since(end) > MAX_TIME_SKEW)
    }

    /// The timestamp of the last record, if it can be read cheaply and is not earlier than the time
    /// in the file name.
    pub(in crate::audit) fn end(&self) -> Option<Timestamp> {
        let end = if self.is_compressed() {
            compressed::read_end_time(File::open(&self.path).ok()?)
        } else {
            self.last_record().map(|record| record.ts)
        };
        end.filter(|&end| self.start().duration_since(end) <= MAX_TIME_SKEW)
    }

    /// The last record, if it can be read cheaply.
    pub(super) fn last_record(&self) -> Option<Record> {
        const TAIL: u64 = 4096;
        let mut file = File::open(&self.path).ok().filter(|_| !self.is_compressed())?;
        let mut tail = Vec::with_capacity(TAIL as usize);
        file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(TAIL))).ok()?;
        file.take(TAIL).read_to_end(&mut tail).ok()?;
        tail.rsplit(|&byte| byte == b'\n').find_map(Record::parse)
    }
}
