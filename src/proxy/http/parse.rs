//! Reading an HTTP request head into a [`ProxyRequest`]. Each form of request has one function.

use std::sync::Arc;

use http::request::Parts;
use http::{Method, Version, header};

use super::headers::{self, ViaHeader};
use crate::audit::Via;
use crate::policy::{Denial, DenyReason, Detail, Overrides, RequestPath, Scheme, Target};
use crate::proxy::authz::{Credentials, ProxyRequest};
use crate::proxy::conn::RefusedTunnel;
use crate::proxy::exchange::Exchange;
use crate::proxy::record::RequestInfo;
use crate::proxy::reject::ErrorFormat;

pub(super) const MAX_HEADERS: usize = 512;

/// `CONNECT host:port`.
pub(super) fn connect(head: &Parts, via: &ViaHeader) -> ProxyRequest {
    let info = RequestInfo {
        received_via: headers::received_via(&head.headers),
        ..RequestInfo::new(Via::Connect)
    };
    parse(head, via, info, credentials(head), |info| {
        let authority = head.uri.authority().filter(|_| head.uri.scheme().is_none());
        let authority = authority.ok_or(Denial::bad_request(Detail::ConnectWithUrl))?;
        info.target = Some(Target::from_connect(authority.as_str())?);
        let has_body = head.headers.get(header::CONTENT_LENGTH).is_some_and(|length| length != "0")
            || head.headers.contains_key(header::TRANSFER_ENCODING);
        if has_body { Err(Denial::bad_request(Detail::ConnectWithBody)) } else { Ok(()) }
    })
}

/// A request whose target is an absolute URL. Its `Host` header is ignored.
pub(super) fn absolute_form(head: &Parts, via: &ViaHeader) -> ProxyRequest {
    parse(head, via, RequestInfo::new(Via::Http), credentials(head), |info| {
        let url = head.uri.scheme_str().zip(head.uri.authority());
        let (scheme, authority) = url.ok_or(Denial::bad_request(Detail::UrlRequired))?;
        let default_port = Target::default_port(scheme)?;
        info.target = Some(Target::from_authority(authority.as_str(), default_port)?);
        info.scheme = if default_port == 443 { Scheme::Https } else { Scheme::Http };
        Ok(())
    })
}

/// A request from a client that believes the proxy is the origin, and connected to it at `port`.
pub(super) fn origin_form(head: &Parts, port: u16, via: &ViaHeader) -> ProxyRequest {
    parse(head, via, RequestInfo::new(Via::Host), Credentials::Header(None), |info| {
        let host_header = head.headers.get(header::HOST).and_then(|host| host.to_str().ok());
        let authority = head.uri.authority().map(|authority| authority.as_str()).or(host_header);
        let authority = authority.filter(|_| head.method != Method::CONNECT);
        let authority = authority.ok_or(Denial::bad_request(Detail::MissingHost))?;
        let host = Target::from_authority(authority, port)?.host().clone();
        info.target = Some(Target::new(host, port));
        Ok(())
    })
}

/// A request inside `tunnel`.
pub(super) fn in_tunnel(tunnel: &Arc<Exchange>, head: &Parts, via: &ViaHeader) -> ProxyRequest {
    for_target(
        tunnel.target(),
        head,
        via,
        tunnel.inner_request(),
        Credentials::Tunnel(Arc::clone(tunnel)),
    )
}

/// A request inside a tunnel that leads nowhere, so the request must find its own way to the origin.
pub(super) fn in_refused_tunnel(
    tunnel: &RefusedTunnel,
    head: &Parts,
    via: &ViaHeader,
) -> ProxyRequest {
    let RefusedTunnel { target, scheme, authorization } = tunnel;
    let info = RequestInfo::in_tunnel(target, *scheme);
    for_target(target, head, via, info, Credentials::Header(authorization.clone()))
}

/// Every host that the request names must be `target`.
fn for_target(
    target: &Target,
    head: &Parts,
    via: &ViaHeader,
    info: RequestInfo,
    credentials: Credentials,
) -> ProxyRequest {
    parse(head, via, info, credentials, |info| {
        let port = target.port();
        let in_line = head.uri.authority().map(|a| Target::from_authority(a.as_str(), port));
        let in_header = head.headers.get(header::HOST).map(|host| {
            let host = host.to_str().map_err(|_| Denial::bad_request(Detail::NonAsciiHost))?;
            Ok::<_, Denial>(Target::from_authority(host, port)?)
        });
        let named = [in_line.transpose()?, in_header.transpose()?];
        let differs = |named: &&Target| match info.scheme {
            Scheme::Http => named.host() != target.host(),
            Scheme::Https => *named != target,
        };
        if let Some(other) = named.iter().flatten().find(differs) {
            info.target = Some(other.clone());
            return Err(DenyReason::HostMismatch.into());
        }
        if head.method == Method::CONNECT {
            return Err(Denial::with_detail(DenyReason::ProtocolNotAllowed, Detail::NestedTunnel));
        }
        if named == [None, None] && head.version != Version::HTTP_10 {
            return Err(Denial::bad_request(Detail::MissingHost));
        }
        Ok(())
    })
}

/// Does what every form has in common. `read_target` sets the target, or says what is wrong.
fn parse(
    head: &Parts,
    via: &ViaHeader,
    mut info: RequestInfo,
    credentials: Credentials,
    read_target: impl FnOnce(&mut RequestInfo) -> Result<(), Denial>,
) -> ProxyRequest {
    info.method = Some(head.method.clone());
    info.path =
        (head.method != Method::CONNECT).then(|| Arc::new(RequestPath::new(head.uri.path())));
    info.overrides = Overrides::find(&head.headers, head.uri.query()).map(Arc::new);
    info.error_format = ErrorFormat::accepted_by(&head.headers);
    let fault = read_target(&mut info).and_then(|()| check_head(head, via)).err();
    ProxyRequest { info, credentials, fault }
}

fn credentials(head: &Parts) -> Credentials {
    let mut values = head.headers.get_all(header::PROXY_AUTHORIZATION).iter();
    let first = values.next();
    if values.all(|other| Some(other) == first) {
        Credentials::Header(first.cloned())
    } else {
        Credentials::Conflicting
    }
}

fn check_head(head: &Parts, via: &ViaHeader) -> Result<(), Denial> {
    // Hyper applies this limit to HTTP/1, and `h2` has no such limit.
    if head.headers.len() > MAX_HEADERS {
        return Err(Denial::bad_request(Detail::HeadTooLarge));
    }
    if head.headers.get_all(header::HOST).iter().nth(1).is_some() {
        return Err(Denial::bad_request(Detail::RepeatedHost));
    }
    let path = head.uri.path();
    let has_valid_path = path.starts_with('/')
        || head.method == Method::CONNECT
        || head.method == Method::OPTIONS && path == "*";
    if !has_valid_path {
        return Err(Denial::bad_request(Detail::InvalidPath));
    }
    if !headers::has_plain_framing(&head.headers) {
        return Err(Denial::bad_request(Detail::UnsupportedTransferCoding));
    }
    if via.is_in(&head.headers) {
        return Err(Denial::with_detail(DenyReason::ProxyLoop, Detail::ViaLoop));
    }
    Ok(())
}
