//! Who may go where. Nothing in this folder does I/O, reads a clock, takes a lock or logs.
//!
//! The [`Block`]s of a policy's layers fold into an [`Access`]. [`Rights`] adds what belongs to
//! one credential, and judges a [`Target`]: first by name, then by the addresses it resolved to,
//! which yields the [`Permit`] that the dialler demands, and last by what is said in a tunnel.
//! A [`Request`] that can be seen is judged by its method and path as well.

mod access;
mod address;
mod block;
mod command;
mod decide;
mod guard;
mod layered;
mod listeners;
mod path;
mod request;
mod rule;
mod rule_set;
mod screen;
mod supposed;
mod target;
mod verdict;

pub(crate) use access::Access;
pub(crate) use block::{Block, Floor, Level, Limits, ListEdit, Mode, Tool};
pub use decide::Rights;
pub(crate) use decide::{Consent, ENDPOINT};
pub(crate) use guard::Permit;
pub(crate) use layered::{Layer, List, Setting};
pub(crate) use listeners::Listeners;
pub(crate) use request::{Overrides, Request, RequestPattern, RequestRule, SecretRule};
pub(crate) use rule::{Pattern, Rule};
pub(crate) use rule_set::RuleSet;
pub(crate) use screen::Opening;
pub(crate) use supposed::Supposed;
pub(crate) use target::{Host, Name};
pub use target::{Target, TargetError};
pub use verdict::Verdict;
pub(crate) use verdict::{Denial, Ground, Pass, Reason};
