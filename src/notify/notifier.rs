//! Queues a notification for each receiver that wants it.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use super::delivery::{Delivery, SharedConnector};
use super::notification::Notification;
use super::throttle::NotifyThrottle;
use crate::identity::Snapshot;
use crate::sys::clock::uptime_ms;
use crate::sys::diagnostics::warn;

/// The most notifications that one receiver has not yet accepted.
const MAX_QUEUED: u32 = 256;

/// The most connections or commands that one receiver has at once.
const MAX_CONCURRENT: usize = 4;

pub(crate) struct Notifier {
    runtime: Handle,
    throttle: Mutex<NotifyThrottle>,
    /// Each receiver has its own queue, so one that is down delays no other.
    queues: Mutex<HashMap<String, Queue>>,
    connector: SharedConnector,
}

#[derive(Clone)]
struct Queue {
    places: Arc<Semaphore>,
    attempts: Arc<Semaphore>,
}

impl Notifier {
    pub(crate) fn new(runtime: Handle) -> Self {
        let (throttle, queues, connector) = Default::default();
        Self { runtime, throttle, queues, connector }
    }

    /// Returns at once, on any thread.
    pub(crate) fn send(&self, snapshot: &Snapshot, notification: &Notification<'_>) {
        let event = notification.event();
        if !snapshot.policy.settings.notifies(event) {
            return;
        }
        let Some(omitted) = self.throttle.lock().admit(notification, uptime_ms()) else { return };
        let json = match notification.to_json(omitted) {
            Ok(json) => json,
            Err(error) => return warn!("proxy.notify: a notification was dropped: {error}"),
        };
        for receiver in snapshot.vault.receivers().filter(|receiver| receiver.on.contains(&event)) {
            let queue =
                self.queues.lock().entry(receiver.name.clone()).or_insert_with(Queue::new).clone();
            let Ok(place) = queue.places.try_acquire_owned() else {
                warn!(
                    "{}: a notification was dropped, because {MAX_QUEUED} are waiting",
                    receiver.name
                );
                continue;
            };
            let delivery = Delivery {
                receiver: Arc::clone(receiver),
                json: json.clone(),
                policy: Arc::clone(&snapshot.policy),
                parent: snapshot.vault.parent().cloned(),
                connector: Arc::clone(&self.connector),
                attempts: queue.attempts,
            };
            self.runtime.spawn(async move {
                delivery.run().await;
                drop(place);
            });
        }
    }

    /// Waits for up to `limit` for the queued notifications, before the process ends.
    pub(crate) async fn flush(&self, limit: Duration) {
        let (queues, deadline) = (self.queues.lock().clone(), Instant::now() + limit);
        for (name, queue) in queues {
            if timeout_at(deadline, queue.places.acquire_many(MAX_QUEUED)).await.is_err() {
                warn!("{name}: some notifications were not delivered before Egret stopped");
            }
        }
    }
}

impl Queue {
    fn new() -> Self {
        Self {
            places: Arc::new(Semaphore::new(MAX_QUEUED as usize)),
            attempts: Arc::new(Semaphore::new(MAX_CONCURRENT)),
        }
    }
}
