//! The file system that a jail sees. A host path is visible only if it is listed here.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::ensure;

use super::toolchains;
use crate::launch::{Plan, workspace};
use crate::sys::resolved_path::{ResolvedPath, is_below};

pub(super) const EGRET_BINARY: &str = "/run/egret/egret";
pub(super) const EMPTY_FOLDER: &str = "/run/egret/empty";
pub(super) const UNREADABLE_FILE: &str = "/run/egret/unreadable";
pub(super) const TRUST_FOLDER: &str = "/run/egret/trust";
const REPLACEMENTS: &str = "/run/egret/replacements";

/// Nothing is mounted inside this folder. Bubblewrap would follow the symlinks that an earlier run left
/// there while it can still see the host's files.
const PERSISTENT_HOME: &str = "/run/egret/persistent";

/// Used when the working folder is, or contains, the usual location.
pub(super) const FALLBACK_TMP: &str = "/run/egret/tmp";
const FALLBACK_HOME: &str = "/run/egret/home";

const SYSTEM_FOLDERS: &str = "
    /bin /etc /lib /lib32 /lib64 /nix/store /opt /sbin /sys/devices/system /usr /var/cache/fontconfig";

/// A driver finds its device through these.
const DEVICE_FOLDERS: [&str; 5] =
    ["/sys/bus", "/sys/class", "/sys/dev", "/sys/devices", "/sys/module"];

/// The jail has its own version of each. A host folder that contains one is never shared whole.
const RESERVED_FOLDERS: [&str; 5] = ["/dev", "/proc", "/run", "/sys", "/var"];

/// The location of the generated file that replaces the host's file at `path`.
pub(super) fn replacement_path(path: &Path) -> PathBuf {
    Path::new(REPLACEMENTS).join(path.strip_prefix("/").unwrap_or(path))
}

pub(super) struct MountLayout {
    /// Keyed by mount point, so that a folder comes before its contents.
    mounts: BTreeMap<PathBuf, Mount>,
    /// The private home, which holds the user's toolchains.
    pub home: PathBuf,
}

#[derive(PartialEq)]
enum Mount {
    ReadOnly(PathBuf),
    Writable,
    PersistentHome(PathBuf),
    Device,
    Tmpfs,
    Symlink(PathBuf),
}

impl MountLayout {
    pub(super) fn for_plan(plan: &Plan) -> anyhow::Result<Self> {
        let real_home = std::env::home_dir()
            .filter(|home| home.is_absolute())
            .map(|home| ResolvedPath::resolve(&home).real_path);
        let real_home = real_home.filter(|home| {
            !RESERVED_FOLDERS.iter().any(|reserved| Path::new(reserved).starts_with(home))
        });
        // If the working folder is `/`, the jail's own root serves as the working folder.
        let shared: Vec<_> = plan
            .folders
            .writable
            .iter()
            .chain(&plan.folders.workspace)
            .chain([&plan.folders.workdir])
            .filter(|folder| folder.parent().is_some())
            .collect();
        let is_taken = |mount_point: &Path| shared.iter().any(|folder| *folder == mount_point);
        let is_usable =
            |home: &PathBuf| home.is_dir() && !is_taken(home) && home != Path::new("/tmp");
        let home = real_home.clone().filter(is_usable).unwrap_or_else(|| FALLBACK_HOME.into());

        let mut layout = Self { mounts: BTreeMap::new(), home };
        let private =
            ["/tmp", "/var/tmp"].map(PathBuf::from).into_iter().chain([layout.home.clone()]);
        layout.mounts.extend(
            private
                .chain(is_taken(Path::new("/tmp")).then(|| FALLBACK_TMP.into()))
                .map(|mount_point| (mount_point, Mount::Tmpfs)),
        );
        for folder in &shared {
            let is_special =
                ["/dev", "/proc", "/sys"].iter().any(|reserved| folder.starts_with(reserved))
                    || Path::new(EGRET_BINARY).starts_with(folder);
            ensure!(!is_special, "a jail cannot share {}", folder.display());
            let is_writable =
                plan.folders.writable.iter().any(|writable| folder.starts_with(writable));
            let mount =
                if is_writable { Mount::Writable } else { Mount::ReadOnly(folder.to_path_buf()) };
            layout.mounts.insert(folder.to_path_buf(), mount);
        }
        if let Some(source) = &plan.persistent_home {
            layout.mounts.insert(PERSISTENT_HOME.into(), Mount::PersistentHome(source.clone()));
        }
        layout
            .mounts
            .extend(plan.sharing.devices.iter().map(|device| (device.clone(), Mount::Device)));
        let for_devices = DEVICE_FOLDERS.into_iter().filter(|_| !plan.sharing.devices.is_empty());
        for_devices
            .chain(SYSTEM_FOLDERS.split_whitespace())
            .for_each(|folder| layout.add_read_only(ResolvedPath::resolve(Path::new(folder))));

        for (socket, _) in &plan.sharing.sockets {
            let resolved = ResolvedPath::resolve(socket);
            ensure!(
                !resolved.links.iter().any(|(link, _)| is_below(link, &plan.folders.writable)),
                "run.sockets: {} leads through a symbolic link that the agent can change",
                socket.display()
            );
            layout.add_read_only(resolved);
        }

        // A folder that the agent can write could have links to anywhere.
        let may_follow_links = |bin: &Path| {
            let real = ResolvedPath::resolve(bin).real_path;
            !real.starts_with("/usr")
                && !plan.folders.writable.iter().any(|folder| real.starts_with(folder))
        };
        let mut toolchains =
            toolchains::for_program(plan.program()?, real_home.as_deref(), may_follow_links);
        toolchains.retain(|path| !workspace::is_linked_out_of_repository(path));
        toolchains.extend(plan.readable.iter().flat_map(std::path::absolute));
        toolchains.retain(|path| path.is_absolute() && path.exists());
        toolchains.sort();
        toolchains.dedup();
        for path in toolchains {
            let resolved = ResolvedPath::resolve(&path);
            let contains = |mount_point: &Path| mount_point.starts_with(&resolved.real_path);
            // A symlink that the agent made could point anywhere, and a folder on PATH may be the
            // home folder itself.
            if resolved.links.iter().any(|(link, _)| is_below(link, &plan.folders.writable))
                || RESERVED_FOLDERS
                    .iter()
                    .chain(&["/tmp", "/var/tmp"])
                    .any(|reserved| contains(Path::new(reserved)))
                || real_home.as_deref().is_some_and(contains)
            {
                continue;
            }
            if let Some(inside) = real_home
                .as_ref()
                .filter(|home| **home != layout.home)
                .and_then(|home| path.strip_prefix(home).ok())
            {
                layout.mounts.insert(layout.home.join(inside), Mount::Symlink(path.clone()));
            }
            layout.add_read_only(resolved);
        }
        let to_home =
            std::env::home_dir().into_iter().flat_map(|home| ResolvedPath::resolve(&home).links);
        for (link, target) in plan.folders.links.iter().cloned().chain(to_home) {
            if !layout.is_shared(&link) {
                layout.mounts.entry(link).or_insert(Mount::Symlink(target));
            }
        }
        Ok(layout)
    }

    pub(super) fn home_of_command(&self) -> &Path {
        let persistent = Path::new(PERSISTENT_HOME);
        if self.mounts.contains_key(persistent) { persistent } else { &self.home }
    }

    /// The symlinks that give a persistent home what the private home has, each with its target.
    pub(super) fn home_links(&self) -> Vec<(OsString, OsString)> {
        let mounted = self.mounts.keys().filter_map(|path| path.strip_prefix(&self.home).ok());
        let inside = mounted.filter(|path| path.parent().is_some()).chain([Path::new(".pki")]);
        let links = inside.map(|path| (self.home_of_command().join(path), self.home.join(path)));
        links
            .filter(|(link, target)| link != target)
            .map(|(link, target)| (link.into(), target.into()))
            .collect()
    }

    /// Adds a path read-only, along with the symlinks that lead to it, unless they are already
    /// visible.
    fn add_read_only(&mut self, resolved: ResolvedPath) {
        let target_mount = resolved
            .real_path
            .exists()
            .then(|| (resolved.real_path.clone(), Mount::ReadOnly(resolved.real_path)));
        for (mount_point, mount) in resolved
            .links
            .into_iter()
            .map(|(link, target)| (link, Mount::Symlink(target)))
            .chain(target_mount)
        {
            if !self.is_shared(&mount_point) {
                self.mounts.entry(mount_point).or_insert(mount);
            }
        }
    }

    /// Whether this real path is the same file in the jail as on the host.
    pub(super) fn is_shared(&self, path: &Path) -> bool {
        let nearest = path.ancestors().find_map(|folder| self.mounts.get(folder));
        matches!(nearest, Some(Mount::ReadOnly(_) | Mount::Writable))
    }

    /// The file systems in memory that the command can write.
    pub(super) fn private_folders(&self) -> impl Iterator<Item = &Path> {
        let own = self.mounts.iter().filter(|(_, mount)| **mount == Mount::Tmpfs);
        own.map(|(folder, _)| folder.as_path()).chain([Path::new("/dev")])
    }

    /// Whether writes to this path stay inside the jail.
    pub(super) fn is_private(&self, path: &Path) -> bool {
        path.ancestors().find_map(|folder| self.mounts.get(folder)) == Some(&Mount::Tmpfs)
    }

    /// The arguments that make bubblewrap create this layout.
    pub(super) fn arguments(&self) -> Vec<OsString> {
        let mut arguments: Vec<OsString> =
            ["--dev", "/dev", "--proc", "/proc", "--dir", EMPTY_FOLDER].map(OsString::from).into();
        let egret_binary = (
            PathBuf::from(EGRET_BINARY),
            Mount::ReadOnly(std::env::current_exe().unwrap_or_default()),
        );
        for (mount_point, mount) in self.mounts.iter().chain([(&egret_binary.0, &egret_binary.1)]) {
            let parent_mount =
                mount_point.ancestors().skip(1).find_map(|folder| self.mounts.get(folder));
            let (option, source) = match (mount, parent_mount) {
                (
                    Mount::Symlink(_),
                    Some(Mount::Symlink(_) | Mount::ReadOnly(_) | Mount::Writable),
                ) => {
                    continue;
                }
                // A nested writable mount is skipped. No file could be renamed across it, and
                // another jail that shares the outer folder could swap its mount point for a
                // symlink.
                (Mount::Writable, Some(Mount::Writable)) => continue,
                (Mount::Symlink(target), _) => ("--symlink", Some(target)),
                (Mount::ReadOnly(source), _) => ("--ro-bind", Some(source)),
                (Mount::Writable, _) => ("--bind", Some(mount_point)),
                (Mount::PersistentHome(source), _) => ("--bind", Some(source)),
                (Mount::Device, _) => ("--dev-bind", Some(mount_point)),
                (Mount::Tmpfs, _) => ("--tmpfs", None),
            };
            arguments.push(option.into());
            arguments.extend(source.into_iter().chain([mount_point]).map(OsString::from));
        }
        arguments
    }
}
