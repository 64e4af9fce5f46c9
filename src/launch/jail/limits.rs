//! Enforces `run.limits`.

use std::ffi::OsString;

use anyhow::Context;
use rustix::mount::{MountFlags, mount_remount};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::cgroup::{Cgroup, Controller};
use crate::policy::RunLimits;

/// The monitor, its thread for published ports, bubblewrap and init.
const OWN_TASKS: u64 = 4;

/// An empty file takes kernel memory that `size` does not count, so files are limited too.
const BYTES_PER_FILE: u64 = 1024;

/// The control groups that a jail with these limits needs.
pub(super) fn create_cgroups(limits: &RunLimits) -> anyhow::Result<Vec<Cgroup>> {
    let memory = limits.memory.map(|bytes| {
        Cgroup::create(Controller::Memory, bytes).context("cannot enforce run.limits.memory")
    });
    // The kernel does not hold root to the resource limit that init sets.
    let processes = limits.processes.filter(|_| rustix::process::getuid().is_root()).map(|count| {
        Cgroup::create(Controller::Pids, count + OWN_TASKS)
            .context("cannot enforce run.limits.processes")
    });
    memory.into_iter().chain(processes).collect()
}

/// Runs in init. Since Linux 5.14 the kernel counts the processes of each user namespace separately, and
/// before that it counts all of the user's.
pub(super) fn limit_processes(count: u64) -> anyhow::Result<()> {
    let with_init = getrlimit(Resource::Nproc).maximum.into_iter().chain([count + 1]).min();
    setrlimit(Resource::Nproc, Rlimit { current: with_init, maximum: with_init })
        .context("cannot enforce run.limits.processes")
}

/// Runs in the monitor, and limits one of the jail's private file systems.
pub(super) fn limit_folder(folder: &OsString, bytes: u64) -> anyhow::Result<()> {
    let options = format!("size={bytes},nr_inodes={}", bytes / BYTES_PER_FILE);
    mount_remount(folder, MountFlags::NOSUID | MountFlags::NODEV, options)
        .with_context(|| format!("cannot enforce run.limits.tmp on {}", folder.display()))
}
