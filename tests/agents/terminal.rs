//! A full-screen program on a pseudo-terminal, whose screen tmux keeps.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::harness::*;
use crate::testbed::locate;
use crate::workstation::Workstation;

/// Several large programs start at once.
const TIMEOUT: Duration = Duration::from_secs(120);

/// A program may drop a key that arrives just after it has drawn a dialog.
const KEY_REPEAT: Duration = Duration::from_secs(3);

const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Terminal {
    socket: PathBuf,
}

impl Terminal {
    pub fn start(machine: &Workstation, line: &str) -> Self {
        let terminal = Self { socket: machine.home("tmux.socket") };
        let script = format!("{line}; echo \"ended with status $?\"; read _");
        let script = shlex::try_quote(&script).unwrap();
        let tmux = format!("SHELL=/bin/sh {} -u -S ~/tmux.socket", locate("tmux").display());
        machine.sh(&format!("{tmux} new-session -d -x 160 -y 60 {script}")).succeeded();
        terminal
    }

    #[track_caller]
    pub fn await_text(&self, text: &str) {
        self.press_until(None, text);
    }

    /// Presses `key`, which has one of tmux's names, until the screen shows `text`.
    #[track_caller]
    pub fn press(&self, key: &str, text: &str) {
        self.press_until(Some(key), text);
    }

    /// Moves a dialog's cursor until it stays at `choice`. Claude Code shows the effect of a key that
    /// came just after its dialog, and then moves the cursor back.
    #[track_caller]
    pub fn select(&self, key: &str, choice: &str) {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            self.press(key, choice);
            if self.keeps_showing(choice) {
                return;
            }
            assert!(Instant::now() < deadline, "the cursor does not stay at {choice:?}");
        }
    }

    #[track_caller]
    pub fn type_text(&self, text: &str) {
        self.tmux(&["send-keys", "-l", text]).succeeded();
        self.await_text(text);
    }

    #[track_caller]
    pub fn quit(self, command: &str) {
        self.type_text(command);
        self.press("Enter", "ended with status 0");
    }

    #[track_caller]
    fn press_until(&self, key: Option<&str>, text: &str) {
        let (deadline, mut next_press) = (Instant::now() + TIMEOUT, Instant::now());
        loop {
            if let Some(key) = key.filter(|_| Instant::now() >= next_press) {
                self.tmux(&["send-keys", key]).succeeded();
                next_press = Instant::now() + KEY_REPEAT;
            }
            let screen = self.next_screen();
            if screen.contains(text) {
                return;
            }
            let can_change = Instant::now() < deadline && !screen.contains("ended with status");
            assert!(can_change, "expected {text:?} on the screen:\n{}", screen.trim());
        }
    }

    fn keeps_showing(&self, text: &str) -> bool {
        let end = Instant::now() + KEY_REPEAT;
        while self.next_screen().contains(text) {
            if Instant::now() >= end {
                return true;
            }
        }
        false
    }

    fn next_screen(&self) -> String {
        std::thread::sleep(POLL_INTERVAL);
        self.tmux(&["capture-pane", "-p", "-J"]).succeeded().stdout
    }

    fn tmux(&self, arguments: &[&str]) -> CommandOutput {
        let mut command = Command::new(locate("tmux"));
        run_to_completion(command.env_clear().arg("-u").arg("-S").arg(&self.socket).args(arguments))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}
