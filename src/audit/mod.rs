//! The audit log: JSON Lines, with one hash chain for each process.
//!
//! A [`ChainWriter`] adds [`Event`]s to its chain, signs the chain periodically, and appends the lines
//! to segment files. CLI commands use a writer directly. The proxy wraps its writer in an
//! [`AuditLog`], which batches writes and tracks whether the log is unavailable. [`ship`] copies
//! the segments to the shared log and to a collector. [`read`] parses the files and the shared log
//! back into decisions, [`review`] analyzes those decisions, [`verify`] checks the chains, and
//! [`retention`] removes old records.

mod chain;
mod compressed;
mod event;
mod index;
mod key;
mod log;
pub(crate) mod read;
pub(crate) mod retention;
pub(crate) mod review;
mod segment;
mod service_fields;
pub(crate) mod ship;
mod syncer;
pub(crate) mod verify;
mod writer;

pub(crate) use event::{
    ApiKeyChange, CaChange, CallerFields, Change, Close, Decision, Event, ExchangeId,
    MAX_ADDRESSES, MAX_PATH, Outcome, Progress, Reload, Restore, Run, Start, Suppressed, Via,
    operator,
};
pub(crate) use key::PublicKey;
pub(crate) use log::{AuditLog, Recorded, WriteReceipt};
pub(crate) use service_fields::ServiceFields;
pub(crate) use writer::ChainWriter;
