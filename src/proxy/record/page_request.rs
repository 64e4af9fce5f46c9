//! What a browser's request says about its page. `audit suggest` reads this from the record.

use std::collections::BTreeSet;

use http::request::Parts;
use http::{HeaderName, header};

use crate::policy::Target;
use crate::protocol::query;
use crate::sys::text::truncate_str;

const DESTINATION: HeaderName = HeaderName::from_static("sec-fetch-dest");

const MAX_PARAMETERS: usize = 32;
const MAX_NAME: usize = 64;

/// The client chooses all of this, so no decision depends on it.
#[derive(Debug)]
pub(crate) struct PageRequest {
    pub destination: FetchDestination,
    /// The host of the page that made the request.
    pub referrer: Option<Target>,
    /// The names in the query, in each way of splitting it.
    pub parameters: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FetchDestination {
    Document,
    Frame,
    Subresource,
}

impl PageRequest {
    pub(crate) fn of(head: &Parts) -> Self {
        let text = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
        let destination = match text(DESTINATION) {
            Some("document") => FetchDestination::Document,
            Some("iframe" | "frame") => FetchDestination::Frame,
            // Over plain HTTP, a browser does not send that header.
            None if text(header::ACCEPT).is_some_and(|types| types.starts_with("text/html")) => {
                FetchDestination::Document
            }
            _ => FetchDestination::Subresource,
        };
        let referrer = text(header::ORIGIN)
            .into_iter()
            .chain(text(header::REFERER))
            .find_map(|url| url.parse().ok());
        let query = head.uri.query().unwrap_or_default().as_bytes();
        let names = query::parameters(query).chain(query::lax_parameters(query));
        let names = names.take(2 * MAX_PARAMETERS);
        Self {
            destination,
            referrer,
            parameters: names.map(|(name, _)| truncate_str(&name, MAX_NAME).to_owned()).collect(),
        }
    }
}
