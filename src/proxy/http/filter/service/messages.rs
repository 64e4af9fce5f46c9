//! Reads a response one JSON message at a time: the whole body, or the data of each event.

use std::sync::Arc;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::response;

use crate::limits::Lease;
use crate::protocol::sse::{self, EventSplitter};
use crate::proxy::exchange::{Aborted, Exchange};
use crate::proxy::http::filter::api::{BodyError, BodyFilter, Message};
use crate::proxy::reject::Refusal;

pub(super) enum MessageEdit {
    Keep,
    Drop,
    Replace(Vec<u8>),
}

/// Passes each message of the response through `edit`. An event is passed on as soon as it is whole.
pub(super) fn edit_messages(
    response: &mut Message<'_, response::Parts>,
    exchange: &Arc<Exchange>,
    edit: impl FnMut(&[u8]) -> Result<MessageEdit, BodyError> + Send + Sync + 'static,
) {
    if !response.has_body {
        return;
    }
    let content_type =
        response.head.headers.get(CONTENT_TYPE).map(|value| value.as_bytes().to_ascii_lowercase());
    let events = content_type
        .is_some_and(|own| own.starts_with(b"text/event-stream"))
        .then(EventSplitter::default);
    let limit = exchange.caller().policy.settings.proxy_limits.memory.inspected_body;
    response.set_length(None);
    response.body_filters.push(MessageEditor {
        edit,
        events,
        held: Vec::new(),
        limit,
        memory: None,
        exchange: Arc::clone(exchange),
    });
}

struct MessageEditor<F> {
    edit: F,
    /// `None` if the whole body is one message.
    events: Option<EventSplitter>,
    held: Vec<u8>,
    limit: usize,
    memory: Option<Lease>,
    exchange: Arc<Exchange>,
}

impl<F: FnMut(&[u8]) -> Result<MessageEdit, BodyError>> MessageEditor<F> {
    fn hold(&mut self, bytes: &[u8]) -> Result<(), BodyError> {
        let size = self.held.len() + bytes.len();
        if size > self.limit {
            return Err(BodyError::Source);
        }
        // The buffer may be twice as large as its content, and an edit makes a copy.
        if let Err(exhausted) =
            self.exchange.admission.budget.raise(&mut self.memory, 3 * size as u64)
        {
            self.exchange.abort(&Refusal::out_of_memory(exhausted));
            return Err(Aborted.into());
        }
        self.held.extend_from_slice(bytes);
        Ok(())
    }

    fn release(&mut self) -> Result<Vec<u8>, BodyError> {
        let (message, _memory) = (std::mem::take(&mut self.held), self.memory.take());
        let is_event = self.events.is_some();
        let edit = if is_event { (self.edit)(&sse::data(&message)) } else { (self.edit)(&message) };
        Ok(match edit? {
            MessageEdit::Keep => message,
            MessageEdit::Drop => Vec::new(),
            MessageEdit::Replace(data) if is_event => sse::with_data(&message, &data),
            MessageEdit::Replace(body) => body,
        })
    }
}

impl<F: FnMut(&[u8]) -> Result<MessageEdit, BodyError> + Send + Sync> BodyFilter
    for MessageEditor<F>
{
    fn on_data(&mut self, data: Bytes) -> Result<Bytes, BodyError> {
        let (mut rest, mut passed) = (&data[..], Vec::new());
        while let Some(end) = self.events.as_mut().and_then(|events| events.find_end(rest)) {
            self.hold(&rest[..end])?;
            passed.extend(self.release()?);
            rest = &rest[end..];
        }
        self.hold(rest)?;
        Ok(passed.into())
    }

    fn flush(&mut self) -> Result<Bytes, BodyError> {
        Ok(if self.held.is_empty() { Bytes::new() } else { self.release()?.into() })
    }

    fn held(&self) -> usize {
        self.held.len()
    }
}
