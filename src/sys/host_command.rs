//! A command from the policy that runs outside every jail, and that no jailed agent can change.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;
use std::{env, io};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use super::program::{locate, search_path};
use super::resolved_path::{ResolvedPath, is_below};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct HostCommand {
    program: PathBuf,
    arguments: Vec<String>,
    search_path: OsString,
}

/// No message includes anything that the command printed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CommandError {
    #[error("the command cannot be run: {0}")]
    Io(#[from] io::Error),
    #[error("the command failed ({0})")]
    Failed(ExitStatus),
    #[error("the command did not finish within {} seconds", .0.as_secs())]
    Timeout(Duration),
    #[error("the command printed more than {} KiB", .0 >> 10)]
    TooMuchOutput(usize),
}

impl HostCommand {
    /// Finds the program. A relative path is in `folder`. `writable` holds the real path of each
    /// folder that a jail can write.
    pub(crate) fn resolve(
        argv: &[String],
        folder: &Path,
        writable: &[PathBuf],
    ) -> Result<Self, String> {
        let (name, arguments) = argv.split_first().ok_or("the command is empty")?;
        let program = locate(name.as_ref(), folder)
            .ok_or_else(|| format!("{name:?} is not found, or not executable"))?;
        let values = arguments.iter().filter_map(|argument| Some(argument.split_once('=')?.1));
        let files = arguments.iter().map(String::as_str).chain(values);
        let mut paths = files.map(|file| Path::new("/").join(file)).chain([program.clone()]);
        if let Some(path) = paths.find(|path| can_be_replaced(path, writable)) {
            return Err(format!(
                "a jail can write {}, so an agent could change what the command does: move it out \
                 of the writable folders",
                path.display()
            ));
        }
        let folders = search_path().into_iter().filter(|folder| !can_be_replaced(folder, writable));
        let search_path = env::join_paths(folders).map_err(|error| error.to_string())?;
        Ok(Self { program, arguments: arguments.to_vec(), search_path })
    }

    pub(crate) fn program(&self) -> &Path {
        &self.program
    }

    /// Runs the command with no shell and no input, and returns its standard output.
    pub(crate) async fn output(
        &self,
        timeout: Duration,
        limit: usize,
    ) -> Result<Vec<u8>, CommandError> {
        let mut process = self.spawn(Stdio::null(), Stdio::piped())?;
        let run = async {
            let mut output = Vec::new();
            if let Some(stdout) = process.0.stdout.take() {
                stdout.take(limit as u64 + 1).read_to_end(&mut output).await?;
            }
            if output.len() > limit {
                return Err(CommandError::TooMuchOutput(limit));
            }
            let status = process.0.wait().await?;
            if status.success() { Ok(output) } else { Err(CommandError::Failed(status)) }
        };
        tokio::time::timeout(timeout, run).await.unwrap_or(Err(CommandError::Timeout(timeout)))
    }

    /// Runs the command with no shell and with `input` as its standard input, and drops its output.
    pub(crate) async fn run_with_input(
        &self,
        input: &[u8],
        timeout: Duration,
    ) -> Result<(), CommandError> {
        let mut process = self.spawn(Stdio::piped(), Stdio::null())?;
        let run = async {
            if let Some(mut stdin) = process.0.stdin.take() {
                // A command need not read its input.
                let _ = stdin.write_all(input).await;
            }
            let status = process.0.wait().await?;
            if status.success() { Ok(()) } else { Err(CommandError::Failed(status)) }
        };
        tokio::time::timeout(timeout, run).await.unwrap_or(Err(CommandError::Timeout(timeout)))
    }

    fn spawn(&self, stdin: Stdio, stdout: Stdio) -> io::Result<ProcessGroup> {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).current_dir("/").env("PATH", &self.search_path);
        command.stdin(stdin).stdout(stdout).stderr(Stdio::null());
        #[cfg(unix)]
        command.process_group(0);
        command.kill_on_drop(true).spawn().map(ProcessGroup)
    }
}

fn can_be_replaced(path: &Path, writable: &[PathBuf]) -> bool {
    let resolved = ResolvedPath::resolve(path);
    writable.contains(&resolved.real_path)
        || resolved.traversed.iter().any(|step| is_below(step, writable))
}

/// A command that is abandoned is killed together with the processes that it started.
struct ProcessGroup(Child);

#[cfg(unix)]
impl Drop for ProcessGroup {
    fn drop(&mut self) {
        use rustix::process::{Pid, Signal, kill_process_group};
        // A child that has been waited for has no id, so this cannot hit a group that reused it.
        if let Some(group) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn resolve(argv: &[&str], writable: &Path) -> Result<HostCommand, String> {
        let argv = Vec::from_iter(argv.iter().map(|word| word.to_string()));
        HostCommand::resolve(&argv, writable, &[writable.to_owned()])
    }

    #[test]
    fn whatever_a_jail_can_write_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let (work, link) = (root.join("work"), root.join("link"));
        std::fs::create_dir(&work).unwrap();
        symlink("/bin/sh", work.join("sh")).unwrap();
        symlink(work.join("script"), &link).unwrap();
        let (flag, link) = (format!("--config={}/new", work.display()), link.to_str().unwrap());
        for argv in
            [&["./sh"][..], &["/bin/sh", link], &["/bin/sh", &flag], &["/bin/sh", &link[1..]]]
        {
            assert!(resolve(argv, &work).unwrap_err().contains("a jail can write"), "{argv:?}");
        }
        assert!(resolve(&["/bin/sh", "work", root.to_str().unwrap()], &work).is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn a_command_that_hangs_is_given_up() {
        let command = resolve(&["/bin/sh", "-c", "while :; do :; done"], "/none".as_ref()).unwrap();
        let result = command.output(Duration::from_secs(10), 10).await;
        assert!(matches!(result, Err(CommandError::Timeout(_))));
    }
}
