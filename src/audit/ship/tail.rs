//! Reads one chain's segments in order, into batches that start at a destination's cursor.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use super::batch::{Batch, Item, OpenDecisions};
use crate::audit::read::{Field, Lines, LogFile, ReadPosition, Record};

/// Reading always begins at the chain's start, to learn which decisions are open at the cursor.
pub(super) struct ChainTail {
    /// What has been read, and not yet shipped.
    pub batch: Batch,
    /// The segment that is being read, and those after it.
    files: VecDeque<LogFile>,
    lines: Option<Lines>,
    position: ReadPosition,
    /// The last record that was read.
    pub seq: u64,
    open: OpenDecisions,
}

impl ChainTail {
    pub(super) fn new(instance: &str, cursor: u64) -> Self {
        let (files, lines, position, seq, open) = Default::default();
        Self { batch: Batch::new(instance, cursor), files, lines, position, seq, open }
    }

    /// Takes note of the chain's segments, of which some may be known already.
    pub(super) fn add_files(&mut self, mut files: Vec<LogFile>) {
        files.retain(|file| self.files.back().is_none_or(|last| file.name > last.name));
        self.files.extend(files);
    }

    /// Follows a cursor that was found somewhere other than at the start of the batch.
    pub(super) fn move_to(&mut self, cursor: u64) {
        self.batch.items.retain(|item| item.record.seq > cursor);
        self.batch.after = cursor;
    }

    /// Reads until the batch has `size` bytes. Returns whether the known segments ended first.
    pub(super) fn fill(&mut self, size: usize) -> io::Result<bool> {
        let mut filled: usize = self.batch.items.iter().map(Item::size).sum();
        while filled < size {
            let Some((record, line)) = self.next_record()? else { return Ok(true) };
            let record = Arc::new(record);
            let item = Item { line, decision: self.open.follow(&record), record };
            if item.record.seq > self.batch.after {
                filled += item.size();
                self.batch.items.push(item);
            }
        }
        Ok(false)
    }

    /// Skips a line that is not the chain's next record. `audit verify` reports such lines.
    fn next_record(&mut self) -> io::Result<Option<(Record, Vec<u8>)>> {
        while let Some(file) = self.files.front() {
            let opened = self.lines.take().map(Ok);
            let mut lines = match opened
                .unwrap_or_else(|| Lines::resume(file, &Arc::default(), self.position))
            {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                lines => Some(lines?),
            };
            while let Some(open) = &mut lines
                && let Some(line) = open.read()?.filter(|line| line.has_newline)
            {
                let next = Record::parse(line.text).filter(|record| {
                    record.seq > self.seq && record.is(Field::Instance, &self.batch.instance)
                });
                let next = next.map(|record| (record, line.text.to_vec()));
                self.position = open.position;
                if let Some((record, _)) = &next {
                    (self.seq, self.lines) = (record.seq, lines);
                    return Ok(next);
                }
            }
            // The next segment was listed before this read, so this one has stopped growing.
            if self.files.len() == 1 {
                break;
            }
            self.files.pop_front();
            self.position = ReadPosition::default();
        }
        Ok(None)
    }
}
