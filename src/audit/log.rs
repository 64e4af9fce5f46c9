//! The proxy's queue of audit records.
//!
//! Requests add records to a queue, under the one lock that they all share. Once each scheduler
//! turn, a task hands the queue to a thread that does the blocking write. So a busy proxy writes
//! many records with one call, and a stalled disk holds up only requests that need a new record.
//! A record that nothing waits for is written with the next one, which saves waking that thread.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, mem, thread};

use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, SetOnce, oneshot};

use super::chain::Checkpoint;
use super::event::Event;
use super::writer::{ChainWriter, MAX_RETAINED_BUFFER};
use crate::sys::diagnostics::{error, info};

const RETRY_DELAY: Duration = Duration::from_millis(200);

/// The longest time for which a record that nothing waits for stays in the queue.
const MAX_DEFERRAL: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(crate) struct AuditLog {
    queue: Mutex<Queue>,
    queued: Notify,
    deferred: Notify,
    /// A write is scheduled that will take any record that is deferred now. Changed only under the queue's lock.
    is_write_scheduled: AtomicBool,
    /// Changed only under the queue's lock.
    down: AtomicBool,
    closing: Notify,
    /// Whether the chain was closed cleanly.
    closed: SetOnce<bool>,
}

#[derive(Default)]
struct Queue {
    batch: Batch,
    written: Arc<SetOnce<bool>>,
    /// The batch has a record that must be written at once.
    is_urgent: bool,
}

#[derive(Default)]
struct Batch {
    events: Vec<u8>,
    /// When each event happened, and where in `events` it ends.
    marks: Vec<(Timestamp, usize)>,
}

/// A handle with which to wait for a queued record.
#[derive(Clone, Debug)]
pub(crate) struct WriteReceipt {
    /// `None` if the log was down when the record was queued.
    written: Option<Arc<SetOnce<bool>>>,
    pub length: usize,
}

impl WriteReceipt {
    /// Whether the record reached its file in time. If not, the record is kept until the log recovers.
    pub(crate) async fn written(&self) -> bool {
        match &self.written {
            Some(written) => *written.wait().await,
            None => false,
        }
    }

    /// Waits for the record, and marks `value` as covered by it.
    pub(crate) async fn await_recorded<T>(&self, value: T) -> Option<Recorded<T>> {
        self.written().await.then_some(Recorded(value))
    }
}

/// Proof that the record of a value is in the log. Only a [`WriteReceipt`] can create one.
pub(crate) struct Recorded<T>(T);

impl<T> std::ops::Deref for Recorded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

type Job = (Batch, oneshot::Sender<(Batch, io::Result<()>)>);

impl AuditLog {
    pub(crate) fn start(writer: ChainWriter, stall_timeout: Duration) -> io::Result<Arc<Self>> {
        Self::start_with(stall_timeout, move |inbox| write_batches(writer, inbox))
    }

    fn start_with(
        stall_timeout: Duration,
        work: impl FnOnce(&mpsc::Receiver<Job>) -> io::Result<()> + Send + 'static,
    ) -> io::Result<Arc<Self>> {
        let log = Arc::new(Self::default());
        let (jobs, inbox) = mpsc::channel::<Job>();
        let handle = Arc::clone(&log);
        thread::Builder::new().name("audit-write".into()).spawn(move || {
            let _ = handle.closed.set(work(&inbox).is_ok());
        })?;
        tokio::spawn(Arc::clone(&log).flush_loop(jobs, stall_timeout));
        tokio::spawn(Arc::clone(&log).schedule_deferred_writes());
        Ok(log)
    }

    /// While the log is down, callers refuse new work, which bounds the queue.
    pub(crate) fn is_down(&self) -> bool {
        self.down.load(Relaxed)
    }

    pub(crate) fn append(&self, event: &Event<'_>) -> WriteReceipt {
        let Some((mut queue, length)) = self.enqueue(event) else {
            return WriteReceipt { written: None, length: 0 };
        };
        let was_urgent = mem::replace(&mut queue.is_urgent, true);
        let written = (!self.is_down()).then(|| Arc::clone(&queue.written));
        drop(queue);
        if !was_urgent {
            self.queued.notify_one();
        }
        WriteReceipt { written, length }
    }

    /// Queues a record that nothing waits for, and returns its length.
    pub(crate) fn append_deferred(&self, event: &Event<'_>) -> usize {
        let Some((queue, length)) = self.enqueue(event) else { return 0 };
        let was_scheduled = self.is_write_scheduled.swap(true, Relaxed);
        drop(queue);
        if !was_scheduled {
            self.deferred.notify_one();
        }
        length
    }

    /// Returns the queue, still locked, and the length of the record.
    fn enqueue(&self, event: &Event<'_>) -> Option<(MutexGuard<'_, Queue>, usize)> {
        thread_local!(static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
        SCRATCH.with_borrow_mut(|json| {
            json.clear();
            serde_json::to_writer(&mut *json, event).ok()?;
            let mut queue = self.queue.lock();
            let Batch { events, marks } = &mut queue.batch;
            events.extend_from_slice(json);
            marks.push((Timestamp::now(), events.len()));
            Some((queue, json.len()))
        })
    }

    async fn schedule_deferred_writes(self: Arc<Self>) {
        let scheduling = async {
            loop {
                self.deferred.notified().await;
                tokio::time::sleep(MAX_DEFERRAL).await;
                let queue = self.queue.lock();
                self.is_write_scheduled.store(false, Relaxed);
                if !queue.batch.marks.is_empty() {
                    self.queued.notify_one();
                }
            }
        };
        tokio::select! {
            _ = self.closed.wait() => {}
            () = scheduling => {}
        }
    }

    /// Writes `last` after all that is queued, syncs, and ends the chain.
    pub(crate) async fn close(&self, last: &Event<'_>, time_limit: Duration) -> bool {
        let written = self.append(last).written().await;
        self.closing.notify_one();
        tokio::time::timeout(time_limit, self.closed.wait()).await == Ok(&true) && written
    }

    async fn flush_loop(self: Arc<Self>, jobs: mpsc::Sender<Job>, stall_timeout: Duration) {
        let mut spare = Batch::default();
        loop {
            tokio::select! {
                biased;
                () = self.closing.notified() => return,
                () = self.queued.notified(), if !self.is_down() => {}
                () = async { tokio::time::sleep(RETRY_DELAY).await }, if self.is_down() => {}
            }
            // Let every request that is ready in this turn add its record first.
            tokio::task::yield_now().await;
            let fresh = Queue { batch: spare, ..Queue::default() };
            let Queue { batch, written, .. } = mem::replace(&mut *self.queue.lock(), fresh);
            let (done, mut finished) = oneshot::channel();
            let _ = jobs.send((batch, done));
            let finished = match tokio::time::timeout(stall_timeout, &mut finished).await {
                Ok(finished) => finished,
                Err(_) => {
                    self.mark_down(&written, &"a write has stalled");
                    finished.await
                }
            };
            let Ok((batch, result)) = finished else {
                return self.mark_down(&written, &"its thread has ended");
            };
            match result {
                Ok(()) => self.mark_up(&written),
                Err(error) => self.mark_down(&written, &error),
            }
            spare = if batch.events.capacity() > MAX_RETAINED_BUFFER {
                Batch::default()
            } else {
                batch
            };
            spare.events.clear();
            spare.marks.clear();
        }
    }

    fn mark_up(&self, written: &SetOnce<bool>) {
        let _ = written.set(true);
        if self.is_down() {
            let mut queue = self.queue.lock();
            queue.written = Arc::default();
            self.down.store(false, Relaxed);
            drop(queue);
            self.queued.notify_one();
            info!("the audit log can be written again");
        }
    }

    fn mark_down(&self, written: &SetOnce<bool>, cause: &dyn std::fmt::Display) {
        let queue = self.queue.lock();
        let was_down = self.down.swap(true, Relaxed);
        let _ = (written.set(false), queue.written.set(false));
        drop(queue);
        if !was_down {
            error!("cannot write the audit log, so requests get 503: {cause}");
        }
    }
}

/// Writes batches, and checkpoints as they fall due, until the log is closed.
fn write_batches(mut writer: ChainWriter, inbox: &mpsc::Receiver<Job>) -> io::Result<()> {
    loop {
        match inbox.recv_timeout(writer.time_to_checkpoint()) {
            Ok((batch, done)) => {
                let mut start = 0;
                for &(time, end) in &batch.marks {
                    writer.push(time, &batch.events[start..end]);
                    start = end;
                }
                let _ = done.send((batch, writer.flush()));
            }
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => {
                writer.write_checkpoint(Checkpoint::Final);
                return writer.flush();
            }
        }
        if writer.time_to_checkpoint().is_zero() {
            writer.write_checkpoint(Checkpoint::Interim);
            // If this fails the line is kept, and the next batch meets the error.
            let _ = writer.flush();
        }
    }
}

#[cfg(test)]
impl AuditLog {
    /// A log that sends each record to the returned channel, and writes no file.
    pub(crate) fn in_memory() -> (Arc<Self>, tokio::sync::mpsc::UnboundedReceiver<serde_json::Value>)
    {
        let (sender, records) = tokio::sync::mpsc::unbounded_channel();
        let log = Self::start_with(Duration::from_secs(60), move |inbox| {
            for (batch, done) in inbox {
                for record in serde_json::Deserializer::from_slice(&batch.events).into_iter() {
                    let _ = sender.send(record?);
                }
                let _ = done.send((batch, Ok(())));
            }
            Ok(())
        });
        (log.unwrap(), records)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_deferred_record_goes_with_the_next_write_or_by_itself() {
        let (report, mut batches) = tokio::sync::mpsc::unbounded_channel();
        let log = AuditLog::start_with(Duration::from_secs(60), move |inbox| {
            for (batch, done) in inbox {
                let _ = report.send(batch.marks.len());
                let _ = done.send((batch, Ok(())));
            }
            Ok(())
        })
        .unwrap();

        log.append_deferred(&Event::Stop);
        assert!(log.append(&Event::Stop).written().await);
        assert_eq!(batches.recv().await, Some(2));
        for _ in 0..2 {
            log.append_deferred(&Event::Stop);
            let batch = tokio::time::timeout(Duration::from_secs(10), batches.recv()).await;
            assert_eq!(batch, Ok(Some(1)));
        }
    }

    #[tokio::test]
    async fn a_stalled_write_fails_its_requests_and_the_log_recovers() {
        let (release, gate) = mpsc::channel::<()>();
        let (report, mut batches) = tokio::sync::mpsc::unbounded_channel();
        let log = AuditLog::start_with(Duration::from_millis(300), move |inbox| {
            for (batch, done) in inbox {
                let _ = gate.recv();
                let _ = report.send(batch.marks.len());
                let _ = done.send((batch, Ok(())));
            }
            Ok(())
        })
        .unwrap();

        assert!(!log.append(&Event::Stop).written().await);
        assert!(log.is_down());
        assert!(!log.append(&Event::Stop).written().await);

        drop(release);
        assert_eq!([batches.recv().await, batches.recv().await], [Some(1), Some(1)]);
        assert!(log.append(&Event::Stop).written().await);
    }
}
