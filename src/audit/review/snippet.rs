//! Formats a [`Suggestion`] as a fragment of a policy file.

use std::fmt::{self, Display, Formatter};

use serde_json::{Value, json};

use super::page_requests::PageHosts;
use super::suggest::{Addition, SkippedTarget, SuggestedRule, Suggestion};
use crate::sys::text::{plural, printable, printable_json};

/// The maximum number of names listed in one comment.
const MAX_NAMES_SHOWN: usize = 5;

impl Suggestion {
    /// The additions, as JSON.
    pub(crate) fn policy(&self) -> Value {
        let mut policy = json!({});
        for Addition { session, block, list, extend, inherited, rules, .. } in &self.additions {
            let layer = match session {
                None => &mut policy["agents"][&self.agent],
                Some(session) => {
                    policy["sessions"][session]["agent"] = self.agent.as_str().into();
                    &mut policy["sessions"][session]
                }
            };
            let block = &mut layer["tools"][block];
            if *extend {
                block["extend"] = true.into();
            }
            let added = rules.iter().map(|suggested| &suggested.rule);
            block[list] = inherited.iter().chain(added).map(String::as_str).collect();
        }
        for (name, settings, _) in self.service_settings() {
            policy["services"][name] = settings;
        }
        policy
    }

    /// The name, the settings and the number of requests of each service that is changed or added.
    fn service_settings(&self) -> impl Iterator<Item = (&String, Value, u64)> {
        let changed =
            self.services.0.iter().map(|(name, own)| (name, own.settings.clone(), own.requests));
        changed.chain(self.downloads.iter().map(|own| (&own.name, own.settings(), own.requests)))
    }

    fn write_layer(&self, f: &mut Formatter<'_>, additions: &[Addition]) -> fmt::Result {
        match additions.first().and_then(|addition| addition.session.as_ref()) {
            Some(name) => {
                writeln!(f, "    {}: {{ agent: {}, tools: {{", quoted(name), quoted(&self.agent))?
            }
            None => writeln!(f, "    {}: {{ tools: {{", quoted(&self.agent))?,
        }
        for Addition { block, list, extend, inherited, rules, wildcards, .. } in additions {
            let extend = if *extend { "extend: true, " } else { "" };
            writeln!(f, "      {block}: {{ {extend}{list}: [")?;
            let width = rules.iter().map(|suggested| suggested.rule.len()).max().unwrap_or(0) + 3;
            for entry in inherited {
                writeln!(f, "        {:width$} // inherited until now", quoted(entry) + ",")?;
            }
            for suggested in rules {
                writeln!(f, "        {:width$} // {suggested}", quoted(&suggested.rule) + ",")?;
            }
            for SuggestedRule { rule, covers, .. } in wildcards {
                let (rule, count) = (quoted(rule), covers.len());
                let caveat = "only if nobody else can get a name under it";
                writeln!(f, "        // {rule} could replace {count} of these, {caveat}")?;
            }
            writeln!(f, "      ] }},")?;
        }
        writeln!(f, "    }} }},")
    }
}

/// JSON5, with the evidence in comments.
impl Display for Suggestion {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if !self.is_empty() {
            writeln!(
                f,
                "// Read each entry, then add it to the list of the same name in the policy."
            )?;
        }
        for PageHosts { page, hosts } in &self.pages {
            writeln!(f, "// The page {} needed {}", printable(page), hosts.join(", "))?;
        }
        writeln!(f, "{{")?;
        if self.service_settings().next().is_some() {
            writeln!(f, "  services: {{")?;
            for (name, settings, requests) in self.service_settings() {
                writeln!(
                    f,
                    "    {}: {}, // {}",
                    quoted(name),
                    printable_json(&settings.to_string()),
                    count(requests)
                )?;
            }
            writeln!(f, "  }},")?;
        }
        let (own, sessions) =
            self.additions.split_at(self.additions.partition_point(|a| a.session.is_none()));
        for (section, additions) in [("agents", own), ("sessions", sessions)] {
            if !additions.is_empty() {
                writeln!(f, "  {section}: {{")?;
                let mut layers = additions.chunk_by(|a, b| a.session == b.session);
                layers.try_for_each(|layer| self.write_layer(f, layer))?;
                writeln!(f, "  }},")?;
            }
        }
        writeln!(f, "}}")?;
        for (heading, skipped) in [
            ("Flagged and left out, because they look like encoded data:", &self.flagged),
            ("Left out:", &self.left_out),
        ] {
            if !skipped.is_empty() {
                writeln!(f, "// {heading}")?;
            }
            for SkippedTarget { target, requests, why, remedies } in skipped {
                writeln!(f, "//   {target} ({}): {why}", count(*requests))?;
                remedies.iter().try_for_each(|remedy| writeln!(f, "//     {remedy}"))?;
            }
        }
        if self.unexamined > 0 {
            let more = count(self.unexamined);
            writeln!(f, "// Not examined: {more} to further destinations. Narrow the filters.")?;
        }
        Ok(())
    }
}

impl Display for SuggestedRule {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&count(self.requests))?;
        match &self.covers[..] {
            [only] if *only == self.rule => Ok(()),
            names if names.len() <= MAX_NAMES_SHOWN => write!(f, " to {}", names.join(", ")),
            names => {
                write!(
                    f,
                    " to {} and {} more",
                    names[..MAX_NAMES_SHOWN].join(", "),
                    names.len() - MAX_NAMES_SHOWN
                )
            }
        }
    }
}

fn quoted(text: &str) -> String {
    printable_json(&Value::from(text).to_string()).into_owned()
}

fn count(requests: u64) -> String {
    plural(requests, "request")
}
