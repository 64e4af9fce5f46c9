//! An entry of `proxy.notify`, with its command resolved or its URL read.

use std::sync::Arc;

use super::command::{MAX_OUTPUT, TIMEOUT};
use super::source_output;
use crate::config::{
    NotifyConfig, NotifyEvent, Policy, PolicyPaths, ReceiverConfig, ValueSource, WebhookUrl,
};
use crate::sys::files::WatchedFiles;
use crate::sys::host_command::HostCommand;

pub(crate) struct NotifyReceiver {
    /// The entry's key, such as `proxy.notify[0]`.
    pub name: String,
    pub on: Vec<NotifyEvent>,
    pub kind: ReceiverKind,
}

pub(crate) enum ReceiverKind {
    Command(HostCommand),
    Webhook(Webhook),
}

pub(crate) enum Webhook {
    Url(WebhookUrl),
    /// The command prints the URL.
    Command(HostCommand, ValueSource),
}

impl NotifyReceiver {
    /// Runs no command. No error includes the URL.
    pub(super) fn read_all(
        policy: &Policy,
        paths: &PolicyPaths,
        files: &mut WatchedFiles,
    ) -> Vec<Result<Arc<Self>, String>> {
        let read = |(index, config): (usize, &NotifyConfig)| {
            let name = format!("proxy.notify[{index}]");
            let kind = match &config.receiver {
                ReceiverConfig::Command(argv) => {
                    paths.resolve_command(policy, argv).map(ReceiverKind::Command)
                }
                ReceiverConfig::Webhook(source) => Webhook::read(source, policy, paths, files)
                    .map(ReceiverKind::Webhook)
                    .map_err(|cause| format!("webhook from {source}: {cause}")),
            };
            let kind = kind.map_err(|cause| format!("{name}: {cause}"))?;
            Ok(Arc::new(Self { name, on: config.on.clone(), kind }))
        };
        policy.settings.notify.iter().enumerate().map(read).collect()
    }
}

impl Webhook {
    fn read(
        source: &ValueSource,
        policy: &Policy,
        paths: &PolicyPaths,
        files: &mut WatchedFiles,
    ) -> Result<Self, String> {
        Ok(match source {
            ValueSource::Stored(stored) => Self::Url(stored.read(files)?.parse()?),
            ValueSource::Command { argv, .. } => {
                Self::Command(paths.resolve_command(policy, argv)?, source.clone())
            }
        })
    }

    pub(crate) async fn url(&self) -> Result<WebhookUrl, String> {
        match self {
            Self::Url(url) => Ok(url.clone()),
            Self::Command(command, source) => {
                let output =
                    command.output(TIMEOUT, MAX_OUTPUT).await.map_err(|e| e.to_string())?;
                let (url, _) = source_output::value(&String::from_utf8_lossy(&output), source)?;
                Ok(url.parse()?)
            }
        }
    }
}
