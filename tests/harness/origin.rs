//! A listening socket that acts as an origin server.

use std::io::ErrorKind;
use std::net::{TcpListener, TcpStream};

use super::{RawConn, eventually};

pub struct Origin {
    listener: TcpListener,
    pub port: u16,
}

impl Origin {
    pub fn new() -> Self {
        Self::at("127.0.0.1").unwrap()
    }

    pub fn at(address: &str) -> std::io::Result<Self> {
        Self::at_port(address, 0)
    }

    /// A fixed port is only for a test that has a network namespace of its own.
    pub fn at_port(address: &str, port: u16) -> std::io::Result<Self> {
        let listener = TcpListener::bind((address, port))?;
        listener.set_nonblocking(true)?;
        Ok(Self { port: listener.local_addr()?.port(), listener })
    }

    /// Returns `ok.test:PORT`, with this origin's port.
    pub fn target(&self) -> String {
        format!("ok.test:{}", self.port)
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.target())
    }

    #[track_caller]
    pub fn accept(&self) -> RawConn {
        RawConn::new(eventually("a connection to the origin", || self.try_accept()))
    }

    #[track_caller]
    pub fn assert_no_connection(&self) {
        assert!(self.try_accept().is_none(), "the origin was dialled");
    }

    fn try_accept(&self) -> Option<TcpStream> {
        match self.listener.accept() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            accepted => Some(accepted.unwrap().0).inspect(|s| s.set_nonblocking(false).unwrap()),
        }
    }

    /// Passes every later connection to `serve`, each on its own thread.
    pub fn serve_with(&self, serve: impl Fn(TcpStream) + Clone + Send + 'static) {
        let listener = self.listener.try_clone().unwrap();
        listener.set_nonblocking(false).unwrap();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let serve = serve.clone();
                std::thread::spawn(move || serve(stream));
            }
        });
    }

    /// Answers every later request with `hello`.
    pub fn serve(&self) {
        self.serve_with(|stream| {
            let mut conn = RawConn::new(stream);
            while conn.try_message().is_some() && conn.try_send(HELLO).is_ok() {}
        });
    }
}

pub(super) const HELLO: &str = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello";
