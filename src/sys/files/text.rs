//! Reads text files as editors and shells save them, and rewrites them.

use std::io::Write;
use std::path::Path;
use std::{fs, io};

pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    decode_text(&fs::read(path)?)
}

/// Replaces a file atomically, so that a running proxy never reads a partial file. A symlink to the
/// file stays one.
pub(crate) fn replace_text(path: &Path, text: &str) -> io::Result<()> {
    let path = path.canonicalize()?;
    let mut temporary = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    temporary.write_all(text.as_bytes())?;
    temporary.as_file().set_permissions(path.metadata()?.permissions())?;
    temporary.as_file().sync_all()?;
    temporary.persist(&path)?;
    Ok(())
}

/// Decodes UTF-8, or UTF-16 with a byte order mark. Every line of the result ends in LF or CRLF.
pub(super) fn decode_text(bytes: &[u8]) -> io::Result<String> {
    let (text, _, had_errors) = encoding_rs::UTF_8.decode(bytes);
    let text = replace_lone_carriage_returns(text.into_owned());
    match text.find(char::REPLACEMENT_CHARACTER).filter(|_| had_errors) {
        Some(_) if text.contains('\0') => {
            Err(io::Error::other("the file is not text: unpack it, or save it as UTF-8 text"))
        }
        Some(offset) => {
            let line = text[..offset].matches('\n').count() + 1;
            Err(io::Error::other(format!("line {line} is not UTF-8: save the file as UTF-8")))
        }
        None => Ok(text),
    }
}

/// `str::lines` does not end a line at a lone CR, so a comment would hide the rest of the file.
fn replace_lone_carriage_returns(text: String) -> String {
    if !text.contains('\r') {
        return text;
    }
    text.split("\r\n").map(|part| part.replace('\r', "\n")).collect::<Vec<_>>().join("\r\n")
}
