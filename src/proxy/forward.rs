//! Sending an allowed request to its origin.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use http::header::{CONNECTION, EXPECT, HeaderValue};
use http::{Method, Request, Response, StatusCode, Version, request};
use hyper::body::{Body, Incoming};
use hyper::ext::ReasonPhrase;
use hyper_util::rt::TokioIo;

use super::body::{Content, Download};
use super::exchange::Exchange;
use super::page::Page;
use super::refusal::Refusal;
use super::upload::Upload;
use super::{headers, secrecy};
use crate::audit::Outcome;
use crate::limits::Direction;
use crate::upstream::{Failure, Link, Offer, Scheme, Socket};

const MAX_TRIES: usize = 5;

/// An origin's connection after it has agreed to a WebSocket.
pub(super) struct Switched {
    pub exchange: Arc<Exchange>,
    pub origin: Socket,
    /// What the origin sent straight after its response.
    pub early: Bytes,
}

pub(super) async fn forward(
    exchange: Arc<Exchange>,
    mut head: request::Parts,
    body: Incoming,
) -> Result<(Response<Content>, Option<Switched>), Box<Page>> {
    if !headers::spend_hop(&mut head) {
        return Ok((last_hop(&exchange, &head.method), None));
    }
    let via = &exchange.connection.proxy.via;
    let offers_websocket =
        headers::names_websocket(&head.headers) && head.version == Version::HTTP_11;
    headers::prepare_request(&mut head, &body, &exchange.subject, exchange.target(), via);
    if offers_websocket {
        headers::add_websocket_upgrade(&mut head.headers);
    }
    // Heads count too: a URL or a header carries data as well as a body does.
    let path = head.uri.path_and_query().map_or(0, |path| path.as_str().len());
    let size = head.method.as_str().len() + path + headers::size(&head.headers);
    carry_head(&exchange, Direction::Up, size).await;

    // After the counting, which would tell the agent how long a secret is.
    secrecy::prepare_request(&mut head.headers, &exchange.secrets);

    let request = Request::from_parts(head, Upload::new(body, &exchange));
    // A parent proxy that was asked for a TRACE could echo its own credentials.
    let is_special = offers_websocket || request.method().as_str().eq_ignore_ascii_case("TRACE");
    let offer = if is_special { Offer::Http1 } else { Offer::Either };
    let (mut response, link) = match send(&exchange, request, offer).await {
        Ok(sent) => sent,
        Err(failure) => return Err(fail(&exchange, failure).await),
    };
    // Passed on, it would tell the client that its own token is wrong.
    if response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
        let parents = link.answering_parent().map(|parent| Failure::ParentLogin.blamed_on(parent));
        return Err(exchange.fail(parents.unwrap_or(Failure::Challenge)));
    }
    let switches = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    if !headers::has_plain_framing(response.headers())
        || switches && !(offers_websocket && headers::names_websocket(response.headers()))
    {
        return Err(exchange.fail(Failure::Garbled));
    }
    secrecy::prepare_response(&mut response, &exchange.secrets).map_err(|f| exchange.fail(f))?;
    let switched = if switches { Some(take_over(&exchange, &mut response).await?) } else { None };

    let (mut head, body) = response.into_parts();
    let phrase = head.extensions.get::<ReasonPhrase>().map_or(0, |phrase| phrase.as_bytes().len());
    carry_head(&exchange, Direction::Down, phrase + headers::size(&head.headers)).await;
    exchange.answered(head.status);
    headers::prepare_response(&mut head, via);
    if exchange.uploading.load(Relaxed) && !switches && exchange.connection.carrier.is_none() {
        // The upload may outlast this response, and no request can follow one that is cut short.
        exchange.connection.answers_early.store(true, Relaxed);
        head.headers.insert(CONNECTION, HeaderValue::from_static("close"));
    }
    let content = if switches {
        headers::add_websocket_upgrade(&mut head.headers);
        Bytes::new().into()
    } else {
        Content::Origin(Download::new(body, link, exchange, &head))
    };
    Ok((Response::from_parts(head, content), switched))
}

/// If the budget is spent this never returns: the connection is interrupted, and tells the client.
async fn carry_head(exchange: &Exchange, direction: Direction, size: usize) {
    if exchange.carry(direction, size).is_err() {
        std::future::pending().await
    }
}

/// An origin may close a link just as it is reused. The request then goes again on a new one, but
/// only if it was not sent, or the origin says that it did nothing, or it can do no harm twice.
async fn send(
    exchange: &Exchange,
    mut request: Request<Upload>,
    mut offer: Offer,
) -> Result<(Response<Incoming>, Link<Upload>), Failure> {
    let (pool, parent) = (&exchange.connection.proxy.pool, exchange.parent(&exchange.caller())?);
    let mut may_reuse = true;
    for _ in 0..MAX_TRIES {
        let take = || pool.take(&exchange.route(), &exchange.permit, parent.as_ref(), offer);
        let (mut link, is_reused) = match may_reuse.then(take).flatten() {
            Some(link) => (link, true),
            None => (Box::pin(open_link(exchange, offer)).await?, false),
        };
        if let Some(share) = link.share().filter(|_| !is_reused) {
            pool.keep(exchange.route(), share);
        }
        exchange.runs_over(&link.severance);
        let is_harmless = is_reused && request.method().is_safe() && request.body().is_end_stream();
        let spare = (is_harmless || link.is_multiplexed())
            .then(|| (head_of(&request), request.body().rewind()));
        let is_http1 = !link.is_multiplexed() && exchange.connection.carrier.is_none();
        if is_http1 && !request.body().is_end_stream() && request.headers().contains_key(EXPECT) {
            Upload::await_continue(&mut request);
        }
        let (error, unsent) = match link.send(request).await {
            Ok(response) => return Ok((response, link)),
            Err((error, _)) if error.is_parse() => return Err(Failure::Garbled),
            Err(failed) => failed,
        };
        let next_offer = link.declined(&error);
        let was_declined = next_offer.is_some();
        offer = next_offer.unwrap_or(offer);
        let spare = spare.filter(|_| is_harmless || was_declined);
        let again =
            || spare.and_then(|(head, body)| Some(Request::from_parts(head, body.upload()?)));
        let unsent = unsent.filter(|_| is_reused || link.is_multiplexed());
        (request, may_reuse) = (unsent.or_else(again).ok_or(Failure::Closed)?, was_declined);
    }
    Err(Failure::Closed)
}

async fn open_link(exchange: &Exchange, offer: Offer) -> Result<Link<Upload>, Failure> {
    let (trust, host) = (&exchange.connection.proxy.trust, exchange.target().host());
    let patience = exchange.caller().policy.settings.timeouts.connect;
    let for_urls = exchange.subject.scheme == Scheme::Http && offer == Offer::Either;
    let socket = exchange.dial(for_urls).await?;
    match exchange.subject.scheme {
        Scheme::Http => Link::over(socket).await,
        Scheme::Https => Link::secured(socket, host, trust, offer, patience).await,
    }
}

fn head_of(request: &Request<Upload>) -> request::Parts {
    let mut head = Request::new(()).into_parts().0;
    (head.method, head.uri) = (request.method().clone(), request.uri().clone());
    head.headers.clone_from(request.headers());
    head
}

/// Sending also fails when the request's own body does, which is no fault of the origin's.
async fn fail(exchange: &Exchange, failure: Failure) -> Box<Page> {
    match exchange.end(failure.outcome()) {
        // The connection is being interrupted, and tells the client.
        Outcome::Refused => std::future::pending().await,
        Outcome::ClientAborted => {
            let explanation =
                Refusal::malformed("its body is cut short or badly framed").explain(None);
            exchange.abandon(Outcome::ClientAborted, explanation)
        }
        _ => exchange.fail(failure),
    }
}

async fn take_over(
    exchange: &Arc<Exchange>,
    response: &mut Response<Incoming>,
) -> Result<Switched, Box<Page>> {
    let upgraded = hyper::upgrade::on(response).await.ok();
    let parts = upgraded.and_then(|upgraded| upgraded.downcast::<TokioIo<Socket>>().ok());
    let parts = parts.ok_or_else(|| exchange.fail(Failure::Closed))?;
    let early = Bytes::copy_from_slice(&parts.read_buf);
    Ok(Switched { exchange: Arc::clone(exchange), origin: parts.io.into_inner(), early })
}

/// The answer when `Max-Forwards` runs out here. TRACE is not echoed: it would show credentials.
fn last_hop(exchange: &Exchange, method: &Method) -> Response<Content> {
    let mut response = Response::new(Bytes::new().into());
    if method == Method::TRACE {
        *response.status_mut() = StatusCode::NOT_IMPLEMENTED;
    }
    exchange.answered(response.status());
    exchange.end(Outcome::Completed);
    response
}
