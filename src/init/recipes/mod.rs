//! The programs that `egret init --for` knows. To add one, add its files here and a row to [`RECIPES`].
//!
//! A file may have these fields. A line whose field has no value is left out.
//!
//! | Field | Value |
//! |---|---|
//! | `{{workspace}}` | `workspace.json5`, the `filesystem` settings for work on a repository |
//! | `{{hidden}}` | the patterns for `.env` files |
//! | `{{modelType}}`, `{{keyVariable}}` | from the chosen [`Provider`] |
//! | `{{modelUrl}}`, `{{urlVariable}}` | the user's own server for that provider, and the variable that names it |
//! | `{{userName}}`, `{{userEmail}}` | the user's git identity |
//! | `{{browserPath}}` | the first Chromium on `PATH` |
//! | `{{branches}}` | the branches that may be pushed, in prose |

pub(crate) struct Recipe {
    /// This is also the name of the agent.
    pub name: &'static str,
    /// The program that `run.command` names.
    pub(super) program: &'static str,
    /// The value of the agent's entry in `agents`.
    pub(super) agent: &'static str,
    /// Each becomes the service `AGENT-NAME`, and is added to the agent's list.
    pub(super) services: &'static [(&'static str, &'static str)],
    /// The first provider whose key is set is chosen, and otherwise the first.
    pub(super) providers: &'static [Provider],
    /// The branches that may be pushed. If there are none, the agent does not work on a repository.
    pub(super) branches: &'static [&'static str],
    /// The files with which the agent's persistent home starts.
    pub(super) home: &'static [(&'static str, &'static str)],
    /// The words before the command that launches the agent.
    pub next_step: &'static str,
}

pub(super) struct Provider {
    /// The `type` of its service.
    pub kind: &'static str,
    pub key_variable: &'static str,
    /// The variables in which programs look for a compatible server.
    pub url_variables: &'static [&'static str],
}

pub(crate) const RECIPES: &[Recipe] = &[
    Recipe {
        name: "claude-code",
        program: "claude",
        agent: include_str!("claude-code/agent.json5"),
        services: &[MODEL],
        providers: &[ANTHROPIC],
        next_step: START,
        branches: &["agent/*", "claude/*"],
        home: &[
            GIT_CONFIG,
            (".claude.json", include_str!("claude-code/claude.json")),
            (".claude/CLAUDE.md", INSTRUCTIONS),
        ],
    },
    Recipe {
        name: "codex",
        program: "codex",
        agent: include_str!("codex/agent.json5"),
        services: &[MODEL],
        providers: &[OPENAI],
        next_step: START,
        branches: &["agent/*", "codex/*"],
        home: &[
            GIT_CONFIG,
            (".codex/config.toml", include_str!("codex/config.toml")),
            (".codex/AGENTS.md", INSTRUCTIONS),
        ],
    },
    Recipe {
        name: "gemini",
        program: "gemini",
        agent: include_str!("gemini/agent.json5"),
        services: &[MODEL],
        providers: &[GEMINI],
        next_step: START,
        branches: &["agent/*", "gemini/*"],
        home: &[
            GIT_CONFIG,
            (".gemini/settings.json", include_str!("gemini/settings.json")),
            (".gemini/GEMINI.md", INSTRUCTIONS),
        ],
    },
    Recipe {
        name: "aider",
        program: "aider",
        agent: include_str!("aider/agent.json5"),
        services: &[MODEL, ("prices", include_str!("aider/prices.json5"))],
        providers: &[ANTHROPIC, OPENAI, GEMINI],
        next_step: START,
        branches: &["agent/*", "aider/*"],
        home: &[GIT_CONFIG],
    },
    Recipe {
        name: "browser",
        program: "playwright-mcp",
        agent: include_str!("browser/agent.json5"),
        services: &[],
        providers: &[],
        next_step: "List your sites in browser.allowedDomains. Then give your agent this command as an MCP server",
        branches: &[],
        home: &[],
    },
    Recipe {
        name: OPENCLAW,
        program: "openclaw",
        agent: include_str!("openclaw/gateway.json5"),
        services: &[],
        providers: &[],
        next_step: START,
        branches: &[],
        home: &[],
    },
];

/// This recipe's agent is the gateway. `setup/openclaw.rs` sets its fields, and adds OpenClaw's agents.
pub(super) const OPENCLAW: &str = "openclaw";
pub(super) const OPENCLAW_AGENT: &str = include_str!("openclaw/agent.json5");
pub(super) const OPENCLAW_FILES: &str = include_str!("openclaw/files.json5");
pub(super) const OPENCLAW_VARIABLES: &str = include_str!("openclaw/variables.json5");

pub(super) const NEW_POLICY: &str = include_str!("new_policy.json5");
pub(super) const WORKSPACE: &str = include_str!("workspace.json5");

const START: &str = "Start the agent with";
const MODEL: (&str, &str) = ("model", include_str!("model.json5"));
const GIT_CONFIG: (&str, &str) = (".gitconfig", include_str!("gitconfig"));
const INSTRUCTIONS: &str = include_str!("instructions.md");

const ANTHROPIC: Provider = Provider {
    kind: "anthropic",
    key_variable: "ANTHROPIC_API_KEY",
    url_variables: &["ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"],
};
const OPENAI: Provider = Provider {
    kind: "openai",
    key_variable: "OPENAI_API_KEY",
    url_variables: &["OPENAI_BASE_URL", "OPENAI_API_BASE"],
};
const GEMINI: Provider = Provider {
    kind: "gemini",
    key_variable: "GEMINI_API_KEY",
    url_variables: &["GOOGLE_GEMINI_BASE_URL", "GEMINI_API_BASE"],
};
