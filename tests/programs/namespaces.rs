//! Runs a test again in namespaces where loopback is the only network.

use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use crate::harness::*;
use crate::testbed::locate;

const INSIDE: &str = "EGRET_TEST_IN_NAMESPACES";

const TIMEOUT: Duration = Duration::from_secs(600);

/// Calls `test` in a new run of the current test, with no environment. `configure` adds to the
/// command line of bubblewrap, which has already bound `/`.
pub fn in_namespaces(configure: impl FnOnce(&mut Command), test: impl FnOnce()) {
    if env::var_os(INSIDE).is_some() {
        return test();
    }
    let mut command = Command::new(locate("bwrap"));
    command.args(["--unshare-user", "--uid", "0", "--unshare-net", "--die-with-parent"]);
    configure(command.args(["--dev-bind", "/", "/"]).env_clear().env(INSIDE, "1"));
    command.arg(env::current_exe().unwrap()).args(["--exact", thread::current().name().unwrap()]);
    assert_contains(&run_within(TIMEOUT, &mut command).succeeded().stdout, "1 passed");
}
