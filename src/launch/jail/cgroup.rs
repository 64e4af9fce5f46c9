//! The control groups that limit a jail's memory and its number of processes.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};

const ROOT: &str = "/sys/fs/cgroup";
const PREFIX: &str = "egret-jail-";

/// A group can be removed only when its last process has gone, which takes the kernel a moment.
const REMOVAL_TRIES: u32 = 200;
const REMOVAL_PAUSE: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Controller {
    Memory,
    Pids,
}

/// A group of this process's making, which is removed when the value is dropped. With cgroup v2, the values
/// for both controllers can be the same group.
pub(super) struct Cgroup(PathBuf);

impl Cgroup {
    pub(super) fn create(controller: Controller, limit: u64) -> anyhow::Result<Self> {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let parents = parents(Path::new(ROOT), &own, controller);
        let Some(group) = parents.iter().find_map(|parent| Self::create_in(parent)) else {
            bail!(
                "this user cannot create a control group with the {controller} controller: \
                 start Egret with `systemd-run --user --scope egret run ...`, or remove the limit"
            );
        };
        // Each version of cgroups has some of these files. Those for swap are optional.
        let (required, optional): (&[_], &[_]) = match controller {
            Controller::Memory => (
                &["memory.max", "memory.limit_in_bytes"],
                &[("memory.swap.max", 0), ("memory.memsw.limit_in_bytes", limit)],
            ),
            Controller::Pids => (&["pids.max"], &[]),
        };
        let has = |name: &str| group.0.join(name).exists();
        let required = required
            .iter()
            .find(|name| has(name))
            .context("the control group has no such limit")?;
        group.write(required, limit)?;
        optional
            .iter()
            .filter(|(name, _)| has(name))
            .try_for_each(|(name, value)| group.write(name, *value))?;
        Ok(group)
    }

    fn create_in(parent: &Path) -> Option<Self> {
        // The group of a launch that was killed stays behind.
        for entry in fs::read_dir(parent).ok()?.flatten() {
            let name = entry.file_name();
            let owner = name.to_str().and_then(|name| name.strip_prefix(PREFIX));
            if owner.is_some_and(|pid| !Path::new("/proc").join(pid).exists()) {
                let _ = fs::remove_dir(entry.path());
            }
        }
        let path = parent.join(format!("{PREFIX}{}", std::process::id()));
        fs::create_dir_all(&path).ok().map(|()| Self(path))
    }

    /// Moves a process into the group. The processes that it starts later are in the group too.
    pub(super) fn add(&self, pid: u32) -> anyhow::Result<()> {
        self.write("cgroup.procs", pid.into())
    }

    /// Whether the kernel has killed a process to keep the group within its memory limit.
    pub(super) fn ran_out_of_memory(&self) -> bool {
        let events = ["memory.events", "memory.oom_control"]
            .map(|name| fs::read_to_string(self.0.join(name)));
        let mut lines = events.iter().flatten().flat_map(|text| text.lines());
        lines.any(|line| line.strip_prefix("oom_kill ").is_some_and(|count| count != "0"))
    }

    fn write(&self, name: &str, value: u64) -> anyhow::Result<()> {
        let path = self.0.join(name);
        fs::write(&path, value.to_string())
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        for _ in 0..REMOVAL_TRIES {
            if fs::remove_dir(&self.0).is_ok() || !self.0.exists() {
                return;
            }
            std::thread::sleep(REMOVAL_PAUSE);
        }
    }
}

/// The groups whose children have `controller`, nearest first. `own` is the text of `/proc/self/cgroup`.
fn parents(root: &Path, own: &str, controller: Controller) -> Vec<PathBuf> {
    let name = <&str>::from(controller);
    let groups = || own.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
    if let Some((_, path)) = groups().find(|(list, _)| list.split(',').any(|own| own == name)) {
        return vec![root.join(name).join(path)];
    }
    // With cgroup v2, a group that has processes passes no controller on, so the parent is further up.
    let Some((_, path)) = groups().find(|(list, _)| list.is_empty()) else { return Vec::new() };
    let passes_on = |group: &PathBuf| {
        let list = fs::read_to_string(group.join("cgroup.subtree_control")).unwrap_or_default();
        crate::sys::text::has_word(&list, name) && group.join("cgroup.procs").exists()
    };
    Path::new(path).ancestors().map(|group| root.join(group)).filter(passes_on).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parent_is_found_in_either_version() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        for (group, controllers) in
            [("user", "memory pids\n"), ("user/app", "pids\n"), ("user/app/shell", "")]
        {
            fs::create_dir_all(root.join(group)).unwrap();
            fs::write(root.join(group).join("cgroup.subtree_control"), controllers).unwrap();
            fs::write(root.join(group).join("cgroup.procs"), "").unwrap();
        }
        let second = "0::/user/app/shell\n";
        assert_eq!(parents(root, second, Controller::Memory), [root.join("user")]);
        assert_eq!(
            parents(root, second, Controller::Pids),
            [root.join("user/app"), root.join("user")]
        );
        assert_eq!(
            parents(root, "4:memory:/job\n0::/\n", Controller::Memory),
            [root.join("memory/job")]
        );
    }
}
