//! Selects decisions from the log. The command line and the console use the same filter names.

use clap::{Args, ValueEnum};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use strum::VariantNames;

use super::agent_scope::AgentScope;
use super::record::{Field, Record};
use crate::audit::index::Term;
use crate::config::{Presets, parse_duration};
use crate::policy::{AllowReason, DenyReason, Pattern, Rule, RuleSet};
use crate::store::{Label, Labels, RecordQuery};
use crate::sys::text::{closest_match, truncate_str, unknown};

/// A decision must match every flag. For a repeated flag, it must match any one value.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Filters")]
pub(crate) struct RecordFilter {
    /// Only this agent's decisions
    #[arg(long)]
    pub agent: Vec<String>,
    /// Only decisions in this session
    #[arg(long)]
    pub session: Vec<String>,
    /// Only decisions of jobs with this label. Labels with different keys must all match
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<Label>,
    /// Only decisions of the credential with this id, and of its sub-agents
    #[arg(long, value_name = "ID")]
    credential: Vec<String>,
    /// Only decisions of the launch with this id, and of its sub-agents
    #[arg(long, value_name = "ID")]
    run: Vec<String>,
    /// Only requests to hosts that this rule matches, such as .example.org or 10.0.0.0/8
    #[arg(long, value_name = "RULE", value_parser = HostRule::parse)]
    host: Vec<HostRule>,
    /// Only allowed requests, or only refused requests
    #[arg(long, ignore_case = true)]
    decision: Vec<DecisionFilter>,
    /// Only decisions with this reason code
    #[arg(long, value_name = "CODE", value_parser = parse_reason)]
    reason: Vec<String>,
    /// Only requests to this service
    #[arg(long)]
    service: Vec<String>,
    /// Only requests with this operation, such as git.push
    #[arg(long)]
    operation: Vec<String>,
    /// Only the request with this Egret-Request-Id, and the decisions made inside its tunnel
    #[arg(long)]
    id: Vec<String>,
    /// Only decisions that contain each of these words, in any case, as part of a name, id, label or path
    #[arg(long, value_name = "WORDS", value_parser = parse_search)]
    search: Option<String>,
    /// Start at this time: 1h (ago), 2030-01-31 (UTC) or 2030-01-31T09:00:00+01:00
    #[arg(long, value_name = "TIME", value_parser = parse_since)]
    pub since: Option<Timestamp>,
    /// Stop before this time, or at the end of this date
    #[arg(long, value_name = "TIME", value_parser = parse_until)]
    pub until: Option<Timestamp>,
    /// Include refusals that the policy marks as quiet
    #[arg(long)]
    pub all: bool,
    #[arg(skip)]
    pub scope: AgentScope,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum DecisionFilter {
    #[value(alias = "allowed")]
    Allow,
    #[value(aliases = ["denied", "refused"])]
    Deny,
}

#[derive(Clone, Debug)]
struct HostRule(Rule, std::sync::Arc<RuleSet>);

impl RecordFilter {
    /// Applies `value` as the command-line flag `name` would.
    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        match name {
            "agent" => self.agent.push(value.to_owned()),
            "session" => self.session.push(value.to_owned()),
            "label" => self.label.push(value.parse()?),
            "credential" => self.credential.push(value.to_owned()),
            "run" => self.run.push(value.to_owned()),
            "host" => self.host.push(HostRule::parse(value)?),
            "decision" => self.decision.push(DecisionFilter::from_str(value, true)?),
            "reason" => self.reason.push(parse_reason(value)?),
            "service" => self.service.push(value.to_owned()),
            "operation" => self.operation.push(value.to_owned()),
            "id" => self.id.push(value.to_owned()),
            "since" => self.since = Some(parse_since(value)?),
            "until" => self.until = Some(parse_until(value)?),
            "search" => self.search = Some(parse_search(value)?),
            "all" => self.all = value.parse().map_err(|_| "all must be true or false")?,
            _ => return Err(format!("there is no filter {:?}", truncate_str(name, 100))),
        }
        Ok(())
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        match self.since.zip(self.until) {
            Some((since, until)) if since >= until => {
                Err(format!("since ({since:.0}) must be earlier than until ({until:.0})"))
            }
            _ => Ok(()),
        }
    }

    /// Warnings about values that are accepted but are probably typos.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let known: Vec<_> = known_reasons().collect();
        let unrecognized = self.reason.iter().filter(|code| !known.contains(&code.as_str()));
        let warn = |code: &String| {
            format!(
                "this version writes no reason {:?}; the known reasons are {}",
                truncate_str(code, 100),
                known.join(", ")
            )
        };
        unrecognized.map(warn).collect()
    }

    fn wants(&self, decision: DecisionFilter) -> bool {
        self.decision.is_empty() || self.decision.contains(&decision)
    }

    /// Whether the filter keeps all the allowed traffic of the agents and the period that it
    /// selects.
    pub(crate) fn covers_all_agent_traffic(&self) -> bool {
        [
            &self.session,
            &self.credential,
            &self.run,
            &self.reason,
            &self.id,
            &self.service,
            &self.operation,
        ]
        .iter()
        .all(|values| values.is_empty())
            && self.host.is_empty()
            && self.label.is_empty()
            && self.search.is_none()
            && self.wants(DecisionFilter::Allow)
    }

    /// Whether `record` is a decision, or a count of suppressed refusals, that matches the filter.
    pub(crate) fn matches(&self, record: &Record) -> bool {
        let mut operations =
            record.get(Field::Operation).into_iter().flat_map(|all| all.split(','));
        let has_id = |id: &String| {
            let ids = [Field::Id, Field::Tunnel].map(|field| record.get(field));
            ids.into_iter().flatten().any(|own| own.eq_ignore_ascii_case(id.trim()))
        };
        self.matches_verdict(record)
            && is_among(&self.service, record, Field::Service)
            && (self.operation.is_empty()
                || operations.any(|own| self.operation.iter().any(|wanted| wanted == own)))
            && (self.id.is_empty() || self.id.iter().any(has_id))
            && (self.all || !self.id.is_empty() || !record.is(Field::Quiet, "true"))
            && self.matches_subject(record)
    }

    /// For a record that does not match: how many refusals it counts that might have matched. A
    /// `suppressed` record says nothing of its requests.
    pub(crate) fn possible_matches(&self, record: &Record) -> u64 {
        let may_match =
            record.is_suppressed() && self.matches_verdict(record) && self.matches_job(record);
        if may_match { record.request_count() } else { 0 }
    }

    fn matches_verdict(&self, record: &Record) -> bool {
        let decision =
            || if record.is_allowed() { DecisionFilter::Allow } else { DecisionFilter::Deny };
        record.is_decision()
            && is_among(&self.reason, record, Field::Reason)
            && (self.decision.is_empty() || self.wants(decision()))
    }

    /// Applies the flags that suit any kind of record: the period, the job and the host.
    pub(super) fn matches_subject(&self, record: &Record) -> bool {
        self.matches_job(record)
            && (self.host.is_empty() || self.host.iter().any(|rule| rule.matches(record)))
            && self.search.as_ref().is_none_or(|words| has_words(record, words))
    }

    fn matches_job(&self, record: &Record) -> bool {
        let descends_from = |ids: &[String]| {
            ids.is_empty() || record.credentials().any(|own| ids.iter().any(|id| id.trim() == own))
        };
        self.since.is_none_or(|since| record.ts >= since)
            && self.until.is_none_or(|until| record.ts < until)
            && self.scope.covers(record.get(Field::Agent))
            && is_among(&self.agent, record, Field::Agent)
            && is_among(&self.session, record, Field::Session)
            && descends_from(&self.credential)
            && descends_from(&self.run)
            && (self.label.is_empty()
                || record.parsed::<Labels>(Field::Labels).matches(&self.label))
    }

    /// A query that returns at least the matching decisions, with their updates, and the possible matches.
    pub(crate) fn query(&self) -> RecordQuery {
        let hosts: Option<Vec<_>> = self.host.iter().map(HostRule::terms).collect();
        let mut lists: Vec<Vec<Term<'_>>> = vec![
            self.service.iter().map(|name| Term::Service(name)).collect(),
            self.id.iter().map(|id| Term::Id(id.trim())).collect(),
            hosts.unwrap_or_default().concat(),
        ];
        lists.iter_mut().filter(|any| !any.is_empty()).for_each(|any| any.push(Term::Suppressed));
        lists.extend([
            self.agent.iter().map(|name| Term::Agent(name)).collect(),
            self.session.iter().map(|name| Term::Session(name)).collect(),
            self.credential.iter().map(|id| Term::Credential(id.trim())).collect(),
            self.run.iter().map(|id| Term::Credential(id.trim())).collect(),
        ]);
        lists.extend((!self.wants(DecisionFilter::Allow)).then(|| vec![Term::Refusal]));
        for Label { key, .. } in &self.label {
            let values = self.label.iter().filter(|label| label.key == *key);
            lists.push(values.map(|label| Term::Label(key, &label.value)).collect());
        }
        lists.extend(self.scope.names().map(|names| names.into_iter().map(Term::Agent).collect()));
        lists.retain(|any| !any.is_empty());
        let terms = lists.into_iter().map(|any| any.into_iter().map(Term::hash).collect());
        RecordQuery { since: self.since, until: self.until, terms: terms.collect() }
    }

    /// Whether no record after `record` can match, provided that the log is in time order.
    pub(in crate::audit) fn is_past_end(&self, record: &Record) -> bool {
        /// Allows for a clock that moved backwards.
        const SLACK: SignedDuration = SignedDuration::from_mins(1);
        self.until.is_some_and(|until| record.ts.duration_since(until) > SLACK)
    }
}

impl HostRule {
    fn parse(text: &str) -> Result<Self, String> {
        if let Some(name) = Presets::referenced_name(text.trim()) {
            let name = truncate_str(name, 100).escape_debug();
            return Err(format!(
                "a filter takes no preset: use the rules that `egret presets show {name}` prints"
            ));
        }
        if text.trim().starts_with("*:") {
            return Err(
                "a filter cannot match a port alone: name a host, as in .example.org:80".into()
            );
        }
        let rule: Rule = text.parse()?;
        Ok(Self(rule.clone(), RuleSet::new(vec![rule], Vec::new()).into()))
    }

    /// Terms of which every matching record has one, if there are such terms.
    fn terms(&self) -> Option<Vec<Term<'_>>> {
        Some(match self.0.pattern() {
            Pattern::Exact(name) => vec![Term::Host(name.as_str())],
            Pattern::Subdomains(name) => vec![Term::under(name.as_str())?],
            Pattern::NameAndSubdomains(name) => {
                vec![Term::Host(name.as_str()), Term::under(name.as_str())?]
            }
            Pattern::Range(_) => vec![Term::Address],
            Pattern::Any => return None,
        })
    }

    fn matches(&self, record: &Record) -> bool {
        let Some(host) = record.get(Field::Host) else { return false };
        // Hosts are logged in canonical form, so most can be ruled out without parsing.
        let might_match = match self.0.pattern() {
            Pattern::Exact(name) | Pattern::Subdomains(name) | Pattern::NameAndSubdomains(name) => {
                host.ends_with(name.as_str())
            }
            Pattern::Range(_) => host.parse::<std::net::IpAddr>().is_ok(),
            Pattern::Any => return true,
        };
        might_match && record.target().is_some_and(|target| self.1.find(&target).is_some())
    }
}

pub(super) fn is_among(wanted: &[String], record: &Record, field: Field) -> bool {
    wanted.is_empty() || wanted.iter().any(|value| record.is(field, value))
}

/// `words` must be in lower case.
fn has_words(record: &Record, words: &str) -> bool {
    use Field::*;
    const SEARCHED: [Field; 13] = [
        Agent, Session, Subagent, Credential, Lineage, Id, Reason, Service, Operation, Object,
        Action, Approval, By,
    ];
    let labels = record.parsed::<crate::store::Labels>(Labels).to_string();
    let [host, port, path] = [Host, Port, Path].map(|field| record.get(field).unwrap_or_default());
    // A destination is found as it is shown, and as it is typed without its port.
    let destination = format!("{host}:{port}{path} {host}{path}");
    let values =
        SEARCHED.iter().filter_map(|&field| record.get(field)).chain([&*labels, &destination]);
    let text = values.collect::<Vec<_>>().join(" ").to_lowercase();
    words.split_whitespace().all(|word| text.contains(word))
}

fn parse_search(text: &str) -> Result<String, String> {
    const MAX_SEARCH: usize = 512;
    if text.len() > MAX_SEARCH {
        return Err(format!("a search may have at most {MAX_SEARCH} bytes"));
    }
    Ok(text.to_lowercase())
}

fn known_reasons() -> impl Iterator<Item = &'static str> + Clone {
    DenyReason::VARIANTS.iter().chain(AllowReason::VARIANTS).copied()
}

fn parse_reason(text: &str) -> Result<String, String> {
    unless_misspelled("reason", &text.trim().to_ascii_lowercase(), known_reasons())
}

/// Accepts unknown names, which a later release may write, but rejects likely typos of known names.
pub(super) fn unless_misspelled<'a>(
    kind: &str,
    name: &str,
    known: impl IntoIterator<Item = &'a str> + Clone,
) -> Result<String, String> {
    match closest_match(name, known.clone()) {
        Some(meant) if meant != name => Err(unknown(kind, name, known)),
        _ => Ok(name.to_owned()),
    }
}

fn parse_since(text: &str) -> Result<Timestamp, String> {
    parse_time(text.trim())
}

fn parse_until(text: &str) -> Result<Timestamp, String> {
    let text = text.trim();
    let is_date = text.parse::<DateTime>().is_ok() && !text.contains(['T', 't', ' ']);
    let rest_of_day = SignedDuration::from_hours(if is_date { 24 } else { 0 });
    Ok(parse_time(text)?.checked_add(rest_of_day).unwrap_or(Timestamp::MAX))
}

fn parse_time(text: &str) -> Result<Timestamp, String> {
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse().ok()?).ok();
    let ago = || {
        let duration = parse_duration(text.strip_suffix("ago").unwrap_or(text)).ok()?;
        Timestamp::now().checked_sub(duration).ok()
    };
    text.parse().ok().or_else(in_utc).or_else(ago).ok_or_else(|| {
        format!(
            "{:?} is not a time: write one like 90m, 7d, 2030-01-31 or 2030-01-31T09:00:00Z",
            truncate_str(text, 100)
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_read_as_people_type_them() {
        for (text, since, until) in [
            ("2030-01-31", "2030-01-31T00:00:00Z", "2030-02-01T00:00:00Z"),
            ("2030-01-31 09:30", "2030-01-31T09:30:00Z", "2030-01-31T09:30:00Z"),
            (" 2030-01-31T09:00:00+01:00", "2030-01-31T08:00:00Z", "2030-01-31T08:00:00Z"),
        ] {
            assert_eq!(parse_since(text).unwrap().to_string(), since);
            assert_eq!(parse_until(text).unwrap().to_string(), until);
        }
        let start = parse_since("2 hours ago").unwrap();
        assert_eq!(Timestamp::now().duration_since(start).as_hours(), 2);
        for bad in ["", "5", "2030-02-30", "31/01/2030", "1M"] {
            assert!(parse_since(bad).is_err(), "{bad}");
        }
    }
}
