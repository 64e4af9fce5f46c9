//! Reads the lines of one file, which may be compressed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::files::{LogFile, ScanProgress};

/// Far longer than any line that the writer produces. The rest of a longer line is discarded.
const MAX_LINE: usize = 1 << 20;
const BUFFER: usize = 64 << 10;

pub(in crate::audit) struct Lines {
    input: BufReader<Box<dyn Read + Send>>,
    /// Holds a line that spans more than one fill of the read buffer.
    line_buffer: Vec<u8>,
    /// The bytes of the read buffer that the last line used, which the next read consumes.
    to_consume: usize,
    pub position: ReadPosition,
}

/// How much of a file has been read, as a count of complete lines and their bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::audit) struct ReadPosition {
    pub lines: u64,
    pub bytes: u64,
}

pub(in crate::audit) struct Line<'a> {
    pub text: &'a [u8],
    pub number: u64,
    /// A line with no newline is the last in its file: it is still being written, or its writer was
    /// killed.
    pub has_newline: bool,
}

struct ProgressReader(File, Arc<ScanProgress>);

impl Read for ProgressReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.done.fetch_add(count as u64, Relaxed);
        Ok(count)
    }
}

impl Lines {
    pub(in crate::audit) fn open(file: &LogFile, progress: &Arc<ScanProgress>) -> io::Result<Self> {
        Self::resume(file, progress, ReadPosition::default())
    }

    pub(in crate::audit) fn resume(
        file: &LogFile,
        progress: &Arc<ScanProgress>,
        at: ReadPosition,
    ) -> io::Result<Self> {
        let (mut opened, is_compressed) = match File::open(&file.path) {
            // Retention may have compressed the file since it was listed.
            Err(error) if error.kind() == ErrorKind::NotFound => {
                (File::open(file.compressed_path())?, true)
            }
            opened => (opened?, file.is_compressed()),
        };
        let input: Box<dyn Read + Send> = if is_compressed {
            let mut input = zstd::Decoder::new(ProgressReader(opened, Arc::clone(progress)))?;
            io::copy(&mut input.by_ref().take(at.bytes), &mut io::sink())?;
            Box::new(input)
        } else {
            opened.seek(SeekFrom::Start(at.bytes))?;
            Box::new(ProgressReader(opened, Arc::clone(progress)))
        };
        let input = BufReader::with_capacity(BUFFER, input);
        Ok(Self { input, line_buffer: Vec::new(), to_consume: 0, position: at })
    }

    pub(in crate::audit) fn read(&mut self) -> io::Result<Option<Line<'_>>> {
        self.input.consume(std::mem::take(&mut self.to_consume));
        self.line_buffer.clear();
        let (number, mut length) = (self.position.lines + 1, 0);
        loop {
            let buffer = self.input.fill_buf()?;
            if buffer.is_empty() {
                let line = Line { text: &self.line_buffer, number, has_newline: false };
                return Ok((length > 0).then_some(line));
            }
            let end = memchr::memchr(b'\n', buffer);
            let piece = &buffer[..end.unwrap_or(buffer.len())];
            if (length > 0 || end.is_none()) && length < MAX_LINE {
                self.line_buffer.extend_from_slice(piece);
            }
            let taken = piece.len();
            length += taken;
            if end.is_some() {
                self.to_consume = taken + 1;
                let bytes = self.position.bytes + length as u64 + 1;
                self.position = ReadPosition { lines: number, bytes };
                let text =
                    if length > taken { &self.line_buffer } else { &self.input.buffer()[..taken] };
                return Ok(Some(Line { text, number, has_newline: true }));
            }
            self.input.consume(taken);
        }
    }
}
