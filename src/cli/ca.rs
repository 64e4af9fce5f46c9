//! `egret ca`

use std::time::Duration;

use anyhow::ensure;
use clap::{Args, Subcommand};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::output::{self, joined, time};
use super::{CommandResult, Context, SUCCESS};
use crate::audit::{CaChange, Event};
use crate::config::parse_duration;
use crate::control::Operator;
use crate::policy::Rule;
use crate::sys::clock;
use crate::sys::digest::Digest;
use crate::sys::files::WatchedFiles;
use crate::sys::pki;
use crate::sys::text::notice;
use crate::tls::{CaFiles, CertificateAuthority};

const DEFAULT_OVERLAP: Duration = Duration::from_secs(7 * 24 * 60 * 60);

#[derive(Subcommand)]
pub(super) enum Command {
    /// Create the certificate authority (CA) now, instead of on first use
    Init(Constraints),
    /// Show the CA's name, fingerprint, expiry and constraints
    Show,
    /// Print the CA certificate in PEM format. During a rotation, print the new one and the old one
    Export {
        /// Also print the system's roots, for client settings that replace the system's roots
        #[arg(long)]
        bundle: bool,
    },
    /// Replace the CA with a new one, after an overlap in which clients can be given both
    Rotate {
        #[command(flatten)]
        constraints: Constraints,
        /// Drop the old CA's name constraints, which are otherwise kept
        #[arg(long, conflicts_with = "permit")]
        unconstrained: bool,
        /// How long the old CA goes on signing. 0 replaces it at once [default: 7d, or 0 with --permit or --unconstrained]
        #[arg(long, value_name = "DURATION", value_parser = parse_overlap)]
        overlap: Option<Duration>,
    },
}

#[derive(Args)]
pub(super) struct Constraints {
    /// Make clients trust the CA only for this name and its subdomains, or this address range. May be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    permit: Vec<Rule>,
}

impl Command {
    pub(super) fn run(self, context: &Context) -> CommandResult {
        let policy = context.policy()?;
        let paths = context.paths(Some(&policy));
        let ca_files = CaFiles::new(&policy.settings.tls, &paths);
        let open = || ca_files.open(&mut WatchedFiles::default());
        let path = ca_files.certificate.display();
        let (authority, action) = match self {
            Self::Init(Constraints { permit }) => {
                ensure!(!ca_files.exists(), "{path} already exists: `egret ca rotate` replaces it");
                (ca_files.replace(&permit, None)?, "init")
            }
            Self::Show => {
                ensure!(
                    ca_files.exists() || ca_files.is_supplied(),
                    "there is no certificate authority yet: run `egret ca init`"
                );
                return show(context, &ca_files, &open()?);
            }
            Self::Export { bundle } => {
                let roots = open()?.roots();
                let pem = pki::to_pem(&if bundle { pki::bundle(roots) } else { roots });
                let pem = pem.trim_end();
                if context.json {
                    output::json(&json!({ "pem": pem }))
                } else {
                    output::line(pem)
                }?;
                return SUCCESS;
            }
            Self::Rotate { constraints: Constraints { mut permit }, unconstrained, overlap } => {
                // New constraints would mean nothing for as long as the old CA signs.
                let keeps_constraints = permit.is_empty() && !unconstrained;
                if keeps_constraints && ca_files.exists() {
                    permit = ca_files.constraints()?;
                }
                let overlap = overlap.or(keeps_constraints.then_some(DEFAULT_OVERLAP));
                let end = overlap.filter(|overlap| !overlap.is_zero()).map(clock::after);
                let authority = ca_files.replace(&permit, end)?;
                notice(match &authority.successor {
                    Some(next) => format!(
                        "the old CA signs until {}: before then, give clients what `egret ca export` prints. \
                         If the old key has leaked, rotate with --overlap 0",
                        time(next.from)
                    ),
                    None => {
                        "clients must now trust the new certificate: `egret ca export` prints it"
                            .into()
                    }
                });
                (authority, "rotate")
            }
        };
        let (newest, signs_from) = match &authority.successor {
            Some(next) => (&next.authority, Some(next.from)),
            None => (&authority, None),
        };
        // A CA is often made before the store exists, and a leaked one must be replaced regardless.
        if let Err(error) = record(&context.state(&policy), action, newest, signs_from) {
            notice(format_args!(
                "warning: the change could not be written to the audit log: {error:#}"
            ));
        }
        print(context, &ca_files, fields(newest, signs_from), rows(newest, signs_from))
    }
}

fn parse_overlap(text: &str) -> Result<Duration, String> {
    let is_zero = humantime::parse_duration(text.trim()).is_ok_and(|own| own.is_zero());
    if is_zero || text.trim() == "0" { Ok(Duration::ZERO) } else { parse_duration(text) }
}

fn record(
    operator: &Operator,
    action: &str,
    authority: &CertificateAuthority,
    signs_from: Option<Timestamp>,
) -> anyhow::Result<()> {
    let (by, expires, permitted) = (&operator.by, authority.expires, &authority.permitted);
    let change = CaChange { action, by, sha256: sha256(authority), expires, permitted, signs_from };
    operator.record(&operator.store()?, &format!("ca {action}"), [Event::Ca(change)])
}

fn show(context: &Context, ca_files: &CaFiles, authority: &CertificateAuthority) -> CommandResult {
    let (mut json, mut table) = (fields(authority, None), rows(authority, None));
    if let Some(next) = &authority.successor {
        json["next"] = fields(&next.authority, Some(next.from));
        let rows = rows(&next.authority, Some(next.from)).into_iter();
        table.extend(rows.map(|[name, value]| [format!("next: {name}"), value]));
    }
    print(context, ca_files, json, table)
}

fn print(
    context: &Context,
    ca_files: &CaFiles,
    mut json: Value,
    rows: Vec<[String; 2]>,
) -> CommandResult {
    let file = ca_files.certificate.display().to_string();
    if context.json {
        json["file"] = file.into();
        output::json(&json)?;
    } else {
        output::columns([["file".to_owned(), file]].into_iter().chain(rows))?;
    }
    SUCCESS
}

fn fields(authority: &CertificateAuthority, signs_from: Option<Timestamp>) -> Value {
    let CertificateAuthority { subject, expires, permitted, .. } = authority;
    let mut fields = json!({
        "subject": subject,
        "sha256": sha256(authority),
        "expires": expires,
        "permitted": permitted,
    });
    if let Some(from) = signs_from {
        fields["signsFrom"] = json!(from);
    }
    fields
}

fn rows(authority: &CertificateAuthority, signs_from: Option<Timestamp>) -> Vec<[String; 2]> {
    let CertificateAuthority { subject, expires, permitted, .. } = authority;
    let hosts = if permitted.is_empty() { "any host".to_owned() } else { joined(permitted) };
    let rows = [
        ("subject", subject.clone()),
        ("sha256", sha256(authority)),
        ("expires", time(*expires)),
        ("permitted", hosts),
    ];
    let rows = rows.into_iter().chain(signs_from.map(|from| ("signs from", time(from))));
    rows.map(|(name, value)| [name.to_owned(), value]).collect()
}

fn sha256(authority: &CertificateAuthority) -> String {
    Digest::of(&[&authority.root()]).to_string()
}
