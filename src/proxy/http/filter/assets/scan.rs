//! Reads a copy of a body for references. The body itself passes unchanged, whatever happens here.

use bytes::Bytes;
use parking_lot::Mutex;

use super::references::References;
use crate::limits::{Lease, MemoryBudget, PendingRead};
use crate::protocol::assets::AssetScanner;
use crate::protocol::response_coding::{Decoder, ResponseCoding};
use crate::proxy::http::filter::api::{BodyError, BodyFilter};

/// A compressed body is read only while it stays below this many times its size, plus the allowance. That
/// bounds the work that one chunk can cause.
const MAX_EXPANSION: u64 = 100;
const EXPANSION_ALLOWANCE: u64 = 4 << 20;

/// The HTML parser cannot be shared between threads, so it needs a lock although only one thread uses it.
pub(super) struct BodyScan(Mutex<Option<ScanState>>);

struct ScanState {
    scanner: AssetScanner,
    coding: Option<ResponseCoding>,
    references: References,
    pending: PendingRead,
    budget: MemoryBudget,
    /// These are set by the first chunk.
    memory: Option<Lease>,
    decoder: Option<Decoder>,
    /// How many more bytes may be decoded.
    credit: u64,
}

impl BodyScan {
    pub(super) fn new(
        scanner: AssetScanner,
        coding: Option<ResponseCoding>,
        references: References,
        pending: PendingRead,
        budget: MemoryBudget,
    ) -> Self {
        let reading = ScanState {
            scanner,
            coding,
            references,
            pending,
            budget,
            memory: None,
            decoder: None,
            credit: EXPANSION_ALLOWANCE,
        };
        Self(Mutex::new(Some(reading)))
    }
}

impl BodyFilter for BodyScan {
    fn on_data(&mut self, data: Bytes) -> Result<Bytes, BodyError> {
        self.0.get_mut().take_if(|reading| !data.is_empty() && reading.read(&data).is_none());
        Ok(data)
    }

    fn flush(&mut self) -> Result<Bytes, BodyError> {
        if let Some(mut reading) = self.0.get_mut().take() {
            reading
                .scanner
                .scan(&[], true)
                .into_iter()
                .for_each(|found| reading.references.add(found));
            if reading.scanner.has_stopped() {
                tracing::debug!(
                    "a page could not be parsed to its end, or has passed a limit for assets"
                );
            }
            reading.pending.complete();
        }
        Ok(Bytes::new())
    }
}

impl ScanState {
    /// Returns `None` if no more of the body can be read.
    fn read(&mut self, data: &Bytes) -> Option<()> {
        if self.memory.is_none() {
            let cost = self.scanner.memory_cost()
                + self.coding.map_or(0, |coding| coding.memory_cost_of(data));
            let memory = self.budget.reserve(cost);
            self.memory = Some(
                memory
                    .inspect_err(|_| {
                        tracing::debug!("there is no memory to read a page for its assets")
                    })
                    .ok()?,
            );
            self.decoder = self.coding.map(ResponseCoding::decoder);
        }
        let Self { scanner, references, decoder, credit, .. } = self;
        let mut scan = |text: &[u8]| {
            scanner.scan(text, false).into_iter().for_each(|found| references.add(found))
        };
        let Some(decoder) = decoder else {
            scan(data);
            return Some(());
        };
        *credit = (*credit + MAX_EXPANSION * data.len() as u64).min(4 * EXPANSION_ALLOWANCE);
        decoder.push(data.clone());
        while let Some(piece) = decoder.next_piece().ok()? {
            *credit = credit.checked_sub(piece.len() as u64)?;
            scan(&piece);
        }
        Some(())
    }
}
