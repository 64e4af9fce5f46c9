//! Reaching an origin through the proxy of `proxy.upstream`.

use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::dial::connect;
use super::{Failure, Offer, Path, Resolver, Socket, Trust};
use crate::config::Settings;
use crate::policy::{Host, Permit, Target};
use crate::secrets::Parent;
use crate::wire::Wire;

const MAX_HEAD: usize = 16 << 10;

/// What it takes to reach a parent.
#[derive(Clone, Copy)]
pub(crate) struct Means<'a> {
    pub resolver: &'a Resolver,
    pub trust: &'a Trust,
    pub settings: &'a Settings,
}

impl Means<'_> {
    /// A connection on which to ask for whole URLs, or else a tunnel. Many parents open no tunnel
    /// to port 80, but one that is asked for a URL resolves the name again.
    pub(crate) async fn dial(
        self,
        parent: &Arc<Parent>,
        permit: &Permit,
        for_urls: bool,
        via: &str,
    ) -> Result<Socket, Failure> {
        let for_urls = for_urls && !parent.pins_address;
        let mut wire = self.reach(parent).await.map_err(|failure| failure.blamed_on(parent))?;
        if !for_urls {
            let destination = destination(parent, permit);
            let asking = Self::ask(parent, &mut wire, &destination, via);
            let answer = timeout(self.settings.timeouts.connect, asking).await;
            match answer.map_err(|_| Failure::ConnectTimeout)? {
                Some(200..300) => parent.report(None),
                Some(407) => return Err(Failure::ParentLogin.blamed_on(parent)),
                Some(500..) => return Err(Failure::ParentFailed),
                Some(_) => return Err(Failure::ParentRefused),
                None => return Err(Failure::ParentGarbled.blamed_on(parent)),
            }
        }
        let urls_of = for_urls.then(|| Box::new(permit.target().clone()));
        let path = Path::Parent { parent: Arc::clone(parent), urls_of };
        Ok(Socket { wire, path, severance: Default::default() })
    }

    /// The parent is the operator's choice, so no guard judges its address.
    pub(crate) async fn reach(self, parent: &Parent) -> Result<Wire, Failure> {
        let (address, patience) = (&parent.url.address, self.settings.timeouts.connect);
        let found = self.resolver.resolve(address.host(), self.settings).await;
        let found = found.map_err(|_| Failure::ParentUnknown)?;
        let stream = connect(&found, address.port(), patience).await;
        let mut wire = Wire::Tcp(stream.map_err(|_| Failure::ParentUnreachable)?);
        if parent.url.is_tls {
            let securing = self.trust.secure(&mut wire, address.host(), Offer::Http1);
            let secured = Box::pin(timeout(patience, securing)).await;
            secured.ok().and_then(Result::ok).ok_or(Failure::ParentTls)?;
        }
        Ok(wire)
    }

    /// The final status of a CONNECT.
    async fn ask(parent: &Parent, wire: &mut Wire, target: &Target, via: &str) -> Option<u16> {
        let mut head = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n").into_bytes();
        let login =
            parent.login.iter().map(|login| ("Proxy-Authorization: ", login.value.as_bytes()));
        for (name, value) in login.chain([("Via: ", via.as_bytes())]) {
            head.extend([name.as_bytes(), value, b"\r\n"].concat());
        }
        head.extend(b"\r\n");
        wire.write_all(&head).await.and(wire.flush().await).ok()?;
        loop {
            match read_status(wire).await? {
                100 | 102..200 => {}
                status => return Some(status),
            }
        }
    }
}

/// The head is read byte by byte, as the origin's words may follow it.
async fn read_status(wire: &mut Wire) -> Option<u16> {
    let mut head = Vec::new();
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") && head.len() < MAX_HEAD {
        head.push(wire.read_u8().await.ok()?);
    }
    let mut fields = [httparse::EMPTY_HEADER; 100];
    let mut response = httparse::Response::new(&mut fields);
    response.parse(&head).ok()?.is_complete().then_some(response.code?)
}

/// What the parent is to open a tunnel to.
fn destination(parent: &Parent, permit: &Permit) -> Target {
    let (target, pinned) =
        (permit.target(), permit.addresses().first().filter(|_| parent.pins_address));
    pinned.map_or_else(|| target.clone(), |&ip| Target::new(Host::Address(ip), target.port()))
}

impl Failure {
    /// Tells the operator of it, as no request will get past it.
    pub(crate) fn blamed_on(self, parent: &Parent) -> Self {
        parent.report(Some(self.cause()));
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Policy;

    #[test]
    fn with_pin_address_it_is_given_what_was_judged() {
        let policy = Policy::parse("{ agents: { a: { tools: { allowed: ['web'] } } } }").unwrap();
        let (rights, target) = (policy.rights("a", None).unwrap(), "a.test:443".parse().unwrap());
        let pass = rights.judge_name(&target).unwrap();
        let permit = rights.judge_addresses(&pass, &target, &["8.8.8.8".parse().unwrap()]).unwrap();
        for (pins_address, expected) in [(false, "a.test:443"), (true, "8.8.8.8:443")] {
            let url = crate::config::ProxyUrl::parse("http://parent.test").unwrap().0;
            let parent = Parent::new(url, None, pins_address);
            assert_eq!(destination(&parent, &permit).to_string(), expected);
        }
    }
}
