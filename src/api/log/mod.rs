//! Turns the audit log into the API's answers. Every call in this module may block.

mod explain;
mod feed;
mod filters;
mod paging;
mod record;
mod timeline;
mod tunnels;

pub(super) use explain::{Explanation, explain};
pub(super) use feed::{Feed, FeedCache, Summary};
pub(super) use filters::{DecisionFilters, EventFilters, LogQuery};
pub(super) use paging::PageParams;
pub(super) use record::LogRecord;
pub(super) use tunnels::{OpenTunnels, Tunnels};
