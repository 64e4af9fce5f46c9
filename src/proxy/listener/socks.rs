//! The SOCKS5 handshake. It ends in a request for a tunnel, like any CONNECT.

use http::{HeaderValue, Method};
use tokio::io::AsyncWriteExt;

use crate::audit::Via;
use crate::identity::Peer;
use crate::policy::{Denial, Detail, Target};
use crate::protocol::socks::{AuthMethod, LOGIN_ACCEPTED, ParseError, Parser, Step};
use crate::proxy::authz::{Authorizer, Credentials, ProxyRequest};
use crate::proxy::conn::read_some;
use crate::proxy::reject::ErrorFormat;
use crate::tls::MaybeTls;

/// A handshake that fails gives a malformed request, so that it is recorded like any other.
/// Bytes that the client sent after its request are left in `bytes`.
pub(super) async fn handshake(
    authorizer: &Authorizer,
    peer: &Peer,
    stream: &mut MaybeTls,
    bytes: &mut Vec<u8>,
) -> ProxyRequest {
    let mut handshake = Handshake { stream, bytes, step: Step::Greeting, login: None };
    let target = handshake.run(authorizer, peer).await.map_err(Denial::bad_request);
    let mut request = ProxyRequest::implicit_tunnel(Via::Socks5, target);
    request.info.method = request.info.target.is_some().then_some(Method::CONNECT);
    request.info.error_format = ErrorFormat::Socks(handshake.step);
    request.credentials = Credentials::Header(handshake.login);
    request
}

struct Handshake<'a> {
    stream: &'a mut MaybeTls,
    bytes: &'a mut Vec<u8>,
    step: Step,
    login: Option<HeaderValue>,
}

impl Handshake<'_> {
    async fn run(&mut self, authorizer: &Authorizer, peer: &Peer) -> Result<Target, Detail> {
        let method = self.read(|parser| parser.greeting()).await?;
        self.write(method.to_bytes()).await?;
        if method == AuthMethod::Password {
            self.step = Step::Login;
            self.login = self.read(|parser| parser.login()).await?;
            // This is the only step at which a client can be told that its password is wrong.
            if !authorizer.accepts_login(peer, self.login.as_ref()).await {
                return Err(Detail::SocksLoginRejected);
            }
            self.write(LOGIN_ACCEPTED).await?;
        }
        self.step = Step::Request;
        self.read(|parser| parser.request()).await
    }

    async fn read<T>(
        &mut self,
        parse: fn(&mut Parser<'_>) -> Result<T, ParseError>,
    ) -> Result<T, Detail> {
        loop {
            let mut parser = Parser(self.bytes);
            match parse(&mut parser) {
                Ok(message) => {
                    *self.bytes = parser.0.to_vec();
                    return Ok(message);
                }
                Err(ParseError::Invalid(detail)) => return Err(detail),
                Err(ParseError::Incomplete) => {}
            }
            if read_some(self.stream, self.bytes).await.unwrap_or(0) == 0 {
                return Err(Detail::SocksIncomplete);
            }
        }
    }

    async fn write(&mut self, reply: [u8; 2]) -> Result<(), Detail> {
        let written = self.stream.write_all(&reply).await.and(self.stream.flush().await);
        written.or(Err(Detail::SocksIncomplete))
    }
}
