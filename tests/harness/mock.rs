//! An HTTPS origin that answers each request with a function, and remembers what it received.

use std::sync::{Arc, Mutex};

use super::{Message, Origin, Value, tls};

pub struct Reply {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

/// The requests that a mock has received.
#[derive(Clone, Default)]
pub struct Received(Arc<Mutex<Vec<Message>>>);

impl Reply {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: Vec::new(), body: body.into() }
    }

    pub fn json(value: Value) -> Self {
        Self::new(200, value.to_string()).with("Content-Type", "application/json")
    }

    /// An event stream, in which each event is named for its `type`, if it has one.
    pub fn events(all: impl IntoIterator<Item = Value>) -> Self {
        let event = |data: Value| match data["type"].as_str() {
            Some(name) => format!("event: {name}\ndata: {data}\n\n"),
            None => format!("data: {data}\n\n"),
        };
        Self::new(200, all.into_iter().map(event).collect::<String>())
            .with("Content-Type", "text/event-stream")
    }

    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.to_owned(), value.to_string()));
        self
    }

    /// Serves `file`, or the one range of it that `request` asks for.
    pub fn range_of(file: &[u8], request: &Message) -> Self {
        let range = request.header("range").and_then(|range| range.strip_prefix("bytes="));
        let Some((first, last)) = range.and_then(|range| range.split_once('-')) else {
            return Self::new(200, file).with("Accept-Ranges", "bytes");
        };
        let (start, end) = match (first.parse::<usize>(), last.parse::<usize>()) {
            (Ok(first), last) => (first, last.map_or(file.len(), |last| file.len().min(last + 1))),
            (Err(_), count) => (file.len().saturating_sub(count.unwrap()), file.len()),
        };
        if start >= end {
            return Self::new(416, "").with("Content-Range", format!("bytes */{}", file.len()));
        }
        let content_range = format!("bytes {start}-{}/{}", end - 1, file.len());
        Self::new(206, &file[start..end]).with("Content-Range", content_range)
    }

    fn to_bytes(&self, method: &str) -> Vec<u8> {
        let headers: String =
            self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let head = format!(
            "HTTP/1.1 {} Mock\r\n{headers}Content-Length: {}\r\n\r\n",
            self.status,
            self.body.len()
        );
        [head.as_bytes(), if method == "HEAD" { &[] } else { &self.body }].concat()
    }
}

impl Received {
    pub fn all(&self) -> Vec<Message> {
        self.0.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn last(&self) -> Message {
        self.0.lock().unwrap().last().expect("the origin received nothing").clone()
    }

    /// Whether `text` was in any part of any request.
    pub fn contains(&self, text: &str) -> bool {
        self.0.lock().unwrap().iter().any(|request| {
            let headers = request.headers.iter().flat_map(|(name, value)| [name, value]);
            headers.chain([&request.line, &request.body]).any(|part| part.contains(text))
        })
    }
}

impl Origin {
    pub fn mock(
        &self,
        identity: &tls::Identity,
        respond: impl Fn(&Message) -> Reply + Send + Sync + 'static,
    ) -> Received {
        let (identity, respond, received) =
            (identity.clone(), Arc::new(respond), Received::default());
        let log = received.clone();
        self.serve_with(move |stream| {
            let mut conn = identity.accept(stream);
            while let Some(head) = conn.try_head() {
                if head.header("expect").is_some() {
                    let _ = conn.try_send("HTTP/1.1 100 Continue\r\n\r\n");
                }
                let Some(request) = conn.try_body(head) else { return };
                log.0.lock().unwrap().push(request.clone());
                let _ = conn.try_send(respond(&request).to_bytes(request.method()));
            }
        });
        received
    }
}
