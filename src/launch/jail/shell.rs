//! Recognizes a command that is an interactive shell.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::Path;

/// When such a shell exits, it gives the terminal back to the process group that started it. Dash fails if
/// that group is outside its PID namespace, so the shell must be started from a group in the jail.
pub(super) fn is_interactive(program: &Path, arguments: &[OsString]) -> bool {
    let words: Vec<_> = arguments.iter().map(|word| word.to_string_lossy()).collect();
    let flags = || words.iter().map_while(|word| word.strip_prefix('-'));
    let has_flag = |letter| flags().any(|flags| !flags.starts_with('-') && flags.contains(letter));
    let reads_terminal = flags().count() == words.len() && io::stdin().is_terminal();
    (has_flag('i') || reads_terminal) && is_shell(program)
}

fn is_shell(program: &Path) -> bool {
    let (listed, program) =
        (std::fs::read_to_string("/etc/shells").unwrap_or_default(), program.canonicalize().ok());
    listed.lines().flat_map(std::fs::canonicalize).any(|shell| Some(shell) == program)
}
