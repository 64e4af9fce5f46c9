//! The files that are generated for a jail. They exist only in memory, never on the host's disk.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};

use rustix::fs::{MemfdFlags, memfd_create};

use super::channel::FileMode;
use super::mount_layout::{MountLayout, TRUST_FOLDER, UNREADABLE_FILE, replacement_path};
use super::nss;
use crate::launch::Plan;
use crate::launch::trust::BUNDLE_FILE;
use crate::sys::resolved_path::ResolvedPath;

/// Each file's path and mode, and the files' contents in the same order.
pub(super) type GeneratedFiles = (Vec<(OsString, FileMode)>, Vec<File>);

/// `replacements` are the real paths of files of the host, each with the content that it has in the jail.
pub(super) fn create(
    plan: &Plan,
    layout: &MountLayout,
    replacements: BTreeMap<PathBuf, Vec<u8>>,
) -> anyhow::Result<GeneratedFiles> {
    let mut files = vec![(UNREADABLE_FILE.into(), FileMode::Unreadable, Vec::new())];
    for (path, content) in replacements {
        // A symlink can point outside the shared folders. There is then no host file to mount over,
        // so the file is created in place.
        files.push(match layout.is_shared(&path) {
            true => (replacement_path(&path), FileMode::Replacement, content),
            false => (path, FileMode::ReadOnly, content),
        });
    }
    if let Some(trust) = &plan.trust {
        for (name, content) in trust.files(TRUST_FOLDER.as_ref()) {
            if name == BUNDLE_FILE {
                let replace = |path: PathBuf| {
                    (replacement_path(&path), FileMode::Replacement, content.clone())
                };
                files.extend(system_bundles(plan).into_iter().map(replace));
            }
            files.push((Path::new(TRUST_FOLDER).join(name), FileMode::ReadOnly, content));
        }
        if let Some(certificate) = &trust.ca_certificate {
            // If the policy shares the user's own NSS database, that database is never written.
            let (mount_point, content) =
                (layout.home.join(nss::PATH_IN_HOME), nss::database(certificate)?);
            files.extend(layout.is_private(&mount_point).then_some((
                mount_point,
                FileMode::Writable,
                content,
            )));
        }
    }
    let into_memfd = |(mount_point, mode, content): (PathBuf, _, Vec<u8>)| {
        let mut file = File::from(memfd_create("file", MemfdFlags::CLOEXEC)?);
        file.write_all(&content)?;
        file.rewind()?;
        Ok(((mount_point.into(), mode), file))
    };
    files.into_iter().map(into_memfd).collect()
}

/// The real paths of `/etc/hosts` and `/etc/resolv.conf`, each with its content in a jail. They
/// send every lookup to the jail's DNS server.
pub(super) fn resolver_files() -> impl Iterator<Item = (PathBuf, Vec<u8>)> {
    let hostname = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let hosts = format!("127.0.0.1 localhost {hostname}\n::1 localhost\n");
    let files = [("/etc/hosts", hosts), ("/etc/resolv.conf", "nameserver 127.0.0.1\n".to_owned())];
    let present = files.into_iter().filter(|(path, _)| Path::new(path).exists());
    present.map(|(path, text)| (ResolvedPath::resolve(Path::new(path)).real_path, text.into()))
}

/// The real paths of the system's root certificates, if the jail needs its own. A program that is
/// started with an empty environment reads these.
pub(super) fn system_bundles(plan: &Plan) -> BTreeSet<PathBuf> {
    let usual = [
        "/etc/ssl/certs/ca-certificates.crt",
        "/etc/pki/tls/certs/ca-bundle.crt",
        "/etc/ssl/ca-bundle.pem",
        "/etc/ssl/cert.pem",
    ];
    usual.iter().filter(|_| plan.trust.is_some()).flat_map(std::fs::canonicalize).collect()
}
