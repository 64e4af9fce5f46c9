//! Lets a page read a response whose request lost its `Origin`. The origin would have allowed the page by
//! name, and now cannot. Only a request with no credentials gets this filter, so the response is public.

use std::sync::OnceLock;

use http::header::{self, HeaderValue};
use http::{request, response};

use super::api::{Filter, HttpError, Message};

#[derive(Default)]
pub(super) struct CorsFilter {
    page: OnceLock<HeaderValue>,
}

impl Filter for CorsFilter {
    fn on_request(&self, request: &mut Message<'_, request::Parts>) -> Result<(), HttpError> {
        if let Some(origin) = request.head.headers.get(header::ORIGIN) {
            self.page.get_or_init(|| origin.clone());
        }
        Ok(())
    }

    fn on_response(&self, response: &mut Message<'_, response::Parts>) -> Result<(), HttpError> {
        let headers = &mut response.head.headers;
        if headers.get(header::ACCESS_CONTROL_ALLOW_ORIGIN).is_some_and(|allowed| allowed == "*") {
            return Ok(());
        }
        headers.append(header::VARY, HeaderValue::from_static("Origin"));
        if let Some(page) = self.page.get() {
            headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, page.clone());
            headers
                .insert(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
        }
        Ok(())
    }
}
