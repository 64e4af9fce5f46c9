//! The files that are made for a jail. They live in memory, and nowhere on the host.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};

use rustix::fs::{MemfdFlags, memfd_create};

use super::channel::Making;
use super::view::{TRUST, UNREADABLE_FILE, View, stand_in};
use crate::launch::Plan;
use crate::launch::trail::Trail;

/// Where each goes and how, and in the same order what is in each.
pub(super) type Files = (Vec<(OsString, Making)>, Vec<File>);

pub(super) fn files(plan: &Plan, view: &View) -> anyhow::Result<Files> {
    let mut files = vec![(UNREADABLE_FILE.into(), Making::Unreadable, Vec::new())];
    for (path, text) in name_files() {
        // A link can lead out of what the jail shares, and there is then nothing to seal.
        files.push(match view.is_shared(&path) {
            true => (stand_in(&path), Making::StandIn, text.into()),
            false => (path, Making::ReadOnly, text.into()),
        });
    }
    if let Some(trust) = &plan.trust {
        for (name, content) in trust.files(TRUST.as_ref()) {
            files.push((Path::new(TRUST).join(name), Making::ReadOnly, content));
        }
        for (name, content) in trust.files_for_home()? {
            // A database of the user's own, which the policy shares, is never written to.
            let place = view.home.join(name);
            files.extend(view.is_private(&place).then_some((place, Making::Writable, content)));
        }
    }
    let hold = |(place, making, content): (PathBuf, _, Vec<u8>)| {
        let mut file = File::from(memfd_create("file", MemfdFlags::CLOEXEC)?);
        file.write_all(&content)?;
        file.rewind()?;
        Ok(((place.into(), making), file))
    };
    files.into_iter().map(hold).collect()
}

/// The real path of each, and its text in a jail, where every name leads to its own name server.
pub(super) fn name_files() -> impl Iterator<Item = (PathBuf, String)> {
    let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let hosts = format!("127.0.0.1 localhost {machine}\n::1 localhost\n");
    let files = [("/etc/hosts", hosts), ("/etc/resolv.conf", "nameserver 127.0.0.1\n".to_owned())];
    let present = files.into_iter().filter(|(path, _)| Path::new(path).exists());
    present.map(|(path, text)| (Trail::of(Path::new(path)).end, text))
}
