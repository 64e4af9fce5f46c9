//! `egret health`: a readiness probe for container images that have no HTTP client.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::Context as _;
use clap::Args;
use serde_json::json;

use super::{CommandResult, Context, DENIED, SUCCESS};
use crate::config::parse_listen_address;
use crate::sys::interfaces::connectable_address;

const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_RESPONSE_BYTES: u64 = 4096;

#[derive(Args)]
pub(super) struct Health {
    /// The admin listener to query. If this is given, the policy is not read [default: proxy.admin]
    #[arg(value_name = "ADDR", value_parser = parse_listen_address)]
    admin: Option<SocketAddr>,
}

impl Health {
    pub(super) fn run(self, context: &Context) -> CommandResult {
        let admin = connectable_address(self.admin.map_or_else(|| find_admin(context), Ok)?);
        let state = query_readiness(admin)
            .unwrap_or_else(|error| format!("no answer from {admin}: {error}"));
        let is_ready = state == "ready";
        context.result(&json!({ "ready": is_ready, "state": state }), &state)?;
        if is_ready { SUCCESS } else { Ok(DENIED.into()) }
    }
}

/// A proxy keeps serving when its policy file becomes invalid, so an invalid file must not make the
/// proxy look unhealthy.
fn find_admin(context: &Context) -> anyhow::Result<SocketAddr> {
    let last_bound = context.paths(None).recorded_admin_address();
    match context.policy().map(|policy| policy.settings.admin) {
        Ok(Some(admin)) if admin.port() != 0 => Ok(admin),
        Ok(admin) => admin
            .and(last_bound)
            .context("there is no admin listener to query: set proxy.admin to an address like \"127.0.0.1:9128\""),
        Err(error) => Ok(last_bound.ok_or(error)?),
    }
}

/// Returns the one-word body of `/readyz`. The listener closes the connection after the response.
fn query_readiness(admin: SocketAddr) -> io::Result<String> {
    let mut stream = TcpStream::connect_timeout(&admin, TIMEOUT)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    let request = format!("GET /readyz HTTP/1.1\r\nHost: {admin}\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes())?;
    let response = io::read_to_string(stream.take(MAX_RESPONSE_BYTES))?;
    let is_word = |body: &&str| body.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    let body = response.split_once("\r\n\r\n").map(|(_, body)| body.trim());
    let word = body.filter(|body| !body.is_empty()).filter(is_word).map(str::to_owned);
    word.ok_or_else(|| io::Error::other("the server is not an admin listener of an Egret proxy"))
}
