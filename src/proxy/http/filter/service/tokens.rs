//! Counts the tokens of a request to a model, for its `close` record and against the budgets.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use http::{request, response};
use parking_lot::Mutex;

use super::messages::{MessageEdit, edit_messages};
use crate::limits::{Direction, ServiceState};
use crate::policy::{Inference, Service};
use crate::protocol::json::Json;
use crate::protocol::model::{Tokens, UsageScanner};
use crate::proxy::exchange::Exchange;
use crate::proxy::http::filter::api::{BodyError, BodyFilter, Filter, HttpError, Message};

/// The usual length of a token in English text and in code.
const BYTES_PER_TOKEN: u64 = 4;

/// The least that an unfinished response is taken to have cost, unless the request allowed less.
/// A model's reasoning is paid for, and may not be in the response.
const UNSEEN_OUTPUT: u64 = 4096;

/// The counter moves to the response's body. If no response comes, it is dropped with the filter.
pub(super) struct TokenFilter {
    counter: Mutex<Option<Counter>>,
    usage_option: Option<(Range<usize>, &'static str)>,
}

struct Counter {
    scanner: UsageScanner,
    charged: Tokens,
    progress: Progress,
    request_size: u64,
    max_output: u64,
    state: Arc<ServiceState>,
    exchange: Arc<Exchange>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    NoResponse,
    Streaming,
    Ended,
    Settled,
}

impl TokenFilter {
    pub(super) fn new(service: &Service, inference: &Inference, exchange: &Arc<Exchange>) -> Self {
        let counter = Counter {
            scanner: UsageScanner::default(),
            charged: Tokens::default(),
            progress: Progress::NoResponse,
            request_size: inference.size as u64,
            max_output: inference.max_output_tokens.unwrap_or(u64::MAX),
            state: exchange.caller().counters.service(&service.name),
            exchange: Arc::clone(exchange),
        };
        Self { counter: Mutex::new(Some(counter)), usage_option: inference.usage_option.clone() }
    }
}

impl Filter for TokenFilter {
    fn on_request(&self, request: &mut Message<'_, request::Parts>) -> Result<(), HttpError> {
        if let Some((range, text)) = self.usage_option.clone() {
            request.change_length(text.len(), range.len());
            request.body_filters.push(Splice { position: 0, range, text });
        }
        Ok(())
    }

    fn on_response(&self, response: &mut Message<'_, response::Parts>) -> Result<(), HttpError> {
        let Some(mut counter) = self.counter.lock().take() else { return Ok(()) };
        if !response.head.status.is_success() {
            counter.progress = Progress::Settled;
            return Ok(());
        }
        counter.progress = Progress::Streaming;
        let exchange = Arc::clone(&counter.exchange);
        response.body_filters.push(counter);
        if self.usage_option.is_some() {
            // The client did not ask for the usage, and may not expect an event with no choice.
            edit_messages(response, &exchange, |event| {
                Ok(if is_only_usage(event) { MessageEdit::Drop } else { MessageEdit::Keep })
            });
        }
        Ok(())
    }
}

fn is_only_usage(event: &[u8]) -> bool {
    let Some(event) = Json::parse(event).ok().and_then(Json::object) else { return false };
    let is_unset = |key| event.get(key).ok().flatten().map(Json::is_unset);
    is_unset("choices") == Some(true) && is_unset("usage") == Some(false)
}

impl Counter {
    /// Charges what `total` has beyond the tokens that were charged before.
    fn charge(&mut self, total: Tokens) {
        let before = std::mem::replace(&mut self.charged, total);
        self.state.tokens.add(Direction::Up, total.input.saturating_sub(before.input));
        self.state.tokens.add(Direction::Down, total.output.saturating_sub(before.output));
        self.state.cached_tokens.fetch_add(total.cached.saturating_sub(before.cached), Relaxed);
    }

    /// Charges an estimate for whatever the provider has not reported.
    fn settle(&mut self) {
        let (progress, mut total) =
            (std::mem::replace(&mut self.progress, Progress::Settled), self.scanner.reported());
        let seen = self.scanner.generated_bytes().div_ceil(BYTES_PER_TOKEN);
        let output = match progress {
            Progress::Settled => return,
            Progress::NoResponse if !self.exchange.has_upstream() => return,
            Progress::NoResponse | Progress::Streaming => {
                seen.max(self.max_output.min(UNSEEN_OUTPUT))
            }
            Progress::Ended => seen,
        };
        // Gemini marks no usage as the last, so the end of the response has to show that.
        let is_exact = self.scanner.has_final_usage()
            || progress == Progress::Ended && self.scanner.has_running_total();
        if !is_exact {
            total.output = total.output.max(output);
            if total.input == 0 {
                total.input = self.request_size.div_ceil(BYTES_PER_TOKEN);
            }
        }
        self.charge(total);
        self.exchange.set_tokens(total, !is_exact);
    }
}

/// Tokens are charged before the bytes that report them are passed on, so the agent's next request
/// meets the new total.
impl BodyFilter for Counter {
    fn on_data(&mut self, data: Bytes) -> Result<Bytes, BodyError> {
        self.scanner.scan(&data);
        self.charge(self.scanner.reported());
        Ok(data)
    }

    fn flush(&mut self) -> Result<Bytes, BodyError> {
        if self.progress == Progress::Streaming {
            self.progress = Progress::Ended;
            self.settle();
        }
        Ok(Bytes::new())
    }
}

impl Drop for Counter {
    fn drop(&mut self) {
        self.settle();
    }
}

/// Replaces one range of a body with `text`.
struct Splice {
    position: usize,
    range: Range<usize>,
    text: &'static str,
}

impl BodyFilter for Splice {
    fn on_data(&mut self, data: Bytes) -> Result<Bytes, BodyError> {
        let start = self.position;
        self.position += data.len();
        let offset = |position: usize| position.clamp(start, self.position) - start;
        let text = if (start..self.position).contains(&self.range.start) { self.text } else { "" };
        Ok(match (offset(self.range.start), offset(self.range.end)) {
            (from, to) if from == to && text.is_empty() => data,
            (from, to) => [&data[..from], text.as_bytes(), &data[to..]].concat().into(),
        })
    }
}
