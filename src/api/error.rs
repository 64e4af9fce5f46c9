//! The API's errors, all of which are sent as `{ "error": MESSAGE }`.

use std::fmt::Display;

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use crate::control::NotAnswerable;
use crate::sys::text::truncate_str;

pub(super) type ApiResult<T> = Result<T, ApiError>;

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Error)]
pub(super) struct ApiError {
    #[serde(skip)]
    status: StatusCode,
    error: String,
}

impl ApiError {
    pub(super) fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, error: message.to_string() }
    }

    pub(super) fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// Makes the error for an invalid value of `field`.
    pub(super) fn in_field(field: &str) -> impl Fn(String) -> Self {
        move |message| Self::bad_request(format_args!("{field}: {message}"))
    }

    pub(super) fn forbidden(message: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    /// Also for what belongs to another agent, so that a key cannot learn that it exists.
    pub(super) fn not_found(kind: &str, id: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("there is no {kind} {:?}", truncate_str(id, 100)))
    }

    pub(super) fn unavailable(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }
}

/// Handlers check their input first, so any other failure is one of the store, the log or the policy.
impl From<anyhow::Error> for ApiError {
    fn from(error: anyhow::Error) -> Self {
        match error.downcast_ref::<NotAnswerable>() {
            Some(conflict) => Self::new(StatusCode::CONFLICT, conflict),
            None => Self::unavailable(format_args!("{error:#}")),
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(self)).into_response()
    }
}
