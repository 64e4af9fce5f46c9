//! The changes that a proxy makes to the head of a message (RFC 9110, section 7.6).

use std::sync::Arc;

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, StatusCode, Uri, Version, request, response};
use hyper::body::Body;

use crate::limits::{Direction, cost};
use crate::policy::{Overrides, Scheme, Target};
use crate::proxy::record::RequestInfo;
use crate::steps;

const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authentication-info",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

const MAX_HOPS: usize = 16;
const MAX_HOP: usize = 128;

/// This process's name in `Via`. The name is random, so that one Egret can be behind another.
pub(super) struct ViaHeader {
    name: String,
    /// The entries for a message that arrived as HTTP/1.0, as HTTP/1.1 and as HTTP/2.
    entries: [HeaderValue; 3],
}

impl ViaHeader {
    pub(super) fn random() -> Self {
        let name = format!("egret-{:08x}", rand::random::<u32>());
        let entries = ["1.0", "1.1", "2"].map(|version| {
            HeaderValue::try_from(format!("{version} {name}"))
                .unwrap_or(HeaderValue::from_static("1.1 egret"))
        });
        Self { name, entries }
    }

    pub(super) fn is_in(&self, headers: &HeaderMap) -> bool {
        list(headers, header::VIA).any(|entry| entry.split(' ').any(|word| word == self.name))
    }

    /// The `Via` header for a CONNECT that has passed through `hops`, and now through this process.
    pub(super) fn for_connect(&self, hops: Option<&str>) -> String {
        format!("{}1.1 {}", hops.unwrap_or_default(), self.name)
    }

    fn add_to(&self, headers: &mut HeaderMap, received: Version) {
        let which =
            usize::from(received >= Version::HTTP_11) + usize::from(received >= Version::HTTP_2);
        headers.append(header::VIA, self.entries[which].clone());
    }
}

/// The entries of `Via`, each followed by a comma. A tunnel keeps them, so their size is bounded.
pub(super) fn received_via(headers: &HeaderMap) -> Option<Arc<str>> {
    let entries: Vec<_> =
        list(headers, header::VIA).filter(|entry| entry.len() <= MAX_HOP).collect();
    let newest = &entries[entries.len().saturating_sub(MAX_HOPS)..];
    let hops: String = newest.iter().flat_map(|entry| [entry, ", "]).collect();
    (!hops.is_empty()).then(|| hops.into())
}

/// Takes every header from a request. That includes hyper's note of how the client capitalized their names,
/// which could spell a message too.
pub(super) fn take_all(head: &mut request::Parts) -> HeaderMap {
    head.extensions.clear();
    std::mem::take(&mut head.headers)
}

/// This proxy's entry in `Via`, which is the last, without the client's version of HTTP.
pub(super) fn own_via(headers: &HeaderMap) -> Option<(HeaderName, HeaderValue)> {
    let (_, name) =
        headers.get_all(header::VIA).into_iter().next_back()?.to_str().ok()?.split_once(' ')?;
    Some((header::VIA, format!("1.1 {name}").try_into().ok()?))
}

/// The members of a comma-separated header, across all of its lines.
pub(super) fn list(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let members =
        headers.get_all(name).into_iter().flat_map(|line| line.as_bytes().split(|&b| b == b','));
    let members = members.inspect(|member| steps::count(member.len() + 1));
    members.map(|member| str::from_utf8(member).unwrap_or("?").trim()).filter(|m| !m.is_empty())
}

/// Hyper accepts `gzip, chunked` and undoes only the chunking, which would change the body's meaning.
pub(super) fn has_plain_framing(headers: &HeaderMap) -> bool {
    let mut lines = headers.get_all(header::TRANSFER_ENCODING).iter();
    let is_chunked = |line: &HeaderValue| line.as_bytes().eq_ignore_ascii_case(b"chunked");
    lines.next().is_none_or(|first| is_chunked(first) && lines.next().is_none())
}

/// WebSocket is the only upgrade that is passed on. After `h2c`, requests could name any host unseen.
pub(super) fn upgrades_to_websocket(headers: &HeaderMap) -> bool {
    list(headers, header::UPGRADE).any(|protocol| protocol.eq_ignore_ascii_case("websocket"))
}

pub(super) fn add_websocket_upgrade(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
}

/// Decrements `Max-Forwards`, and returns whether the request may go further.
pub(super) fn decrement_max_forwards(head: &mut request::Parts) -> bool {
    let counted = head.method == Method::TRACE || head.method == Method::OPTIONS;
    let Some(field) = head.headers.get_mut(header::MAX_FORWARDS).filter(|_| counted) else {
        return true;
    };
    match field.to_str().ok().and_then(|hops| hops.parse::<u64>().ok()) {
        Some(0) => return false,
        Some(hops) => *field = (hops - 1).into(),
        None => {}
    }
    true
}

/// Puts a request head in HTTP/1.1 form, whichever version it arrived in and will be sent in.
pub(super) fn prepare_request(
    head: &mut request::Parts,
    body: &impl Body,
    info: &RequestInfo,
    target: &Target,
    via: &ViaHeader,
) {
    let chunked = head.headers.contains_key(header::TRANSFER_ENCODING)
        || !body.is_end_stream() && body.size_hint().exact().is_none();
    let takes_trailers =
        list(&head.headers, header::TE).any(|t| t.eq_ignore_ascii_case("trailers"));
    remove_hop_by_hop(&mut head.headers, Direction::Up);
    if takes_trailers {
        // gRPC servers require this header.
        head.headers.insert(header::TE, HeaderValue::from_static("trailers"));
        head.headers.insert(header::CONNECTION, HeaderValue::from_static("TE"));
    }
    if head.version == Version::HTTP_10 {
        // An HTTP/1.0 client cannot be sent a 100 response, so it is not waiting for one.
        head.headers.remove(header::EXPECT);
    }
    if head.version == Version::HTTP_2 {
        join_cookies(&mut head.headers);
        let authority = head.uri.authority().and_then(|a| HeaderValue::from_str(a.as_str()).ok());
        if let Some(authority) = authority {
            head.headers.insert(header::HOST, authority);
        }
    }
    if chunked {
        // Hyper would otherwise send a GET without its body.
        head.headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    // In a tunnel, `Host` has been checked, and a signature may cover the client's spelling of it.
    if info.tunnel.is_none() || !head.headers.contains_key(header::HOST) {
        let default_port = if info.scheme == Scheme::Https { 443 } else { 80 };
        let host = HeaderValue::from_str(&target.authority(default_port));
        head.headers.insert(header::HOST, host.unwrap_or(HeaderValue::from_static("")));
    }
    via.add_to(&mut head.headers, head.version);
    head.uri = origin_form(&head.uri);
    head.version = Version::HTTP_11;
}

fn origin_form(url: &Uri) -> Uri {
    match url.path_and_query() {
        // Hyper supplies the slash for HTTP/1.1, but not for HTTP/2.
        Some(rest) if rest.as_str().starts_with('?') => format!("/{}", rest.as_str()).parse().ok(),
        rest => rest.cloned().map(Uri::from),
    }
    .unwrap_or_default()
}

/// RFC 9113, section 8.2.3.
fn join_cookies(headers: &mut HeaderMap) {
    let crumbs: Vec<_> = headers.get_all(header::COOKIE).iter().map(|c| c.as_bytes()).collect();
    if crumbs.len() > 1
        && let Ok(joined) = HeaderValue::from_bytes(&crumbs.join(&b"; "[..]))
    {
        headers.insert(header::COOKIE, joined);
    }
}

pub(super) fn prepare_response(head: &mut response::Parts, via: &ViaHeader) {
    let asks_for_websocket =
        head.status == StatusCode::UPGRADE_REQUIRED && upgrades_to_websocket(&head.headers);
    remove_hop_by_hop(&mut head.headers, Direction::Down);
    normalize_content_length(head);
    if asks_for_websocket {
        add_websocket_upgrade(&mut head.headers);
    }
    via.add_to(&mut head.headers, head.version);
    head.version = Version::HTTP_11;
}

/// Leaves at most one length, and none on a 204 (RFC 9110, section 8.6). HTTP/2 clients require this.
fn normalize_content_length(head: &mut response::Parts) {
    let is_number = |text: &[u8]| !text.is_empty() && text.iter().all(u8::is_ascii_digit);
    let may_have_one = head.status != StatusCode::NO_CONTENT;
    let mut lines = head.headers.get_all(header::CONTENT_LENGTH).iter();
    let Some(first) = lines.next() else { return };
    if may_have_one && is_number(first.as_bytes()) && lines.next().is_none() {
        return;
    }
    let length = list(&head.headers, header::CONTENT_LENGTH).next();
    match length.filter(|_| may_have_one).and_then(|length| length.parse::<u64>().ok()) {
        Some(length) => head.headers.insert(header::CONTENT_LENGTH, length.into()),
        None => head.headers.remove(header::CONTENT_LENGTH),
    };
}

/// Some servers merge a request's trailers into its head, which was authorized without them.
pub(super) fn prepare_trailers(trailers: &mut HeaderMap, direction: Direction) {
    remove_hop_by_hop(trailers, direction);
    if direction == Direction::Up {
        let overrides = trailers.keys().filter(|name| Overrides::is_override_header(name));
        for name in overrides.cloned().collect::<Vec<_>>() {
            trailers.remove(name);
        }
    }
}

/// Removes hop-by-hop headers, and from a response the headers that only Egret may send.
fn remove_hop_by_hop(headers: &mut HeaderMap, direction: Direction) {
    // Programs rely on these headers to tell the proxy's own responses from an origin's.
    let forges_status = direction == Direction::Down
        && list(headers, HeaderName::from_static("proxy-status")).any(|member| {
            let proxy = member.split(';').next().unwrap_or(member);
            proxy.trim_matches(['"', ' ']).eq_ignore_ascii_case("egret")
        });
    let is_chunked = headers.contains_key(header::TRANSFER_ENCODING);
    let present = list(headers, header::CONNECTION).filter(|name| headers.contains_key(*name));
    let named: foldhash::HashSet<HeaderName> = present.flat_map(str::parse).collect();
    let must_remove = |name: &HeaderName| {
        steps::count(name.as_str().len());
        match name.as_str() {
            "proxy-status" if forges_status => true,
            "content-length" if is_chunked => true,
            text if direction == Direction::Down && text.starts_with("egret-") => true,
            text => HOP_BY_HOP.contains(&text) || named.contains(name),
        }
    };
    if headers.keys().any(must_remove) {
        remove_in_order(headers, must_remove);
    }
}

/// Removes the checksums of a body whose bytes the proxy changes.
pub(super) fn remove_body_digests(headers: &mut HeaderMap) {
    remove_in_order(headers, |name| {
        let name = name.as_str();
        matches!(
            name,
            "content-md5"
                | "content-digest"
                | "repr-digest"
                | "digest"
                | "x-goog-hash"
                | "x-ms-content-crc64"
                | "x-amz-crc32"
        ) || name.starts_with("x-amz-checksum-")
    });
}

/// CGI and servers like it read `_` and `.` in a header's name as `-`.
pub(super) fn is_spelling_of(name: &HeaderName, other: &HeaderName) -> bool {
    let fold = |byte: u8| if byte.is_ascii_alphanumeric() { byte } else { b'-' };
    name.as_str().bytes().map(fold).eq(other.as_str().bytes().map(fold))
}

/// `HeaderMap::remove` moves the last header into the gap, and some origins depend on the order.
pub(super) fn remove_in_order(headers: &mut HeaderMap, must_remove: impl Fn(&HeaderName) -> bool) {
    let mut kept = HeaderMap::with_capacity(headers.keys_len() + 2);
    let mut current = None;
    for (name, value) in headers.drain() {
        // Only the first value of a header comes with the name.
        if name.is_some() {
            current = name.filter(|name| !must_remove(name));
        }
        if let Some(name) = &current {
            kept.append(name, value);
        }
    }
    *headers = kept;
}

pub(super) fn memory_cost(head: &request::Parts) -> u64 {
    let target = head.uri.path_and_query().map_or(0, |target| target.as_str().len());
    cost::head(target, &head.headers)
}

/// About how many bytes these headers take on the wire.
pub(super) fn size(headers: &HeaderMap) -> usize {
    headers.iter().map(|(name, value)| name.as_str().len() + value.len() + ": \r\n".len()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names_kept(fields: &[(&'static str, &'static str)], direction: Direction) -> String {
        let mut headers = HeaderMap::new();
        for (name, value) in fields {
            headers.append(*name, HeaderValue::from_static(value));
        }
        remove_hop_by_hop(&mut headers, direction);
        headers.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn every_line_of_a_removed_header_goes_and_the_rest_keep_their_order() {
        let fields = [
            ("a", "1"),
            ("a", "2"),
            ("b", "1"),
            ("b", "2"),
            ("connection", " B ,, no such"),
            ("connection", "d"),
            ("egret-reason", "x"),
            ("proxy-status", "other, \"Egret\"; error=x"),
            ("content-length", "1"),
            ("transfer-encoding", "chunked"),
            ("d", "1"),
            ("c", "1"),
        ];
        assert_eq!(names_kept(&fields, Direction::Up), "a a egret-reason proxy-status c");
        assert_eq!(names_kept(&fields, Direction::Down), "a a c");
    }

    #[test]
    fn a_long_connection_header_is_read_once_for_all_the_fields() {
        let names: Vec<_> = (0..9000).map(|number| format!("h{number}")).collect();
        let field = |name: &String| (name.parse().unwrap(), HeaderValue::from_static("1"));
        let mut headers: HeaderMap = names[8500..].iter().map(field).collect();
        headers.insert(header::CONNECTION, names.join(",").try_into().unwrap());
        let bytes = size(&headers);
        let steps = steps::measure(|| remove_hop_by_hop(&mut headers, Direction::Up));
        assert!(headers.is_empty());
        assert!(steps <= 2 * bytes, "{steps} steps for {bytes} bytes");
    }
}
