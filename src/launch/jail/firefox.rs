//! Makes Firefox trust the proxy's CA in any profile, through its enterprise policies. Only a jail does this,
//! because the CA would stay in the user's own profile.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::mount_layout::TRUST_FOLDER;
use crate::launch::trust::CA_FILE;
use crate::sys::program::locate;
use crate::sys::resolved_path::{ResolvedPath, is_below};

/// If this file exists, Firefox reads no other.
const SYSTEM_POLICIES: &str = "/etc/firefox/policies/policies.json";

/// Where Firefox is, if the command on `PATH` is only a script.
const USUAL_FOLDERS: [&str; 3] = ["/usr/lib/firefox", "/usr/lib/firefox-esr", "/usr/lib64/firefox"];

/// The real path of each policy file that a Firefox on this machine reads, with its content in a jail. A file
/// may not exist on the host. The policies of one that exists are kept.
pub(super) fn policy_files(writable: &[PathBuf]) -> BTreeMap<PathBuf, Vec<u8>> {
    let on_path = ["firefox", "firefox-esr"]
        .into_iter()
        .filter_map(|name| locate(name.as_ref(), Path::new("/")));
    let folders =
        on_path.filter_map(|program| Some(program.canonicalize().ok()?.parent()?.to_owned()));
    let folders = folders
        .chain(USUAL_FOLDERS.map(PathBuf::from))
        .filter(|folder| folder.join("omni.ja").exists());
    let paths: BTreeSet<_> = match Path::new(SYSTEM_POLICIES).exists() {
        true => [SYSTEM_POLICIES.into()].into(),
        false => folders.map(|folder| folder.join("distribution/policies.json")).collect(),
    };
    // Through a folder that the agent can write, the path could lead to any file.
    let is_fixed =
        |resolved: &ResolvedPath| !resolved.traversed.iter().any(|entry| is_below(entry, writable));
    let resolved = paths.iter().map(|path| ResolvedPath::resolve(path)).filter(is_fixed);
    resolved
        .map(|ResolvedPath { real_path, .. }| (real_path.clone(), with_ca(&real_path)))
        .collect()
}

fn with_ca(path: &Path) -> Vec<u8> {
    let own: Value =
        serde_json::from_slice(&std::fs::read(path).unwrap_or_default()).unwrap_or_default();
    let mut policies = own["policies"].as_object().cloned().unwrap_or_default();
    let mut certificates = own["policies"]["Certificates"].as_object().cloned().unwrap_or_default();
    let installed =
        own["policies"]["Certificates"]["Install"].as_array().into_iter().flatten().cloned();
    certificates.insert(
        "Install".into(),
        installed.chain([json!(Path::new(TRUST_FOLDER).join(CA_FILE))]).collect(),
    );
    policies.insert("Certificates".into(), certificates.into());
    json!({ "policies": policies }).to_string().into()
}
