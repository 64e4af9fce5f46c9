//! Host paths, other than Egret's own files, that are dangerous if a jail can see them.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::launch::Plan;

/// Relative to the home folder. They are exposed when the working folder or a toolchain's folder
/// contains them.
const CREDENTIAL_FILES: &str = "
    .aws .azure .bash_history .cache/huggingface/stored_tokens .cache/huggingface/token
    .cargo/credentials .cargo/credentials.toml .claude.json .claude/.credentials.json .codex/auth.json
    .condarc .config/chromium .config/containers/auth.json .config/gcloud .config/gh .config/git/credentials
    .config/glab-cli .config/google-chrome .config/op .config/pip .config/rclone .docker .gem/credentials
    .git-credentials .gnupg .gradle/gradle.properties .kube .local/share/keyrings .local/share/uv/credentials
    .m2/settings.xml .mozilla .netrc .npmrc .password-store .pgpass .pki .pypirc .ssh .terraform.d
    .vault-token .yarnrc.yml .zsh_history";

pub(super) fn credential_files() -> impl Iterator<Item = PathBuf> {
    let in_home = std::env::home_dir()
        .into_iter()
        .flat_map(|home| CREDENTIAL_FILES.split_whitespace().map(move |name| home.join(name)));
    let cargo = std::env::var_os("CARGO_HOME").into_iter().flat_map(|home| {
        ["credentials", "credentials.toml"].map(|name| Path::new(&home).join(name))
    });
    in_home.chain(cargo)
}

/// When running as root, the paths in `/etc` that other users cannot read. Root has no capabilities
/// in a jail, but still owns the password file and the host's keys.
pub(super) fn private_etc_files() -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut folders = if rustix::process::getuid().is_root() {
        vec![(PathBuf::from("/etc"), 3)]
    } else {
        Vec::new()
    };
    while let Some((folder, depth)) = folders.pop() {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()))
        {
            match entry.metadata() {
                Ok(file) if file.mode() & 0o004 == 0 && file.len() > 0 => found.push(entry.path()),
                Ok(file) if file.is_dir() && depth > 1 => folders.push((entry.path(), depth - 1)),
                _ => {}
            }
        }
    }
    found
}

/// A read-only mount prevents neither `connect` on a socket nor a write to a named pipe. If the
/// kernel's Landlock blocks all pathname sockets, masking these adds protection only for the pipes.
pub(super) fn sockets_and_pipes(plan: &Plan) -> impl Iterator<Item = PathBuf> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let bound: BTreeSet<_> = String::from_utf8_lossy(&table)
        .lines()
        .filter_map(|line| Some(PathBuf::from(&line[line.find(" /")? + 1..])))
        .collect();
    let folders =
        plan.folders.writable.iter().chain(&plan.folders.workspace).chain([&plan.folders.workdir]);
    let nearby = folders.flat_map(fs::read_dir).flatten().flatten();
    let is_socket_or_fifo = |kind: fs::FileType| kind.is_socket() || kind.is_fifo();
    let nearby = nearby
        .filter(move |entry| entry.file_type().is_ok_and(is_socket_or_fifo))
        .map(|entry| entry.path());
    bound
        .into_iter()
        .filter(move |path| path.metadata().is_ok_and(|file| is_socket_or_fifo(file.file_type())))
        .chain(nearby)
}

/// When running as root, the kernel's settings and the devices. Root owns them, and needs no
/// capability to change them.
pub(super) fn writable_by_root() -> Vec<PathBuf> {
    if !rustix::process::getuid().is_root() {
        return Vec::new();
    }
    let in_proc = fs::read_dir("/proc").into_iter().flatten().flatten().filter(|entry| {
        let is_process =
            entry.file_name().to_string_lossy().starts_with(|c: char| c.is_ascii_digit());
        !is_process && entry.file_type().is_ok_and(|kind| !kind.is_symlink())
    });
    let devices = ["console", "full", "null", "random", "tty", "urandom", "zero"]
        .map(|name| Path::new("/dev").join(name));
    in_proc.map(|entry| entry.path()).chain(devices).collect()
}
