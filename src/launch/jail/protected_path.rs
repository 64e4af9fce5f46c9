//! Protects a path in a jail by mounting over it. The jail cannot unmount, rename or remove the
//! path.

use std::ffi::{CString, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::fs::{
    AtFlags, CWD, FileType, StatVfsMountFlags, StatxAttributes, StatxFlags, lstat, statvfs, statx,
};
use rustix::io::Errno;
use rustix::mount::{
    MountFlags, MoveMountFlags, OpenTreeFlags, mount, mount_remount, move_mount, open_tree,
};
use serde::{Deserialize, Serialize};

use super::mount_layout::{EMPTY_FOLDER, UNREADABLE_FILE, replacement_path};

/// How often the mounts are checked when inotify reports nothing.
const POLL_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 25_000_000 };

/// The interval if all paths are in `/etc`. Its folders are not replaced, so inotify misses
/// nothing.
const SLOW_POLL_INTERVAL: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

const MAX_TRIES: u32 = 1000;

/// Some editors move a file away just before they write the new version.
const EDITOR_SAVE_DELAY: Duration = Duration::from_millis(5);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct ProtectedPath {
    pub path: OsString,
    pub protection: Protection,
    pub on_unmount: OnUnmount,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Protection {
    /// Keeps a folder or symlink on the way to a protected file from being moved.
    Pin,
    /// Leaves a folder writable although the folder around it is read-only.
    Writable,
    ReadOnly,
    /// Mounts an empty folder or an unreadable file over the path.
    Mask,
    /// Mounts a generated file over the path.
    Replace,
    /// Adds generated files to a folder. This protects nothing, so a kernel that cannot do it stops no launch.
    Overlay,
}

/// What to do when the host replaces or removes a protected path, which detaches its mount.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum OnUnmount {
    /// The host is not expected to change the path.
    Ignore,
    /// Protects the replacement.
    Remount,
    /// Protects the replacement. If there is none, stops the jail, because the agent could create
    /// its own.
    RemountOrAbort,
}

/// Keeps `protected_paths` mounted until `peer` hangs up.
pub(super) fn maintain(protected_paths: &[ProtectedPath], peer: impl AsFd) -> anyhow::Result<()> {
    let protected_paths: Vec<_> = protected_paths
        .iter()
        .filter(|protected| protected.on_unmount != OnUnmount::Ignore)
        .collect();
    // Removing inotify watches takes the kernel milliseconds. They are created only after the first
    // poll, so that a short command does not pay that cost.
    let mut changes = None::<OwnedFd>;
    let is_in_etc = |protected: &&ProtectedPath| Path::new(&protected.path).starts_with("/etc");
    loop {
        let interval = if changes.is_some() && protected_paths.iter().all(is_in_etc) {
            SLOW_POLL_INTERVAL
        } else {
            POLL_INTERVAL
        };
        let mut poll_fds = vec![PollFd::new(&peer, PollFlags::RDHUP)];
        poll_fds.extend(changes.iter().map(|changes| PollFd::new(changes, PollFlags::IN)));
        rustix::io::retry_on_intr(|| {
            poll(&mut poll_fds, Some(&interval).filter(|_| !protected_paths.is_empty()))
        })?;
        if !poll_fds[0].revents().is_empty() {
            return Ok(());
        }
        changes = changes.or_else(|| watch_folders(&protected_paths));
        let _ = changes.as_ref().map(|changes| rustix::io::read(changes, &mut [0; 4096]));
        // Checks every path before remounting any, because one path can have two mounts.
        let unmounted: Vec<_> =
            protected_paths.iter().filter(|protected| !protected.is_mounted()).collect();
        for protected in unmounted {
            if protected.on_unmount == OnUnmount::RemountOrAbort && lstat(&protected.path).is_err()
            {
                std::thread::sleep(EDITOR_SAVE_DELAY);
                ensure!(
                    lstat(&protected.path).is_ok(),
                    "the jail was stopped: {} was removed, so the agent could create a replacement",
                    protected.path.display()
                );
            }
            protected.apply()?;
        }
    }
}

fn watch_folders(protected_paths: &[&ProtectedPath]) -> Option<OwnedFd> {
    let changes = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
    for folder in protected_paths.iter().filter_map(|protected| Path::new(&protected.path).parent())
    {
        let _ = inotify::add_watch(
            &changes,
            folder,
            WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE,
        );
    }
    Some(changes)
}

impl ProtectedPath {
    /// Mounts over the path. A path that no longer exists on the host needs no protection.
    pub(super) fn apply(&self) -> anyhow::Result<()> {
        let mut tries = 1;
        loop {
            match self.mount(Path::new(&self.path)) {
                Err(_) if lstat(&self.path).is_err() => return Ok(()),
                // The host has replaced the path again in the meantime.
                Err(Errno::NOENT | Errno::INVAL) if tries < MAX_TRIES => tries += 1,
                result => {
                    return result
                        .with_context(|| format!("cannot protect {}", self.path.display()));
                }
            }
        }
    }

    fn is_mounted(&self) -> bool {
        let status = statx(CWD, &self.path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::TYPE);
        status.is_ok_and(|status| status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
    }

    fn mount(&self, path: &Path) -> Result<(), Errno> {
        let file_type = FileType::from_raw_mode(lstat(path)?.st_mode);
        let source = match (self.protection, file_type) {
            (Protection::Mask, FileType::Directory) => Path::new(EMPTY_FOLDER),
            (Protection::Mask, _) => Path::new(UNREADABLE_FILE),
            (Protection::Replace, _) => &replacement_path(path),
            (Protection::Overlay, _) => {
                let layers =
                    format!("lowerdir={}:{}", replacement_path(path).display(), path.display());
                let _ = CString::new(layers)
                    .map(|layers| mount("overlay", path, "overlay", MountFlags::RDONLY, &*layers));
                return Ok(());
            }
            (Protection::Pin | Protection::Writable | Protection::ReadOnly, _) => path,
        };
        let flags = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::AT_RECURSIVE
            | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
        let tree = open_tree(CWD, source, flags | OpenTreeFlags::OPEN_TREE_CLOEXEC)?;
        move_mount(tree, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
        if matches!(self.protection, Protection::Writable | Protection::ReadOnly)
            && file_type != FileType::Symlink
        {
            // A remount must repeat the flags that are already set.
            let (mut flags, current) =
                (MountFlags::BIND | MountFlags::NOSUID, statvfs(path)?.f_flag);
            flags.set(MountFlags::RDONLY, self.protection == Protection::ReadOnly);
            flags.set(MountFlags::NODEV, current.contains(StatVfsMountFlags::NODEV));
            flags.set(MountFlags::NOEXEC, current.contains(StatVfsMountFlags::NOEXEC));
            mount_remount(path, flags, "")?;
        }
        Ok(())
    }
}
