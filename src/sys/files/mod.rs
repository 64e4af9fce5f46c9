//! Reads the operator's files, and creates Egret's own.

mod private;
mod secret_source;
mod text;
mod watched;

pub(crate) use private::{create_private_folder, new_private_file};
pub(crate) use secret_source::{SecretSource, parse_secret_line};
pub(crate) use text::{read_text, replace_text};
pub(crate) use watched::{FileStamp, WatchedFiles};
