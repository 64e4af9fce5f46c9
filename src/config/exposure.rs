//! An agent's ways out, with those that lead through another agent.

use super::policy::Policy;
use super::sections::agents::LookupError;
use crate::policy::{Class, Exposure};

const ACTED_FOR: &str = "Another agent acts for this one. What that agent's program sends under its \
    own identity, such as calls to a model, is in that agent's report.";

impl Policy {
    pub(crate) fn exposure(
        &self,
        agent: &str,
        session: Option<&str>,
    ) -> Result<Exposure, LookupError> {
        let rights = self.rights(agent, session)?;
        let mut exposure = rights.exposure();
        for other in self.layers.acted_for(agent, session, &rights) {
            exposure.add_through(other, self.rights(other, None)?.exposure());
        }
        let actors = self.layers.agents.iter();
        for (actor, _) in actors.filter(|(_, own)| own.acts_for.iter().any(|name| **name == *agent))
        {
            exposure.notes.push(ACTED_FOR);
            if self.layers.openclaw.host_commands.iter().any(|name| name == agent) {
                let fix = "remove this agent from hostCommands in OpenClaw's file, and sandbox it";
                exposure.ways_out.push(Class::Open.way("host_commands", actor, fix));
            }
        }
        Ok(exposure.sorted())
    }
}
