//! A mock OpenTelemetry collector, which keeps the requests that it accepts.

use std::sync::atomic::{AtomicU16, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use super::{Message, Origin, RawConn, Value};

pub struct Collector {
    pub url: String,
    /// The status with which it answers.
    status: Arc<AtomicU16>,
    accepted: Arc<Mutex<Vec<Message>>>,
}

impl Collector {
    pub fn start() -> Self {
        let (origin, status) = (Origin::new(), Arc::new(AtomicU16::new(200)));
        let accepted = Arc::<Mutex<Vec<_>>>::default();
        let shared = (Arc::clone(&status), Arc::clone(&accepted));
        origin.serve_with(move |stream| {
            let mut conn = RawConn::new(stream);
            let Some(request) = conn.try_message() else { return };
            let status = shared.0.load(SeqCst);
            shared.1.lock().unwrap().extend((status == 200).then_some(request));
            let _ = conn.try_send(format!("HTTP/1.1 {status} Mock\r\nContent-Length: 0\r\n\r\n"));
        });
        Self { url: format!("http://127.0.0.1:{}", origin.port), status, accepted }
    }

    pub fn answer_with(&self, status: u16) {
        self.status.store(status, SeqCst);
    }

    pub fn requests(&self) -> Vec<Message> {
        self.accepted.lock().unwrap().clone()
    }

    /// The records in the bodies of the log records, found without decoding the protobuf.
    pub fn records(&self) -> Vec<Value> {
        let mut records = Vec::new();
        for Message { bytes, .. } in self.requests() {
            for start in memchr::memmem::find_iter(&bytes, br#"{"v":1,"#) {
                let mut values = serde_json::Deserializer::from_slice(&bytes[start..]).into_iter();
                records.push(values.next().unwrap().unwrap());
            }
        }
        records
    }
}
