//! Reads the deployment files, which set the floor: restrictions that no policy can relax.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::model::definitions::{Definitions, ListPurpose};
use super::schema::keys;
use super::schema::validate::{ForeignKeys, validate};
use super::syntax::diagnostic::Diagnostic;
use super::syntax::document::{Document, Node};
use crate::policy::{Floor, SandboxLevel};
use crate::sys::files::WatchedFiles;

/// The text that `egret run` writes to stop a jailed process from creating a deployment file. A
/// file with this text counts as absent.
pub(crate) const FLOOR_PLACEHOLDER: &str =
    "{ \"note\": \"Egret keeps this name while a jailed command runs. Overwrite it freely.\" }\n";

/// The strictest settings among the deployment files read so far.
#[derive(Default)]
pub(super) struct Deployment {
    pub floor: Floor,
    pub files: Vec<PathBuf>,
    pub diagnostics: Vec<Diagnostic>,
    pub fingerprint: String,
}

impl Deployment {
    /// Reads the file at `path`. A missing file is an error only if it is listed in `required`.
    pub(super) fn read(&mut self, path: &Path, required: &[PathBuf], watched: &mut WatchedFiles) {
        let is_required = required.iter().any(|file| file == path);
        match watched.read(path) {
            Ok(text) if text == FLOOR_PLACEHOLDER && is_required => {
                self.diagnostics.push(Diagnostic::in_file(path, "the deployment file is gone"));
            }
            Ok(text) if text == FLOOR_PLACEHOLDER => {}
            Ok(text) => {
                self.files.push(path.to_owned());
                self.add(path, &text);
            }
            Err(error)
                if error.kind() == ErrorKind::NotFound && !path.is_symlink() && !is_required => {}
            Err(error) => {
                let message = format!("cannot read the deployment file: {error}");
                self.diagnostics.push(Diagnostic::in_file(path, message));
            }
        }
    }

    pub(super) fn add(&mut self, path: &Path, text: &str) {
        let document = match Document::parse(path, text) {
            Ok(document) => document,
            Err(diagnostic) => return self.diagnostics.push(diagnostic),
        };
        let root = document.root();
        validate(root, &keys::FLOOR, ForeignKeys::Ignore);
        let floor = &mut self.floor;
        if let Some(node) = root.get("forceSandbox") {
            let level =
                node.keyword().or(node.boolean().filter(|&on| on).map(|_| SandboxLevel::Strict));
            floor.sandbox = floor.sandbox.max(level.unwrap_or_default());
        }
        floor.require_allowed_domains |=
            root.get("requireAllowedDomains").and_then(Node::boolean).unwrap_or(false);
        if let Some(node) = root.get("deniedDomains") {
            // Only built-in presets apply here: a policy's own presets must not redefine the floor.
            floor.denied.push(Definitions::default().read_list(node, ListPurpose::Deny));
            node.fingerprint(&mut self.fingerprint);
        }
        self.fingerprint += &format!("{},{};", floor.sandbox, floor.require_allowed_domains);
        self.diagnostics.extend(document.diagnostics());
    }
}
