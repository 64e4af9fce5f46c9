//! A certificate authority, and the certificates that it signs.

use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow, bail, ensure};
use ipnet::IpNet;
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    NameConstraints, PublicKeyData, SignatureAlgorithm,
};
use rustls::SignatureScheme;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::Signer;
use x509_parser::prelude::{GeneralName, X509Certificate};

use crate::policy::{Host, Pattern, Rule, RuleSet};
use crate::sys::pki::provider;

const HOUR: Duration = Duration::from_secs(60 * 60);
const CA_LIFETIME: Duration = Duration::from_secs(5 * 365 * 24 * 60 * 60);
pub(super) const LEAF_LIFETIME: Duration = Duration::from_secs(48 * 60 * 60);

pub(crate) struct CertificateAuthority {
    /// The CA's certificate, followed by those of its issuers, if any.
    pub(super) chain: Vec<CertificateDer<'static>>,
    pub subject: String,
    pub expires: Timestamp,
    /// The CA's name constraints. If there are none, the CA may sign for any host.
    pub permitted: Vec<Rule>,
    /// Set during the overlap of a rotation.
    pub successor: Option<Box<Successor>>,
    issuer: Issuer<'static, CaKey>,
}

pub(crate) struct Successor {
    /// When it starts to sign.
    pub from: Timestamp,
    pub authority: CertificateAuthority,
}

impl CertificateAuthority {
    /// Returns a new CA certificate and key, in PEM. Unless `permitted` is empty, clients trust the
    /// CA only for those hosts.
    pub(super) fn generate(permitted: &[Rule]) -> anyhow::Result<[String; 2]> {
        let mut params =
            params_with_validity(&format!("Egret CA {:08x}", rand::random::<u32>()), CA_LIFETIME);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        params.name_constraints =
            (!permitted.is_empty()).then(|| name_constraints(permitted)).transpose()?;
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        Ok([params.self_signed(&key)?.pem(), key.serialize_pem()])
    }

    pub(super) fn new(
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
    ) -> anyhow::Result<Self> {
        let ca_der = chain.first().context("there is no certificate")?;
        let certificate = x509_parser::parse_x509_certificate(ca_der)?.1;
        let may_sign = certificate.key_usage()?.is_none_or(|usage| usage.value.key_cert_sign());
        ensure!(certificate.is_ca() && may_sign, "the certificate may not sign others");
        let expires = Timestamp::from_second(certificate.validity().not_after.timestamp())?;
        ensure!(expires > Timestamp::now(), "the certificate expired on {expires}");
        let authority = Self {
            subject: certificate.subject().to_string(),
            expires,
            permitted: permitted_by(&certificate),
            successor: None,
            issuer: Issuer::from_ca_cert_der(ca_der, CaKey::new(&certificate, key)?)?,
            chain: chain.clone(),
        };
        // rcgen encodes the issuer's name again, and cannot reproduce every name exactly.
        let test_leaf = authority.sign(&Host::parse("trial.invalid")?, authority.issuer.key())?;
        ensure!(
            x509_parser::parse_x509_certificate(&test_leaf)?.1.issuer().as_raw()
                == certificate.subject().as_raw(),
            "the certificate's subject repeats an attribute, such as DC or OU, which Egret cannot sign under"
        );
        Ok(authority)
    }

    /// The top of the chain, which is the certificate that a client must trust.
    pub(crate) fn root(&self) -> CertificateDer<'static> {
        self.chain[self.chain.len() - 1].clone()
    }

    /// What a client must trust to outlast a rotation. Some clients import only the first
    /// certificate of a file, so the successor's comes first.
    pub(crate) fn roots(&self) -> Vec<CertificateDer<'static>> {
        self.successor.iter().map(|next| next.authority.root()).chain([self.root()]).collect()
    }

    /// Whether the CA's name constraints permit `host`.
    pub(crate) fn covers(&self, host: &Host) -> bool {
        let mut is_covered = self.permitted.is_empty();
        let permitted = RuleSet::new(self.permitted.clone(), Vec::new());
        permitted.visit(host, &mut |_| is_covered = true);
        is_covered
    }

    pub(super) fn sign(
        &self,
        host: &Host,
        key: &impl PublicKeyData,
    ) -> Result<CertificateDer<'static>, rcgen::Error> {
        // A host name may be too long for a subject, and clients read only the alternative names.
        let mut params = params_with_validity("Intercepted by Egret", LEAF_LIFETIME);
        let ca_expiry = SystemTime::try_from(self.expires).or(Err(rcgen::Error::Time))?;
        params.not_after = params.not_after.min(ca_expiry.into());
        params.subject_alt_names = CertificateParams::new([host.to_string()])?.subject_alt_names;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        Ok(params.signed_by(key, &self.issuer)?.into())
    }
}

/// Validity begins at the start of the previous hour. This allows for clock skew, and keeps an agent
/// from learning exactly when another agent first connected to a host.
fn params_with_validity(name: &str, lifetime: Duration) -> CertificateParams {
    let now = Timestamp::now().as_second().unsigned_abs();
    let start = SystemTime::UNIX_EPOCH + Duration::from_secs(now - now % HOUR.as_secs()) - HOUR;
    let mut params = CertificateParams::default();
    (params.not_before, params.not_after) = (start.into(), (start + lifetime).into());
    let serial_number: u128 = rand::random_range(1 << 120..1 << 127);
    params.serial_number = Some(serial_number.to_be_bytes().to_vec().into());
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

/// A type of name that the constraints omit is unconstrained, so they always cover both DNS names
/// and IP addresses.
fn name_constraints(permitted: &[Rule]) -> anyhow::Result<NameConstraints> {
    let range = |range: IpNet| {
        GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(range.addr(), range.prefix_len()))
    };
    let (mut names, mut ranges, mut excluded_subtrees) = (Vec::new(), Vec::new(), Vec::new());
    for rule in permitted {
        match rule.pattern() {
            Pattern::Any => bail!("\"*\" is no constraint: leave it out"),
            Pattern::Range(network) => ranges.push(range(*network)),
            Pattern::Exact(name) | Pattern::Subdomains(name) | Pattern::NameAndSubdomains(name) => {
                names.push(GeneralSubtree::DnsName(name.to_string()));
            }
        }
    }
    if names.is_empty() {
        names.push(GeneralSubtree::DnsName("invalid".into()));
    }
    if ranges.is_empty() {
        excluded_subtrees = vec![range("0.0.0.0/0".parse()?), range("::/0".parse()?)];
    }
    Ok(NameConstraints { permitted_subtrees: [names, ranges].concat(), excluded_subtrees })
}

pub(super) fn permitted_by(certificate: &X509Certificate<'_>) -> Vec<Rule> {
    let name_constraints = certificate.name_constraints().ok().flatten();
    let subtrees =
        name_constraints.iter().flat_map(|found| found.value.permitted_subtrees.iter().flatten());
    let address = |bytes: &[u8]| {
        let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
        v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
    };
    let rules = subtrees.filter_map(|subtree| match subtree.base {
        GeneralName::DNSName(name) => Some(format!(".{}", name.trim_start_matches('.'))),
        GeneralName::IPAddress(bytes) => {
            let (base, mask) = bytes.split_at(bytes.len() / 2);
            Some(IpNet::with_netmask(address(base)?, address(mask)?).ok()?.to_string())
        }
        _ => None,
    });
    rules.filter_map(|rule| rule.parse().ok()).collect()
}

/// The CA's private key. rustls does the signing, because rcgen reads only PKCS #8 keys.
struct CaKey {
    signer: Box<dyn Signer>,
    public: Vec<u8>,
    algorithm: &'static SignatureAlgorithm,
}

impl CaKey {
    fn new(certificate: &X509Certificate<'_>, key: PrivateKeyDer<'static>) -> anyhow::Result<Self> {
        const UNSUPPORTED_KEY: &str = "the key must be P-256, P-384, or RSA of 2048 to 4096 bits";
        let key =
            provider().key_provider.load_private_key(key).map_err(|_| anyhow!(UNSUPPORTED_KEY))?;
        let public_key = key.public_key();
        ensure!(
            public_key.is_some_and(|public_key| *public_key == *certificate.public_key().raw),
            "the key is not the certificate's"
        );
        let (signer, algorithm) = [
            (SignatureScheme::ECDSA_NISTP256_SHA256, &rcgen::PKCS_ECDSA_P256_SHA256),
            (SignatureScheme::ECDSA_NISTP384_SHA384, &rcgen::PKCS_ECDSA_P384_SHA384),
            (SignatureScheme::RSA_PKCS1_SHA256, &rcgen::PKCS_RSA_SHA256),
        ]
        .into_iter()
        .find_map(|(scheme, algorithm)| Some((key.choose_scheme(&[scheme])?, algorithm)))
        .context(UNSUPPORTED_KEY)?;
        let public = certificate.public_key().subject_public_key.data.to_vec();
        Ok(Self { signer, public, algorithm })
    }
}

impl PublicKeyData for CaKey {
    fn der_bytes(&self) -> &[u8] {
        &self.public
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        self.algorithm
    }
}

impl rcgen::SigningKey for CaKey {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        self.signer.sign(message).map_err(|_| rcgen::Error::RemoteKeyError)
    }
}
