//! The file system that a jail sees. Nothing of the host's is there unless it is listed.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::ensure;

use super::toolchains;
use crate::launch::Plan;
use crate::launch::trail::{Trail, is_below};

pub(super) const PROGRAM: &str = "/run/egret/egret";
pub(super) const EMPTY_FOLDER: &str = "/run/egret/empty";
pub(super) const UNREADABLE_FILE: &str = "/run/egret/unreadable";
pub(super) const TRUST: &str = "/run/egret/trust";
const STAND_INS: &str = "/run/egret/stand-ins";

/// For when the working folder is, or holds, the usual one.
pub(super) const SPARE_TMP: &str = "/run/egret/tmp";
const SPARE_HOME: &str = "/run/egret/home";

const SYSTEM: &str = "
    /bin /etc /lib /lib32 /lib64 /nix/store /opt /sbin /sys/devices/system /usr /var/cache/fontconfig";

/// The jail has its own of each, and no folder that holds one is shared whole.
const OWN: [&str; 5] = ["/dev", "/proc", "/run", "/sys", "/var"];

/// Where the file lies that takes the place of the host's at `path`.
pub(super) fn stand_in(path: &Path) -> PathBuf {
    Path::new(STAND_INS).join(path.strip_prefix("/").unwrap_or(path))
}

pub(super) struct View {
    /// By place. In this order a folder comes before what is in it.
    mounts: BTreeMap<PathBuf, Mount>,
    pub home: PathBuf,
}

#[derive(PartialEq)]
enum Mount {
    ReadOnly(PathBuf),
    Writable,
    Private,
    Link(PathBuf),
}

impl View {
    pub(super) fn of(plan: &Plan) -> anyhow::Result<Self> {
        let real_home =
            std::env::home_dir().filter(|home| home.is_absolute()).map(|home| Trail::of(&home).end);
        let real_home =
            real_home.filter(|home| !OWN.iter().any(|own| Path::new(own).starts_with(home)));
        // In `/`, the jail's own root serves as the working folder.
        let shared: Vec<_> = plan
            .writable
            .iter()
            .chain([&plan.workdir])
            .filter(|folder| folder.parent().is_some())
            .collect();
        let is_taken = |place: &Path| shared.iter().any(|folder| *folder == place);
        let is_usable =
            |home: &PathBuf| home.is_dir() && !is_taken(home) && home != Path::new("/tmp");
        let home = real_home.clone().filter(is_usable).unwrap_or_else(|| SPARE_HOME.into());

        let mut view = Self { mounts: BTreeMap::new(), home };
        let private =
            ["/tmp", "/var/tmp"].map(PathBuf::from).into_iter().chain([view.home.clone()]);
        view.mounts.extend(
            private
                .chain(is_taken(Path::new("/tmp")).then(|| SPARE_TMP.into()))
                .map(|place| (place, Mount::Private)),
        );
        for folder in &shared {
            let is_special = ["/dev", "/proc", "/sys"].iter().any(|own| folder.starts_with(own))
                || Path::new(PROGRAM).starts_with(folder);
            ensure!(!is_special, "a jail cannot share {}", folder.display());
            let is_writable = plan.writable.iter().any(|writable| folder.starts_with(writable));
            let mount =
                if is_writable { Mount::Writable } else { Mount::ReadOnly(folder.to_path_buf()) };
            view.mounts.insert(folder.to_path_buf(), mount);
        }
        SYSTEM.split_whitespace().for_each(|folder| view.show(Trail::of(Path::new(folder))));

        let mut toolchains = toolchains::for_program(plan.program()?, real_home.as_deref());
        toolchains.extend(plan.readable.iter().flat_map(std::path::absolute));
        toolchains.retain(|path| path.is_absolute() && path.exists());
        toolchains.sort();
        for path in toolchains {
            let trail = Trail::of(&path);
            let holds = |place: &Path| place.starts_with(&trail.end);
            // An agent's own link could lead anywhere, and a folder on PATH may be the home itself.
            if trail.links.iter().any(|(link, _)| is_below(link, &plan.writable))
                || OWN.iter().chain(&["/tmp", "/var/tmp"]).any(|own| holds(Path::new(own)))
                || real_home.as_deref().is_some_and(holds)
            {
                continue;
            }
            if let Some(inside) = real_home
                .as_ref()
                .filter(|home| **home != view.home)
                .and_then(|home| path.strip_prefix(home).ok())
            {
                view.mounts.insert(view.home.join(inside), Mount::Link(path.clone()));
            }
            view.show(trail);
        }
        Ok(view)
    }

    /// Adds a path read-only, with the links that lead to it, unless they are there already.
    fn show(&mut self, trail: Trail) {
        let end = trail.end.exists().then(|| (trail.end.clone(), Mount::ReadOnly(trail.end)));
        for (place, mount) in
            trail.links.into_iter().map(|(link, target)| (link, Mount::Link(target))).chain(end)
        {
            if !self.is_shared(&place) {
                self.mounts.entry(place).or_insert(mount);
            }
        }
    }

    /// Whether this real path is the same file in the jail as on the host.
    pub(super) fn is_shared(&self, path: &Path) -> bool {
        let nearest = path.ancestors().find_map(|folder| self.mounts.get(folder));
        matches!(nearest, Some(Mount::ReadOnly(_) | Mount::Writable))
    }

    /// Whether what is written at this path stays in the jail.
    pub(super) fn is_private(&self, path: &Path) -> bool {
        path.ancestors().find_map(|folder| self.mounts.get(folder)) == Some(&Mount::Private)
    }

    /// Bubblewrap's arguments.
    pub(super) fn arguments(&self) -> Vec<OsString> {
        let mut arguments: Vec<OsString> =
            ["--dev", "/dev", "--proc", "/proc", "--dir", EMPTY_FOLDER].map(OsString::from).into();
        let own_program =
            (PathBuf::from(PROGRAM), Mount::ReadOnly(std::env::current_exe().unwrap_or_default()));
        for (place, mount) in self.mounts.iter().chain([(&own_program.0, &own_program.1)]) {
            let above = place.ancestors().skip(1).find_map(|folder| self.mounts.get(folder));
            let (option, source) = match (mount, above) {
                (Mount::Link(_), Some(Mount::Link(_) | Mount::ReadOnly(_) | Mount::Writable)) => {
                    continue;
                }
                // No file could be moved across a second mount, and its place could be swapped for
                // a link by a jail that shares the first.
                (Mount::Writable, Some(Mount::Writable)) => continue,
                (Mount::Link(target), _) => ("--symlink", Some(target)),
                (Mount::ReadOnly(source), _) => ("--ro-bind", Some(source)),
                (Mount::Writable, _) => ("--bind", Some(place)),
                (Mount::Private, _) => ("--tmpfs", None),
            };
            arguments.push(option.into());
            arguments.extend(source.into_iter().chain([place]).map(OsString::from));
        }
        arguments
    }
}
