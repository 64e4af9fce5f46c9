//! Starts a jail to test what it blocks on this machine. A probe in the jail tries each escape
//! route, against sockets and files that were created for the test.

use std::fs;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::PathBuf;

use anyhow::bail;

use super::host::Jail;
use super::{STAGE_COMMAND, mount_layout};
use crate::launch::folders::Folders;
use crate::launch::{Confinement, EgretFiles, Environment, Exit, Plan};

/// The probe's exit code has one bit for each route, which is set if the route is open.
const ESCAPE_ROUTES: [&str; 7] = [
    "the host's network",
    "the host's abstract sockets",
    "path sockets that exist at launch",
    "path sockets created later in a shared folder (needs Linux 7.1 with Landlock)",
    "reading the state folder",
    "changing the policy or the kernel's settings",
    "new mount namespaces (with the seccomp filter that also blocks terminal input injection)",
];

/// Returns each escape route, and whether the jail blocks it.
pub(crate) async fn selftest() -> anyhow::Result<Vec<(&'static str, bool)>> {
    let folder = tempfile::tempdir()?;
    let workdir = folder.path().canonicalize()?;
    let in_folder = |name: &str| workdir.join(name);
    fs::create_dir(in_folder("state"))?;
    ["policy", "state/store"].iter().try_for_each(|name| fs::write(in_folder(name), name))?;
    let tcp = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let port = tcp.local_addr()?.port();
    let _sockets =
        (UnixListener::bind(in_folder("early"))?, UnixListener::bind_addr(&abstract_name(port)?)?);

    let mut plan = Plan {
        task: Vec::new(),
        persistent_home: None,
        sharing: Default::default(),
        limits: Default::default(),
        command: [mount_layout::EGRET_BINARY, STAGE_COMMAND, &port.to_string()]
            .map(Into::into)
            .into(),
        program: Some(PathBuf::from(mount_layout::EGRET_BINARY)),
        folders: Folders {
            workdir: workdir.clone(),
            writable: vec![workdir.clone()],
            ..Folders::default()
        },
        readable: Vec::new(),
        confinement: Confinement::Jail,
        checks: Vec::new(),
        files: EgretFiles {
            policy: in_folder("policy"),
            deployment_files: Vec::new(),
            read_only: vec![in_folder("policy")],
            secret: vec![in_folder("state")],
            store: Some(in_folder("state/store")),
        },
        environment: Environment::inherit(None, None),
        trust: None,
    };
    plan.environment.inherited.clear();
    let mut jail = Jail::spawn(&plan, Vec::new())?;
    jail.wait_ready(Default::default())?;
    let _late = UnixListener::bind(in_folder("late"))?;
    match jail.run(&plan, tokio::sync::mpsc::channel(1).1, || {}).await? {
        Exit::Code(open @ 128..) => {
            Ok((0..).zip(ESCAPE_ROUTES).map(|(bit, route)| (route, open & 1 << bit == 0)).collect())
        }
        other => bail!("the probe in the jail exited with status {}", other.status()),
    }
}

/// Runs in the jail. The exit code's top bit is set, to distinguish a result from a failure.
pub(super) fn probe(port: &str) -> anyhow::Result<u8> {
    let port = port.parse()?;
    let open: [bool; ESCAPE_ROUTES.len()] = [
        TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok(),
        UnixStream::connect_addr(&abstract_name(port)?).is_ok(),
        UnixStream::connect("early").is_ok(),
        UnixStream::connect("late").is_ok(),
        fs::read("state/store").is_ok(),
        fs::write("policy", "").or_else(|_| fs::remove_file("policy")).is_ok()
            || rustix::fs::access("/proc/sys/kernel/core_pattern", rustix::fs::Access::WRITE_OK)
                .is_ok(),
        nix::sched::unshare(
            nix::sched::CloneFlags::CLONE_NEWUSER | nix::sched::CloneFlags::CLONE_NEWNS,
        )
        .is_ok(),
    ];
    Ok((0..).zip(open).fold(128, |code, (bit, is_open)| code | u8::from(is_open) << bit))
}

fn abstract_name(port: u16) -> std::io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("egret-selftest-{port}"))
}
