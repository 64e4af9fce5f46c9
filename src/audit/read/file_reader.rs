//! Merges the chains in files into one stream of records, in time order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use super::dedup::SeenRecords;
use super::files::{LogFile, LogFiles};
use super::lines::{Line, Lines, ReadPosition};
use super::record::Record;
use crate::audit::segment::is_being_written;
use crate::store::SharedChain;

/// Yields each record, and reports each damaged line or unreadable file to the warning handler of
/// its [`LogFiles`].
///
/// A file is opened only when the merge reaches its first record, so few files are open at once.
pub(super) struct FileReader {
    log_files: LogFiles,
    since: Option<Timestamp>,
    cursors: Vec<FileCursor>,
    by_identity: HashMap<PathBuf, usize>,
    instances: HashSet<String>,
    /// For each cursor with more to read: a lower bound on its next record's timestamp and sequence
    /// number, and the cursor's index.
    queue: BinaryHeap<Reverse<(Timestamp, u64, usize)>>,
    /// Set only when files may overlap. Segments never overlap.
    seen: Option<SeenRecords>,
}

struct FileCursor {
    file: LogFile,
    open: Option<Box<OpenFile>>,
    position: ReadPosition,
    /// The file's size when it was last queued or skipped.
    size: Option<u64>,
    is_queued: bool,
    /// The file will not grow any more.
    is_complete: bool,
    /// The line number of a last line that had no newline and was already yielded.
    handled_partial_line: u64,
    /// The records up to this one are read from the shared log instead.
    shared_through: u64,
}

struct OpenFile {
    lines: Lines,
    next: Option<Record>,
}

impl FileReader {
    /// Skips files that end before `since`. Other files may still yield records earlier than
    /// `since`.
    pub(super) fn new(log_files: &LogFiles, since: Option<Timestamp>) -> Self {
        let (cursors, by_identity, instances, queue, seen) = Default::default();
        Self { log_files: log_files.clone(), since, cursors, by_identity, instances, queue, seen }
    }

    pub(super) fn has_chain(&self, instance: &str) -> bool {
        self.instances.contains(instance)
    }

    /// Queues those of `files` that have appeared or grown, without the records that `shared` has.
    pub(super) fn queue(&mut self, files: Vec<LogFile>, shared: &HashMap<String, SharedChain>) {
        if self.cursors.is_empty()
            && self.log_files.is_user_supplied()
            && files.iter().any(|file| file.name.is_none())
        {
            self.seen = Some(SeenRecords::default());
        }
        let mut files = files.into_iter().peekable();
        while let Some(file) = files.next() {
            let index = *self.by_identity.entry(file.identity()).or_insert(self.cursors.len());
            if index == self.cursors.len() {
                self.instances.extend(file.instance().cloned());
                let shared = file.instance().and_then(|instance| shared.get(instance));
                let is_shared = shared.is_some_and(|chain| is_shared(&file, files.peek(), chain));
                self.cursors.push(FileCursor {
                    shared_through: shared.map_or(0, |chain| chain.head.seq),
                    is_complete: is_shared,
                    ..FileCursor::new(file.clone(), self.since.filter(|_| !is_shared))
                });
            }
            let cursor = &mut self.cursors[index];
            if cursor.is_queued || cursor.is_complete {
                continue;
            }
            // Check that the writer has closed the file before reading the size, so that the size
            // of a complete file is final.
            cursor.is_complete =
                file.is_compressed() || file.has_successor && !is_being_written(&file.path);
            let size = file.size();
            if cursor.size.replace(size) != Some(size) {
                self.log_files.progress.total.fetch_add(size, Relaxed);
                let seq = file.name.as_ref().map_or(0, |name| name.first_seq);
                self.queue.push(Reverse((file.start(), seq, index)));
                (cursor.file, cursor.is_queued) = (file, true);
            }
        }
    }

    /// Whether records come in time order, so that a scan may stop at the end of its period.
    pub(super) fn is_in_order(&self) -> bool {
        self.cursors.iter().all(|cursor| cursor.file.name.is_some())
    }

    pub(super) fn set_warning_handler(&mut self, log_files: &LogFiles) {
        self.log_files = log_files.clone();
    }
}

/// Whether the shared log has every record of `file`. `next` is the file that is listed after it.
fn is_shared(file: &LogFile, next: Option<&LogFile>, chain: &SharedChain) -> bool {
    match next.and_then(|next| next.name.as_ref()).filter(|_| file.has_successor) {
        Some(next) => next.first_seq <= chain.head.seq + 1,
        None => chain.is_complete && !is_being_written(&file.path),
    }
}

impl Iterator for FileReader {
    type Item = Record;

    fn next(&mut self) -> Option<Record> {
        loop {
            let mut first = self.queue.peek_mut()?;
            let Reverse((_, _, index)) = *first;
            let cursor = &mut self.cursors[index];
            let record = cursor.open.as_mut().and_then(|open| open.next.take());
            match cursor.advance(&self.log_files) {
                Ok(Some((ts, seq))) => *first = Reverse((ts, seq, index)),
                ended => {
                    PeekMut::pop(first);
                    cursor.close(record.as_ref());
                    // A file that disappeared after it was listed was pruned.
                    if let Some(error) = ended.err().filter(|e| e.kind() != ErrorKind::NotFound) {
                        let (path, line) = (cursor.file.path.display(), cursor.position.lines + 1);
                        self.log_files.warn(format_args!("{path}:{line}: cannot read: {error}"));
                    }
                }
            }
            if record.as_ref().is_some_and(|r| self.seen.as_mut().is_none_or(|s| s.is_new(r))) {
                return record;
            }
        }
    }
}

impl FileCursor {
    fn new(file: LogFile, since: Option<Timestamp>) -> Self {
        // Read the size first, so that data appended after the end time is checked counts as
        // growth.
        let size = since.map(|_| file.size());
        let size = size.filter(|_| since.is_some_and(|since| file.ends_before(since)));
        let position = ReadPosition::default();
        Self {
            file,
            open: None,
            position,
            size,
            is_queued: false,
            is_complete: false,
            handled_partial_line: 0,
            shared_through: 0,
        }
    }

    /// Reads the next record, and returns its timestamp and sequence number.
    fn advance(&mut self, log_files: &LogFiles) -> io::Result<Option<(Timestamp, u64)>> {
        let open = match &mut self.open {
            Some(open) => open,
            closed => {
                let lines = Lines::resume(&self.file, &log_files.progress, self.position)?;
                closed.insert(Box::new(OpenFile { lines, next: None }))
            }
        };
        while let Some(Line { text, number, has_newline }) = open.lines.read()? {
            let path = &self.file.path;
            // A line that is being written is read again once the file has grown.
            if !has_newline && is_being_written(path) {
                break;
            }
            if number == self.handled_partial_line {
                continue;
            }
            open.next = Record::parse(text);
            match &open.next {
                Some(record) if (1..=self.shared_through).contains(&record.seq) => open.next = None,
                Some(record) => {
                    self.handled_partial_line = if has_newline { 0 } else { number };
                    return Ok(Some((record.ts, record.seq)));
                }
                None if text.trim_ascii().is_empty() => {}
                None => {
                    let problem = if has_newline { "is not a record" } else { "was cut short" };
                    log_files.warn(format_args!("{}:{number}: the line {problem}", path.display()));
                }
            }
            if !has_newline {
                break;
            }
        }
        Ok(None)
    }

    fn close(&mut self, last: Option<&Record>) {
        self.position = self.open.take().map_or(self.position, |open| open.lines.position);
        self.is_queued = false;
        self.is_complete |= self.file.name.is_some() && last.is_some_and(Record::is_final);
    }
}
