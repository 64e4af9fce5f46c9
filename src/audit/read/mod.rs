//! Reads the log, using memory that does not grow with the number of records.
//!
//! A [`LogSource`] names the files and the store, a [`LogReader`] merges their [`Record`]s by time
//! and says what is [`Partial`], a [`RecordFilter`] selects decisions, and [`JoinedEntries`] joins
//! each decision with its `close` record.

mod agent_scope;
mod csv_rows;
mod dedup;
mod entry;
mod event_filter;
mod file_reader;
mod files;
mod filter;
mod follow;
mod join;
mod latest;
mod lines;
mod partial;
mod reader;
mod record;
mod shared_reader;
mod source;

pub(crate) use agent_scope::AgentScope;
pub(crate) use csv_rows::{write_csv_header, write_csv_row};
pub(crate) use entry::Entry;
pub(crate) use event_filter::EventFilter;
pub(super) use files::LogFile;
pub(crate) use files::{LogFiles, ScanProgress};
pub(crate) use filter::RecordFilter;
pub(crate) use follow::{FollowEvent, LogFollower};
pub(crate) use join::{JoinWindow, JoinedEntries};
pub(super) use lines::{Line, Lines, ReadPosition};
pub(crate) use partial::Partial;
pub(crate) use reader::LogReader;
pub(crate) use record::{Field, Record};
pub(crate) use source::LogSource;
