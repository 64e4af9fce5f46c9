//! A mount over one path in a jail, which the jail cannot take off, rename or remove.

use std::ffi::OsString;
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
    MountFlags, MoveMountFlags, OpenTreeFlags, mount_remount, move_mount, open_tree,
};
use serde::{Deserialize, Serialize};

use super::view::{EMPTY_FOLDER, UNREADABLE_FILE, stand_in};

/// How often seals are looked at when inotify has nothing to say.
const ROUND: Timespec = Timespec { tv_sec: 0, tv_nsec: 25_000_000 };

/// The same if all are in `/etc`, whose folders stay, so that inotify misses nothing.
const SLOW_ROUND: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

const MAX_TRIES: u32 = 1000;

/// Some editors move a file away just before they write it anew.
const MID_SAVE: Duration = Duration::from_millis(5);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Seal {
    pub path: OsString,
    pub kind: Kind,
    pub upkeep: Upkeep,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Kind {
    /// A folder or link on the way to a sealed file stays where it is.
    Pin,
    Freeze,
    Hide,
    /// A file that was made for the jail takes its place.
    Replace,
}

/// The host can still replace or remove what is sealed, which takes the seal off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Upkeep {
    /// It is not expected to.
    None,
    /// What takes its place is sealed again.
    Renew,
    /// The same, and the jail ends if it goes, because the agent could make one of its own.
    Vital,
}

/// Keeps `seals` on until `other` hangs up.
pub(super) fn keep_up(seals: &[Seal], other: impl AsFd) -> anyhow::Result<()> {
    let seals: Vec<_> = seals.iter().filter(|seal| seal.upkeep != Upkeep::None).collect();
    // Taking watches down takes the kernel milliseconds, which a brief command is spared.
    let mut changes = None::<OwnedFd>;
    let is_in_etc = |seal: &&Seal| Path::new(&seal.path).starts_with("/etc");
    loop {
        let round =
            if changes.is_some() && seals.iter().all(is_in_etc) { SLOW_ROUND } else { ROUND };
        let mut waits = vec![PollFd::new(&other, PollFlags::RDHUP)];
        waits.extend(changes.iter().map(|changes| PollFd::new(changes, PollFlags::IN)));
        rustix::io::retry_on_intr(|| poll(&mut waits, Some(&round).filter(|_| !seals.is_empty())))?;
        if !waits[0].revents().is_empty() {
            return Ok(());
        }
        changes = changes.or_else(|| watch_folders(&seals));
        let _ = changes.as_ref().map(|changes| rustix::io::read(changes, &mut [0; 4096]));
        // All are looked at first, since one path can have two.
        let broken: Vec<_> = seals.iter().filter(|seal| !seal.holds()).collect();
        for seal in broken {
            if seal.upkeep == Upkeep::Vital && lstat(&seal.path).is_err() {
                std::thread::sleep(MID_SAVE);
                ensure!(
                    lstat(&seal.path).is_ok(),
                    "the jail was ended: {} has gone, and the agent could make its own",
                    seal.path.display()
                );
            }
            seal.apply()?;
        }
    }
}

fn watch_folders(seals: &[&Seal]) -> Option<OwnedFd> {
    let changes = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
    for folder in seals.iter().filter_map(|seal| Path::new(&seal.path).parent()) {
        let _ = inotify::add_watch(
            &changes,
            folder,
            WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE,
        );
    }
    Some(changes)
}

impl Seal {
    /// What has gone from the host needs no seal.
    pub(super) fn apply(&self) -> anyhow::Result<()> {
        let mut tries = 1;
        loop {
            match self.mount(Path::new(&self.path)) {
                Err(_) if lstat(&self.path).is_err() => return Ok(()),
                // The host has replaced it again meanwhile.
                Err(Errno::NOENT | Errno::INVAL) if tries < MAX_TRIES => tries += 1,
                result => {
                    return result.with_context(|| format!("cannot seal {}", self.path.display()));
                }
            }
        }
    }

    fn holds(&self) -> bool {
        let status = statx(CWD, &self.path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::TYPE);
        status.is_ok_and(|status| status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
    }

    fn mount(&self, path: &Path) -> Result<(), Errno> {
        let file_type = FileType::from_raw_mode(lstat(path)?.st_mode);
        let source = match (self.kind, file_type) {
            (Kind::Hide, FileType::Directory) => Path::new(EMPTY_FOLDER),
            (Kind::Hide, _) => Path::new(UNREADABLE_FILE),
            (Kind::Replace, _) => &stand_in(path),
            (Kind::Pin | Kind::Freeze, _) => path,
        };
        let flags = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::AT_RECURSIVE
            | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
        let tree = open_tree(CWD, source, flags | OpenTreeFlags::OPEN_TREE_CLOEXEC)?;
        move_mount(tree, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
        if self.kind == Kind::Freeze && file_type != FileType::Symlink {
            // A flag that is set already may not be left out.
            let (mut flags, had) =
                (MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID, statvfs(path)?.f_flag);
            flags.set(MountFlags::NODEV, had.contains(StatVfsMountFlags::NODEV));
            flags.set(MountFlags::NOEXEC, had.contains(StatVfsMountFlags::NOEXEC));
            mount_remount(path, flags, "")?;
        }
        Ok(())
    }
}
