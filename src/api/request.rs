//! Reads the bodies of requests.

use std::time::Duration;

use axum::body::to_bytes;
use axum::extract::{FromRequest, Request};
use http::StatusCode;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::error::{ApiError, ApiResult};

const MAX_BODY: usize = 64 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// A JSON object, whatever the `Content-Type` says, because `curl -d` does not say JSON. No body
/// counts as `{}`.
pub(super) struct JsonObject<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for JsonObject<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> ApiResult<Self> {
        let body = timeout(BODY_TIMEOUT, to_bytes(request.into_body(), MAX_BODY))
            .await
            .map_err(|_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body is too slow"))?
            .map_err(|_| ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "the body is over 64 KiB"))?;
        // PowerShell saves files with a byte order mark.
        let json = match body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body).trim_ascii() {
            [] => b"{}",
            json @ [b'{', ..] => json,
            _ => return Err(ApiError::bad_request("the body must be a JSON object")),
        };
        serde_json::from_slice(json).map(Self).map_err(ApiError::bad_request)
    }
}
