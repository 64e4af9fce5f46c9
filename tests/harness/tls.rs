//! ClientHello builders, and TLS clients and origins that use a CA created for one test.

use std::io::{self, BufReader};
use std::net::TcpStream;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::ConfigBuilder;
use rustls::client::WantsClientCert;
use rustls::crypto::{CryptoProvider, SupportedKxGroup};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
};

use super::RawConn;

fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

/// Returns a ClientHello for `name`. If `name` is an IP address, the message has no SNI.
pub fn client_hello(name: &str) -> Vec<u8> {
    let name = name.to_owned().try_into().unwrap();
    let mut client = ClientConnection::new(client_config("", "http/1.1"), name).unwrap();
    let mut bytes = Vec::new();
    client.write_tls(&mut bytes).unwrap();
    bytes
}

/// Splits a ClientHello into TLS records of `size` bytes.
pub fn split_into_records(hello: &[u8], size: usize) -> Vec<u8> {
    let record = |part: &[u8]| [&hello[..3], &(part.len() as u16).to_be_bytes(), part].concat();
    hello[5..].chunks(size).flat_map(record).collect()
}

pub type Client = RawConn<StreamOwned<ClientConnection, TcpStream>>;
pub type Server = RawConn<StreamOwned<ServerConnection, TcpStream>>;

/// Returns a client config that trusts `roots`, in PEM, and offers `protocol` through ALPN.
pub fn client_config(roots: &str, protocol: &str) -> Arc<ClientConfig> {
    client_config_with_cert(None, roots, protocol)
}

/// Like [`client_config`], with an optional client certificate.
pub fn client_config_with_cert(
    own: Option<&Identity>,
    roots: &str,
    protocol: &str,
) -> Arc<ClientConfig> {
    let config = trusting(roots, provider());
    let mut config = match own.map(|own| own.pem.each_ref().map(String::as_bytes)) {
        None => config.with_no_client_auth(),
        Some([certificate, key]) => {
            let chain = vec![PemObject::from_pem_slice(certificate).unwrap()];
            config.with_client_auth_cert(chain, PemObject::from_pem_slice(key).unwrap()).unwrap()
        }
    };
    config.alpn_protocols = vec![protocol.into()];
    Arc::new(config)
}

/// Returns a client config that offers only these key exchanges, in this order.
pub fn client_config_with_groups(
    roots: &str,
    groups: &[&'static dyn SupportedKxGroup],
) -> ClientConfig {
    let provider =
        CryptoProvider { kx_groups: groups.to_vec(), ..Arc::unwrap_or_clone(provider()) };
    trusting(roots, provider.into()).with_no_client_auth()
}

fn trusting(
    roots: &str,
    provider: Arc<CryptoProvider>,
) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(CertificateDer::pem_slice_iter(roots.as_bytes()).flatten());
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    builder.unwrap().with_root_certificates(store)
}

/// Performs a client handshake with the server `name`.
pub fn connect(conn: RawConn, name: &str, config: Arc<ClientConfig>) -> io::Result<Client> {
    let mut stream = conn.0.into_inner();
    let mut client = ClientConnection::new(config, name.to_owned().try_into().unwrap()).unwrap();
    client.complete_io(&mut stream)?;
    Ok(RawConn(BufReader::new(StreamOwned::new(client, stream))))
}

/// A certificate for `ok.test` and `no.test`, and the CA that signed it.
#[derive(Clone)]
pub struct Identity {
    pub ca_pem: String,
    /// The leaf's certificate and key, in PEM.
    pub pem: [String; 2],
    /// The leaf's public key, in DER.
    pub public_key: Vec<u8>,
    config: ServerConfig,
}

impl Identity {
    pub fn new() -> Self {
        Self::with(|_| {})
    }

    /// Creates an identity with this common name and no subject alternative names.
    pub fn named(name: &str) -> Self {
        Self::with(|leaf| {
            leaf.subject_alt_names.clear();
            leaf.distinguished_name.push(DnType::CommonName, name);
        })
    }

    pub fn with(change: impl FnOnce(&mut CertificateParams)) -> Self {
        let new_key = || KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let mut ca = CertificateParams::default();
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        ca.distinguished_name.push(DnType::CommonName, "Test authority");
        let ca = CertifiedIssuer::self_signed(ca, new_key()).unwrap();
        let mut leaf =
            CertificateParams::new(["ok.test".to_owned(), "no.test".to_owned()]).unwrap();
        leaf.use_authority_key_identifier_extension = true;
        change(&mut leaf);
        let key = new_key();
        let leaf = leaf.signed_by(&key, &ca).unwrap();
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![leaf.der().clone()], key.serialize_der().try_into().unwrap());
        Self {
            ca_pem: ca.pem(),
            pem: [leaf.pem(), key.serialize_pem()],
            public_key: rcgen::PublicKeyData::subject_public_key_info(&key),
            config: config.unwrap(),
        }
    }

    /// `protocols` is a comma-separated ALPN list, with the preferred protocol first.
    pub fn server_config(&self, protocols: &str) -> Arc<ServerConfig> {
        let mut config = self.config.clone();
        config.alpn_protocols = protocols.split(',').map(Vec::from).collect();
        Arc::new(config)
    }

    pub fn accept(&self, stream: TcpStream) -> Server {
        accept(stream, Arc::new(self.config.clone()))
    }
}

/// Performs a server handshake. If the handshake fails, the next read fails too.
pub fn accept(stream: TcpStream, config: Arc<ServerConfig>) -> Server {
    let mut server = ServerConnection::new(config).unwrap();
    let mut stream = RawConn::new(stream).0.into_inner();
    let _ = server.complete_io(&mut stream);
    RawConn(BufReader::new(StreamOwned::new(server, stream)))
}
