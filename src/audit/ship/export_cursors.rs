//! How much of each chain the collector has: one small file for each chain, beside the segments.
//!
//! The files are not synced. If one is lost, its records are only sent again.

use std::fs;
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::{Batch, Cursor};
use crate::sys::files::{create_private_folder, new_private_file};

pub(crate) struct ExportCursors(PathBuf);

impl ExportCursors {
    pub(crate) fn new(audit_dir: &Path) -> Self {
        Self(audit_dir.join("exported"))
    }

    pub(crate) fn get(&self, instance: &str) -> Cursor {
        fs::read_to_string(self.0.join(instance))
            .ok()
            .and_then(|text| parse(&text))
            .unwrap_or_default()
    }

    /// Calls `send` and moves the cursor past `batch`, if the cursor is at the start of the batch.
    /// The file is locked meanwhile, so that two processes do not send the same records.
    pub(crate) fn advance(
        &self,
        batch: &Batch,
        send: impl FnOnce() -> anyhow::Result<()>,
    ) -> anyhow::Result<bool> {
        let path = self.0.join(&batch.instance);
        let context = || format!("cannot use {}", path.display());
        let open = || {
            create_private_folder(&self.0)?;
            let mut options = new_private_file();
            let mut file = options
                .create_new(false)
                .create(true)
                .append(false)
                .read(true)
                .write(true)
                .open(&path)?;
            let mut text = Vec::new();
            file.lock()?;
            file.read_to_end(&mut text)?;
            file.rewind().map(|()| (file, parse(&String::from_utf8_lossy(&text))))
        };
        let (mut file, cursor) = open().with_context(context)?;
        if cursor.unwrap_or_default().seq != batch.after {
            return Ok(false);
        }
        send()?;
        // The text has a fixed length, so that one write replaces all of it.
        let Cursor { seq, is_complete } = batch.end();
        let text = format!("{seq:020} {}\n", u8::from(is_complete));
        file.write_all(text.as_bytes()).with_context(context)?;
        Ok(true)
    }

    pub(in crate::audit) fn remove(&self, instance: &str) {
        let _ = fs::remove_file(self.0.join(instance));
    }
}

fn parse(text: &str) -> Option<Cursor> {
    let (seq, is_complete) = text.lines().next()?.split_once(' ')?;
    Some(Cursor { seq: seq.parse().ok()?, is_complete: is_complete == "1" })
}
