//! What a request that is signed with a dummy AWS key asks to have signed.

use aws_lc_rs::digest::{SHA256, digest};
use http::header::{AUTHORIZATION, CONTENT_TYPE, HeaderName};

use super::content::{Content, Unanswered};
use crate::policy::{AwsSignature, Detail};
use crate::protocol::query;

const PAYLOAD_HASH: HeaderName = HeaderName::from_static("x-amz-content-sha256");
const UNSIGNED_PAYLOADS: [&str; 2] = ["UNSIGNED-PAYLOAD", "STREAMING-UNSIGNED-PAYLOAD-TRAILER"];
const PRESIGNED_PARAMETERS: [&str; 3] = ["X-Amz-Credential", "X-Amz-Signature", "AWSAccessKeyId"];

pub(super) fn read_signature(content: &Content<'_>) -> Result<AwsSignature, Unanswered> {
    // S3 takes the credential of a browser's upload from the fields of the form.
    let content_type = content.single(CONTENT_TYPE).ok_or(Detail::UnsupportedContentType)?;
    let is_form =
        content.head.method == "POST" && content_type.to_ascii_lowercase().contains("form-data");
    if is_form || query::may_have_any(content.query(), &PRESIGNED_PARAMETERS) {
        return Err(Detail::AwsPresignedRequest.into());
    }
    let (region, service) = read_scope(content.single(AUTHORIZATION).unwrap_or_default())?;
    let payload_hash = match content.single(PAYLOAD_HASH).ok_or(Detail::AwsSignatureRequired)? {
        "" => const_hex::encode(digest(&SHA256, content.raw()?)),
        hash if UNSIGNED_PAYLOADS.contains(&hash)
            || hash.len() == 64 && const_hex::check(hash).is_ok() =>
        {
            hash.to_owned()
        }
        hash if hash.starts_with("STREAMING-") => return Err(Detail::AwsSignedChunks.into()),
        _ => return Err(Detail::AwsSignatureRequired.into()),
    };
    Ok(AwsSignature { service: service.to_owned(), region: region.to_owned(), payload_hash })
}

/// Reads `AWS4-HMAC-SHA256 Credential=KEY/DATE/REGION/SERVICE/aws4_request, ...`.
fn read_scope(authorization: &str) -> Result<(&str, &str), Detail> {
    let fields = match authorization.split_once(' ') {
        Some(("AWS4-HMAC-SHA256", fields)) => fields,
        Some(("AWS4-ECDSA-P256-SHA256", _)) => return Err(Detail::AwsSigv4a),
        _ => return Err(Detail::AwsSignatureRequired),
    };
    let scope = fields.split(',').find_map(|field| field.trim().strip_prefix("Credential="));
    let is_name = |name: &str| {
        (1..64).contains(&name.len())
            && name.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
    };
    match scope.unwrap_or_default().rsplit('/').take(3).collect::<Vec<_>>()[..] {
        ["aws4_request", service, region] if is_name(service) && is_name(region) => {
            Ok((region, service))
        }
        _ => Err(Detail::AwsSignatureRequired),
    }
}
