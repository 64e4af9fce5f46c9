//! The terminal behaves as it would without Egret.

use crate::harness::*;
use crate::jail_runner::JailRunner;

/// Types into an interactive shell on its own pseudo-terminal.
const AT_A_TERMINAL: &str = r#"
import fcntl, os, pty, select, struct, termios
pid, terminal = pty.fork()
if pid == 0:
    os.execvpe('bash', ['bash', '--norc', '-i'], dict(os.environ, PS1='', TERM='dumb'))
seen = ''
def say(keys, answer):
    global seen
    os.write(terminal, keys.encode())
    while answer not in seen:
        assert select.select([terminal], [], [], 30)[0], (answer, seen)
        seen += os.read(terminal, 4096).decode()
    before, seen = seen.split(answer, 1)
    return before
"#;

const JOB_CONTROL: &str = r#"
say('egret run --agent a -- python3 inside.py\n', 'tty True injected False')
fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack('4H', 30, 111, 0, 0))
say('', 'columns 111')
say('\x03', 'interrupted')
say('\x1a', 'Stopped')
say('fg\n', 'continued')
say('done\n', 'read done interrupted twice False')
say('echo status $?\n', 'status 3')
say('egret run --agent a -- sh -c "kill -STOP \\$\\$"\n', 'Stopped')
say('fg; echo status $?\n', 'status 0')
say('set -b; egret run --agent a -- bash --norc --noediting &\n', 'Stopped')
say('kill -9 %%; echo still $((1+1))\n', 'still 2')
say("sh -c 'egret run --agent a -- sh -c \"kill 0\"; echo sur\"\"vived'\n", 'survived')
"#;

const INSIDE: &str = r#"
import fcntl, os, signal, sys, termios
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGWINCH, signal.SIGCONT])
try:
    injected = bool(fcntl.ioctl(os.open('/dev/tty', os.O_RDWR), termios.TIOCSTI, b'x'))
except PermissionError:
    injected = False
print('tty', os.isatty(0), 'injected', injected)
signal.sigwait([signal.SIGWINCH])
print('columns', os.get_terminal_size().columns)
signal.sigwait([signal.SIGINT])
print('interrupted')
signal.sigwait([signal.SIGCONT])
print('continued')
print('read', input(), 'interrupted twice', signal.SIGINT in signal.sigpending())
sys.exit(3)
"#;

fn type_into_a_shell(script: &str, inside: &str) {
    let runner = JailRunner::new(json!({}));
    runner.testbed.dir.write("outside.py", format!("{AT_A_TERMINAL}{script}"));
    runner.testbed.dir.write("inside.py", inside);
    runner.sh("python3 outside.py").succeeded();
}

#[test]
fn job_control_works_and_nothing_can_be_typed_into_the_terminal() {
    type_into_a_shell(JOB_CONTROL, INSIDE);
}

#[test]
fn an_interactive_shell_exits_with_its_own_status() {
    let script = r#"
for shell in ['dash', 'dash -i', 'bash --norc']:
    say(f'PS1=ready$((1+1)) egret run --agent a -- {shell}; echo status $?\n', 'ready2')
    say('exit 0\n', 'status 0')
"#;
    type_into_a_shell(script, "");
}

#[test]
fn a_refusal_waits_until_a_full_screen_program_ends_and_rings_the_bell() {
    let inside = "import os, tty; tty.setraw(0); os.system('curl -s https://no.test/'); os.read(0, 1); print('left')";
    let script = r#"
assert 'refused' not in say('egret run --agent a -- python3 inside.py\n', '\a') + say('q', 'left')
say('', 'Egret refused no.test')
"#;
    type_into_a_shell(script, inside);
}
