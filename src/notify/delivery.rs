//! Delivers one notification to one receiver, with retries.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::config::{Policy, WebhookUrl};
use crate::secrets::{NotifyReceiver, ParentProxy, ReceiverKind};
use crate::sys::diagnostics::warn;
use crate::upstream::Connector;

const TIMEOUT: Duration = Duration::from_secs(10);

/// The pause before each further attempt.
const RETRY_SECONDS: [u64; 4] = [1, 4, 15, 60];

/// Few processes ever call a webhook, so the connector is built at the first call.
pub(super) type SharedConnector = Arc<OnceLock<Connector>>;

pub(super) struct Delivery {
    pub receiver: Arc<NotifyReceiver>,
    pub json: Bytes,
    pub policy: Arc<Policy>,
    pub parent: Option<Arc<ParentProxy>>,
    pub connector: SharedConnector,
    /// Limits the receiver's attempts in progress.
    pub attempts: Arc<Semaphore>,
}

/// No message includes a webhook's path, or anything that a receiver sent.
#[derive(Debug, thiserror::Error)]
enum DeliveryError {
    #[error("{0}")]
    Temporary(String),
    #[error("the webhook answered {0}")]
    Status(StatusCode),
}

impl Delivery {
    pub(super) async fn run(self) {
        let (name, mut pauses) = (&self.receiver.name, RETRY_SECONDS.into_iter().enumerate());
        while let Err(failure) = self.attempt().await {
            let Some((retries, seconds)) = pauses.next().filter(|_| failure.may_pass()) else {
                return warn!("{name}: a notification was dropped: {failure}");
            };
            if retries == 0 {
                warn!("{name}: a notification will be sent again: {failure}");
            }
            sleep(Duration::from_secs(seconds)).await;
        }
    }

    async fn attempt(&self) -> Result<(), DeliveryError> {
        let _turn = self.attempts.acquire().await;
        match &self.receiver.kind {
            ReceiverKind::Command(command) => {
                let result = command.run_with_input(&self.json, TIMEOUT).await;
                result.map_err(|error| DeliveryError::Temporary(error.to_string()))
            }
            ReceiverKind::Webhook(webhook) => {
                self.post(&webhook.url().await.map_err(DeliveryError::Temporary)?).await
            }
        }
    }

    async fn post(&self, url: &WebhookUrl) -> Result<(), DeliveryError> {
        let settings = &self.policy.settings;
        let connector = self.connector.get_or_init(|| Connector::new(settings));
        let posting = connector.post_json(url, self.json.clone(), self.parent.as_deref(), settings);
        let cause = match timeout(TIMEOUT, posting).await {
            Ok(Ok(status)) if status.is_success() => return Ok(()),
            Ok(Ok(status)) => return Err(DeliveryError::Status(status)),
            Ok(Err(error)) => error.with_causes(),
            Err(_) => format!("no response within {} seconds", TIMEOUT.as_secs()),
        };
        Err(DeliveryError::Temporary(format!("{}: {cause}", url.address)))
    }
}

impl DeliveryError {
    /// Whether another attempt may succeed.
    fn may_pass(&self) -> bool {
        match self {
            Self::Temporary(_) => true,
            Self::Status(status) => {
                status.is_server_error()
                    || [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(status)
            }
        }
    }
}
