//! The request that a person means by a URL and an optional method, in `check` and policy tests.

use std::net::IpAddr;

use http::header::{CONTENT_TYPE, HeaderValue};
use http::request::Parts;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::content::{Body, Request};
use crate::policy::{
    Allow, AwsSignature, Denial, Facts, Inspected, Inspection, Overrides, Placement, Protocol,
    RequestFacts, RequestPath, Rights, Scheme, Target, TargetError, TextGlob,
};

/// A client escapes these, and all that is not ASCII, in the URL that a person gives it.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

/// The well-known ports of protocols that begin with neither TLS nor HTTP: FTP, SSH, Telnet, SMTP,
/// POP3, IMAP, LDAP, rsync, SQL Server, MQTT, MySQL, PostgreSQL, AMQP, Redis, git and memcached.
const OTHER_PROTOCOL_PORTS: [u16; 17] =
    [21, 22, 23, 25, 587, 110, 143, 389, 873, 1433, 1883, 3306, 5432, 5672, 6379, 9418, 11211];

pub(crate) struct SimulatedRequest {
    pub method: String,
    pub scheme: Scheme,
    is_url: bool,
    path: RequestPath,
    overrides: Option<Overrides>,
    inspected: Inspected,
}

/// What a person says about a request.
#[derive(Clone, Copy, Default)]
pub(crate) struct Description<'a> {
    pub url: &'a str,
    pub method: Option<&'a str>,
    /// It is taken to be sent as `application/json`.
    pub body: Option<&'a [u8]>,
}

impl SimulatedRequest {
    /// The default method is CONNECT if the proxy would not see the request, POST if there is a body,
    /// and otherwise GET. `body_limit` is `proxy.limits.inspectedBody`.
    pub(crate) fn new(description: Description<'_>, rights: &Rights, body_limit: usize) -> Self {
        let Description { url, method, body } = description;
        let (scheme, rest) = url.trim().split_once("://").unwrap_or(("", url.trim()));
        let rest = rest.split('#').next().unwrap_or(rest);
        let (rest, query) =
            rest.split_once('?').map_or((rest, None), |(rest, query)| (rest, Some(query)));
        let path = rest.find('/').map(|start| &rest[start..]);
        let is_plain = scheme.eq_ignore_ascii_case("http");
        let is_url = path.is_some() || !scheme.is_empty();
        let is_visible =
            is_plain || is_url && url.parse().is_ok_and(|target| rights.should_intercept(&target));
        let method = method.unwrap_or(match (is_visible, body) {
            (false, _) => "CONNECT",
            (true, Some(_)) => "POST",
            (true, None) => "GET",
        });
        let mut request = Self {
            method: method.trim().to_ascii_uppercase(),
            scheme: if is_plain { Scheme::Http } else { Scheme::Https },
            is_url,
            path: RequestPath::new(path.unwrap_or("/")),
            overrides: Overrides::find(&Default::default(), query),
            inspected: Inspected::default(),
        };
        if let Ok(target) = url.trim().parse() {
            let inspection = rights.inspection(&request.facts(&target));
            request.inspect(&inspection, &target, query, body.unwrap_or_default(), body_limit);
        }
        request
    }

    fn inspect(
        &mut self,
        inspection: &Inspection,
        target: &Target,
        query: Option<&str>,
        bytes: &[u8],
        limit: usize,
    ) {
        let Some(head) = self.head(query) else { return };
        let body = Body { bytes, length: Some(bytes.len() as u64) };
        let request =
            Request { head: &head, target, link: &|_| None, body, limit, reserve: &|_| true };
        self.inspected = super::run::inspect(inspection, request).facts;
        // A person means a request that an SDK has signed as the secret requires.
        if let Some(Placement::Aws(scope)) =
            inspection.signer.as_ref().map(|secret| &secret.placement)
        {
            let first =
                |names: &[TextGlob]| names.first().map(TextGlob::to_string).unwrap_or_default();
            let (service, region) = (first(&scope.services), first(&scope.regions));
            self.inspected.signature =
                Some(Ok(AwsSignature { service, region, payload_hash: String::new() }));
        }
    }

    fn head(&self, query: Option<&str>) -> Option<Parts> {
        let url =
            [Some(self.path.as_str()), query].into_iter().flatten().collect::<Vec<_>>().join("?");
        let request = http::Request::builder()
            .method(&*self.method)
            .uri(utf8_percent_encode(&url, ESCAPED).to_string())
            .header(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Some(request.body(()).ok()?.into_parts().0)
    }

    pub(crate) fn request(&self) -> Option<RequestFacts<'_>> {
        let Self { method, path, overrides, inspected, .. } = self;
        let (overrides, inspected) = (overrides.as_ref(), Some(inspected));
        (method != "CONNECT").then_some(RequestFacts { method, path, overrides, inspected })
    }

    /// Decides on this request. `addresses` is `None` for the decision before the look-up.
    pub(crate) fn authorize(
        &self,
        rights: &Rights,
        target: Result<&Target, &TargetError>,
        addresses: Option<&[IpAddr]>,
    ) -> Result<Allow, Denial> {
        let target = target.map_err(|error| rights.deny_malformed((*error).into()))?;
        let protocol = self.implied_protocol(target);
        rights.authorize(&Facts { addresses, protocol, ..self.facts(target) })
    }

    /// The protocol that a bare `host:port` implies, if its port is well known.
    fn implied_protocol(&self, target: &Target) -> Option<&'static Protocol> {
        let is_tunnel = !self.is_url && self.request().is_none();
        (is_tunnel && OTHER_PROTOCOL_PORTS.contains(&target.port())).then_some(&Protocol::Other)
    }

    /// The facts of this request before its name is looked up.
    pub(crate) fn facts<'a>(&'a self, target: &'a Target) -> Facts<'a> {
        Facts { scheme: self.scheme, request: self.request(), ..Facts::new(target) }
    }
}
