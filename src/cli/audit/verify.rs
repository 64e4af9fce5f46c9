//! `egret audit verify`

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::ensure;
use clap::Args;

use super::{LogContext, SourceArgs};
use crate::audit::PublicKey;
use crate::audit::read::{LogFiles, LogReader};
use crate::audit::retention;
use crate::audit::verify::{Anchor, TrustedKeys, VerifyReport, signers, verify, verify_with_store};
use crate::cli::{CommandResult, Context, DENIED, output};
use crate::store::{RecordQuery, Store};
use crate::sys::text::{notice, plural, printable};

#[derive(Args)]
pub(in crate::cli) struct VerifyArgs {
    /// A public key in hex, or a file of keys [default: audit.pub in the state directory, and for the shared log the keys in the store]
    #[arg(long, value_name = "KEY")]
    key: Vec<String>,
    /// The saved output of an earlier run. The log must still contain every head in that output
    #[arg(long, value_name = "FILE")]
    heads: Vec<PathBuf>,
    /// Also exit 1 if the store knows of records that are not here to be verified
    #[arg(long)]
    complete: bool,
    #[command(flatten)]
    from: SourceArgs,
}

impl VerifyArgs {
    pub(super) fn run(self, context: &Context) -> CommandResult {
        let LogContext { source, stdout, operator, policy } = self.from.open(context)?;
        let _retention_paused =
            operator.as_ref().and_then(|operator| retention::pause(&operator.paths.audit));
        let mut anchors = Vec::new();
        for path in &self.heads {
            anchors.extend(Anchor::read_all(path)?);
        }
        let own_keys = context.operator_or_default(policy.as_ref()).paths.public_keys;
        let store = operator.as_ref().map(|own| Store::open_if_present(&own.paths.store));
        let mut report = match store.transpose()?.flatten() {
            Some(store) => self.verify_with(&store, &source.files, &own_keys, &anchors)?,
            None => {
                let has_store = context.paths(policy.as_ref()).store.exists();
                ensure!(
                    has_store || !self.complete,
                    "--complete needs the store, which lists the chains"
                );
                if self.heads.is_empty() {
                    notice(
                        "warning: with no store and no --heads, a missing or truncated log cannot be detected",
                    );
                }
                verify(&source.files, &self.keys(&own_keys)?, anchors)?
            }
        };
        report.partial = LogReader::open(&source, RecordQuery::default())?.partial();
        report.ok &= report.partial.is_whole() || !self.complete;
        drop(stdout);
        let printed = if context.json { output::json(&report) } else { print(&report) };
        // The exit status reports a failed verification even if the report could not be printed.
        if report.ok {
            printed.map(|()| ExitCode::SUCCESS).map_err(Into::into)
        } else {
            Ok(DENIED.into())
        }
    }

    fn verify_with(
        &self,
        store: &Store,
        log_files: &LogFiles,
        own_keys: &Path,
        anchors: &[Anchor],
    ) -> anyhow::Result<VerifyReport> {
        let keys = if self.key.is_empty() && !store.shared_chains()?.is_empty() {
            notice(
                "note: the shared log is checked with the store's own keys: save `egret audit keys` elsewhere, and give it to --key",
            );
            let files = if own_keys.exists() { PublicKey::read_all(own_keys)? } else { Vec::new() };
            TrustedKeys { files, shared: signers(store)?.into_iter().map(|(key, _)| key).collect() }
        } else {
            let keys = self.keys(own_keys)?;
            TrustedKeys { files: keys.clone(), shared: keys }
        };
        let (report, elsewhere) = verify_with_store(log_files, store, &keys, anchors)?;
        if elsewhere > 0 {
            let others = plural(elsewhere, "chain");
            notice(format_args!("note: not looked for here: {others} that other keys sign"));
        }
        Ok(report)
    }

    fn keys(&self, own: &Path) -> anyhow::Result<Vec<PublicKey>> {
        if self.key.is_empty() {
            ensure!(
                own.exists(),
                "there is no {}: give the writer's public key with --key",
                own.display()
            );
            return PublicKey::read_all(own);
        }
        let mut keys = Vec::new();
        for text in &self.key {
            match text.parse() {
                Ok(key) => keys.push(key),
                Err(_) => keys.extend(PublicKey::read_all(text.as_ref())?),
            }
        }
        Ok(keys)
    }
}

/// Prints the heads first, so that the problems and the result are last on the screen.
fn print(report: &VerifyReport) -> io::Result<()> {
    let line = |text: String| output::line(printable(&text));
    report.heads.iter().try_for_each(|head| line(head.to_string()))?;
    report.notes.iter().try_for_each(|note| line(format!("note: {note}")))?;
    report.problems.iter().try_for_each(|problem| line(format!("problem: {problem}")))?;
    let VerifyReport { records, chains, files, unsigned, problem_count, partial, .. } = report;
    if !partial.is_whole() {
        line(partial.to_string())?;
    }
    let verdict = match problem_count {
        0 if partial.is_whole() => "ok".to_owned(),
        0 if report.ok => "intact but partial".to_owned(),
        0 => "FAILED because it is partial".to_owned(),
        count => format!("FAILED with {}", plural(count, "problem")),
    };
    let (records, chains, files) =
        (plural(records, "record"), plural(chains, "chain"), plural(files, "file"));
    let shared = report.shared.map(|count| format!(", with {count} in the shared log"));
    let shared = shared.unwrap_or_default();
    line(format!(
        "{verdict}: {records}, {unsigned} of them not yet signed, in {chains} and {files}{shared}"
    ))
}
