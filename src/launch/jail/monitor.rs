//! The process that owns a jail's outer namespaces. It is never visible from inside the jail.

use std::fs;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::process::{Child, Command};

use anyhow::{Context, anyhow};
use nix::sched::{CloneFlags, setns, unshare};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::process::{Signal, getgid, getuid, set_parent_process_death_signal};

use super::channel::{Channel, FileMode, Report, SandboxSpec};
use super::{STAGE_COMMAND, init, limits, mount_layout, network, protected_path, publish};

pub(super) fn run() -> anyhow::Result<()> {
    // Only the command should act on signals sent to the job. Bubblewrap inherits this mask.
    init::job_signals().thread_block()?;
    close_inherited_descriptors()?;
    let host = Channel::from_stdin()?;
    host.report_failure(run_jail(&host))
}

fn run_jail(host: &Channel) -> anyhow::Result<()> {
    let (spec, mut contents): (SandboxSpec, _) = host.receive()?;
    let published = contents.split_off(spec.files.len().min(contents.len()));
    enter_namespaces().map_err(|error| anyhow!("{error:#}: {}", namespace_hint(&error)))?;
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let sockets = network::bind_sockets(&spec.listeners)
        .map_err(|error| anyhow!("{error:#}: {}", namespace_hint(&error)))?;
    host.send(&Report::Listening, &sockets.iter().map(AsFd::as_fd).collect::<Vec<_>>())?;
    drop(sockets);

    let (init_channel, child_end) = Channel::pair()?;
    let mut bubblewrap = start_bubblewrap(&spec, contents, child_end)?;
    let ((), namespace) = init_channel.receive().map_err(|_| {
        anyhow!(
            "bubblewrap failed: see its message above. Bubblewrap must be version 0.5 or later, \
             and a container must allow it to mount /proc"
        )
    })?;
    setns(namespace.first().context("init sent no namespace")?, CloneFlags::CLONE_NEWNS)
        .context("cannot enter the jail")?;
    // Otherwise, a later mount on the host would appear in the jail, and be writable even inside a
    // read-only folder.
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .context("cannot separate the jail's mounts from the host's")?;
    spec.folder_limits
        .iter()
        .try_for_each(|(folder, bytes)| limits::limit_folder(folder, *bytes))?;
    spec.protected_paths.iter().try_for_each(|protected| protected.apply())?;
    publish::serve(published.into_iter().map(Into::into).collect())?;
    init_channel.send(&spec.restrictions, &[host.as_fd()])?;

    protected_path::maintain(&spec.protected_paths, &init_channel)?;
    bubblewrap.wait()?;
    Ok(())
}

/// Any descriptor inherited from the launching shell could be an escape route.
fn close_inherited_descriptors() -> anyhow::Result<()> {
    let names = fs::read_dir("/proc/self/fd")?
        .map(|entry| Ok(entry?.file_name().to_string_lossy().parse()?));
    for descriptor in
        names.collect::<anyhow::Result<Vec<i32>>>()?.into_iter().filter(|&number| number > 2)
    {
        let _ = nix::unistd::close(descriptor);
    }
    Ok(())
}

/// The user keeps the same user and group ids. Bubblewrap nests another user namespace in this one,
/// so the command has no capabilities over the network namespace.
fn enter_namespaces() -> anyhow::Result<()> {
    let (user, group) = (getuid().as_raw(), getgid().as_raw());
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNET)
        .context("cannot create a user namespace")?;
    for (file, text) in [
        ("setgroups", "deny".to_owned()),
        ("uid_map", format!("{user} {user} 1")),
        ("gid_map", format!("{group} {group} 1")),
    ] {
        fs::write(format!("/proc/self/{file}"), text)
            .context("cannot set up the user namespace")?;
    }
    Ok(())
}

fn namespace_hint(error: &anyhow::Error) -> &'static str {
    let setting =
        |name: &str| fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap_or_default();
    if error.downcast_ref() == Some(&nix::errno::Errno::ENOSPC) {
        "user namespaces are disabled or exhausted. Raise the limit with `sysctl user.max_user_namespaces=15000`"
    } else if setting("apparmor_restrict_unprivileged_userns").trim() == "1" {
        "AppArmor restricts user namespaces. Install Egret's profile, packaging/egret.apparmor"
    } else if setting("unprivileged_userns_clone").trim() == "0" {
        "user namespaces are restricted to root. Allow them with `sysctl kernel.unprivileged_userns_clone=1`"
    } else {
        "this looks like a container or another jail. Run Egret outside it, or allow it to create user namespaces"
    }
}

fn start_bubblewrap(
    spec: &SandboxSpec,
    contents: Vec<OwnedFd>,
    channel: OwnedFd,
) -> anyhow::Result<Child> {
    let mut command = Command::new(&spec.bubblewrap);
    command.args(&spec.arguments).stdin(channel);
    for ((path, mode), content) in spec.files.iter().zip(&contents) {
        // Bubblewrap inherits the descriptor, and closes it after reading the content.
        fcntl_setfd(content, FdFlags::empty())?;
        let options = match mode {
            FileMode::ReadOnly => ["0444", "--ro-bind-data"],
            FileMode::Writable => ["0600", "--file"],
            // A file from `--ro-bind-data` is unlinked, so files that are later used as mount
            // sources are copied with `--file`.
            FileMode::Replacement => ["0444", "--file"],
            FileMode::Unreadable => ["0000", "--file"],
        };
        command.arg("--perms").args(options).arg(content.as_raw_fd().to_string()).arg(path);
    }
    command.args([
        "--remount-ro",
        "/",
        "--chdir",
        "/",
        mount_layout::EGRET_BINARY,
        STAGE_COMMAND,
        "init",
    ]);
    command.spawn().context("cannot run bubblewrap")
}
