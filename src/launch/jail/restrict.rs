//! Landlock and seccomp rules that block what namespaces do not.

use std::collections::BTreeMap;
use std::ffi::OsString;

use anyhow::Context;
use landlock::{
    AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError, Scope,
};
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// System calls, each with the rules under which it is denied. A call with no rules is always
/// denied.
type SyscallRules = Vec<(libc::c_long, Vec<SeccompRule>)>;

/// `sockets` are those of the host that stay usable.
pub(super) fn apply(sockets: &[OsString]) -> anyhow::Result<()> {
    let open = |path: &OsString| {
        PathFd::new(path).with_context(|| format!("run.sockets: the jail hides {}", path.display()))
    };
    let sockets = sockets.iter().map(open).collect::<Result<_, _>>()?;
    // Both Landlock rules need a recent kernel. The self-test in `egret doctor` shows which
    // protections are in effect.
    let _ = deny_host_sockets(sockets);
    let signals_are_scoped = scope_signals().is_ok();
    let in_host_process_group =
        rustix::process::getpid().is_init() && nix::unistd::getpgrp().as_raw() == 0;

    let mut denied = denied_syscalls()?;
    if in_host_process_group && !signals_are_scoped {
        // `kill(0, …)` reaches the whole process group, even outside the PID namespace. SIGTSTP
        // stays allowed, because Ctrl-Z needs it.
        denied.push((libc::SYS_kill, vec![rule([(0, Eq, 0), (1, Ne, libc::SIGTSTP.into())])?]));
    }
    apply_seccomp(denied, libc::EPERM).context("cannot filter system calls")?;
    // These calls take their arguments from memory, which seccomp cannot inspect. On ENOSYS,
    // programs fall back to other calls.
    let unfilterable =
        [libc::SYS_clone3, libc::SYS_io_uring_setup].map(|syscall| (syscall, Vec::new()));
    apply_seccomp(unfilterable.into(), libc::ENOSYS).context("cannot filter system calls")
}

/// In a PID namespace, a shell cannot see that another process group has the terminal's foreground,
/// and would take it.
#[allow(clippy::unnecessary_cast, reason = "the type of an ioctl's number varies")]
pub(super) fn deny_taking_foreground() -> anyhow::Result<()> {
    apply_seccomp(
        vec![(libc::SYS_ioctl, vec![rule([(1, Eq, libc::TIOCSPGRP as i64)])?])],
        libc::EPERM,
    )
}

/// Denies connecting to any pathname socket whose server is outside the jail, wherever and whenever
/// the socket is created, except for those in `shared`.
fn deny_host_sockets(shared: Vec<PathFd>) -> anyhow::Result<()> {
    let rules = shared.into_iter().map(|socket| PathBeneath::new(socket, AccessFs::ResolveUnix));
    apply_landlock(|ruleset| ruleset.handle_access(AccessFs::ResolveUnix), rules.collect())
}

fn scope_signals() -> anyhow::Result<()> {
    apply_landlock(|ruleset| ruleset.scope(Scope::Signal), Vec::new())
}

fn apply_landlock(
    configure: impl FnOnce(Ruleset) -> Result<Ruleset, RulesetError>,
    mut rules: Vec<PathBeneath<PathFd>>,
) -> anyhow::Result<()> {
    let ruleset = configure(Ruleset::default().set_compatibility(CompatLevel::HardRequirement))?;
    // A Landlock ruleset forbids moving files between folders unless it explicitly allows that.
    let ruleset = ruleset.handle_access(AccessFs::Refer)?.create()?;
    rules.push(PathBeneath::new(PathFd::new("/")?, AccessFs::Refer));
    rules.into_iter().try_fold(ruleset, RulesetCreatedAttr::add_rule)?.restrict_self()?;
    Ok(())
}

#[allow(clippy::unnecessary_cast, reason = "the type of an ioctl's number varies")]
fn denied_syscalls() -> anyhow::Result<SyscallRules> {
    // A path is protected only in a mount namespace that has its mount, so the command may neither
    // create another mount namespace nor change this one.
    let mounting = [
        libc::SYS_mount,
        libc::SYS_umount2,
        libc::SYS_pivot_root,
        libc::SYS_open_tree,
        libc::SYS_move_mount,
        libc::SYS_fsopen,
        libc::SYS_fspick,
        libc::SYS_mount_setattr,
        libc::SYS_setns,
    ];
    let flag = |flag: libc::c_int| rule([(0, MaskedEq(flag as u64), flag.into())]);
    let known_flags = libc::CLONE_FILES
        | libc::CLONE_FS
        | libc::CLONE_NEWCGROUP
        | libc::CLONE_NEWIPC
        | libc::CLONE_NEWNET
        | libc::CLONE_NEWPID
        | libc::CLONE_NEWUSER
        | libc::CLONE_NEWUTS
        | libc::CLONE_SYSVSEM
        | libc::CLONE_THREAD
        | libc::CLONE_VM;
    let other_flags = (0..31).map(|bit| 1 << bit).filter(|bit| known_flags & bit == 0);
    // The user's kernel keyring is not namespaced.
    let keyring = [libc::SYS_add_key, libc::SYS_keyctl, libc::SYS_request_key];
    // Other address families, such as vsock to a hypervisor, bypass the network namespace.
    let families = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK]
        .map(|family| (0, Ne, family.into()));
    // These ioctls inject input into a terminal.
    let input_injection =
        [libc::TIOCSTI, libc::TIOCLINUX].map(|request| rule([(1, Eq, request as i64)]));

    let mut syscalls: SyscallRules =
        mounting.into_iter().chain(keyring).map(|syscall| (syscall, Vec::new())).collect();
    syscalls.extend([
        (libc::SYS_clone, vec![flag(libc::CLONE_NEWNS)?]),
        (libc::SYS_unshare, other_flags.map(flag).collect::<Result<_, _>>()?),
        (libc::SYS_socket, vec![rule(families)?]),
        (libc::SYS_ioctl, input_injection.into_iter().collect::<Result<_, _>>()?),
    ]);
    Ok(syscalls)
}

/// A rule that matches if all `conditions` hold for the call's arguments. Only 32 bits are
/// compared, because the kernel reads no more.
fn rule<const N: usize>(conditions: [(u8, SeccompCmpOp, i64); N]) -> anyhow::Result<SeccompRule> {
    let conditions = conditions.into_iter().map(|(argument, operator, value)| {
        SeccompCondition::new(argument, SeccompCmpArgLen::Dword, operator, value.cast_unsigned())
    });
    Ok(SeccompRule::new(conditions.collect::<Result<_, _>>()?)?)
}

/// Makes `syscalls` fail with `error`. A program built for another architecture has different
/// system call numbers, and is killed.
fn apply_seccomp(syscalls: SyscallRules, error: i32) -> anyhow::Result<()> {
    let mut rules = BTreeMap::from_iter(syscalls);
    if cfg!(target_arch = "x86_64") {
        // The x32 ABI counts as the same architecture, and has its own number (514) for ioctl.
        const X32: i64 = 0x4000_0000;
        let numbers: Vec<_> = rules.keys().copied().chain([514]).collect();
        rules.extend(numbers.into_iter().map(|number| (number | X32, Vec::new())));
    }
    let refusal = SeccompAction::Errno(error.cast_unsigned());
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        refusal,
        std::env::consts::ARCH.try_into()?,
    )?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}
