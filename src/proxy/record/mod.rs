//! Recording decisions: in the audit log, in the metrics, and in each caller's recent denials.

mod counters;
mod notifications;
mod page_request;
mod recent_denials;
mod recorder;
mod request_info;
mod throttle;

pub(super) use page_request::PageRequest;
pub(super) use recorder::{DecisionContext, DenialObserver, Recorder};
pub(super) use request_info::RequestInfo;
