//! A client of the API.

use std::net::{SocketAddr, TcpStream};

use super::{Message, Proxy, RawConn, TestDir, Token, Value, json, merged};

#[derive(Clone)]
pub struct ApiClient {
    pub address: SocketAddr,
    pub key: String,
}

/// Adds `proxy.api` to a policy.
pub fn with_api(policy: Value) -> Value {
    merged(policy, json!({ "proxy": { "api": "127.0.0.1:0" } }))
}

impl TestDir {
    pub fn api_key(&self, flags: &str) -> String {
        self.json(&format!("api-key create {flags}"))["key"].as_str().unwrap().to_owned()
    }
}

impl Proxy {
    /// Creates a key with these `flags`, for this proxy's API.
    pub fn api(&self, flags: &str) -> ApiClient {
        ApiClient { address: self.address_after("API at "), key: self.api_key(flags) }
    }
}

impl ApiClient {
    /// `request` is a method and a path. A null `body` is not sent.
    pub fn text_of(&self, request: &str, body: &Value) -> String {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let Self { address, key } = self;
        format!(
            "{request} HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {key}\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
    }

    #[track_caller]
    pub fn send(&self, request: &str, body: Value) -> Message {
        RawConn::new(TcpStream::connect(self.address).unwrap())
            .send(self.text_of(request, &body))
            .message()
    }

    #[track_caller]
    pub fn call(&self, request: &str, body: Value) -> Value {
        let answer = self.send(request, body);
        assert!([200, 201].contains(&answer.status()), "{request}: {}", answer.body);
        answer.json()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.call(&format!("GET {path}"), Value::Null)
    }

    /// Mints a token, for the agent `a` unless `request` names another.
    #[track_caller]
    pub fn mint(&self, request: Value) -> Token {
        Token::from(&self.call("POST /v1/tokens", merged(json!({ "agent": "a" }), request)))
    }
}
