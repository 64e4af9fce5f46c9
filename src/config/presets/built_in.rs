//! The presets that ship with Egret. Each one records the source of its host list.

#[derive(Debug)]
pub(crate) struct BuiltIn {
    pub name: &'static str,
    pub about: &'static str,
    /// How data can leave through these hosts.
    pub uploads: &'static str,
    /// Where the vendor documents these hosts.
    pub source: &'static str,
    pub(in crate::config) rules: &'static [&'static str],
}

impl BuiltIn {
    /// The start of a service that gives the same hosts without the uploads, if there is a type for them.
    pub(crate) fn service(&self) -> Option<&'static str> {
        Some(match self.name {
            "github" => r#"{ type: "github", repos: { "acme/app": { push: ["agent/*"] } } }"#,
            "gitlab" => r#"{ type: "git", url: "https://gitlab.com", repos: { "acme/app": {} } }"#,
            "huggingface" => r#"{ type: "download", domains: ["preset:huggingface"] }"#,
            "anthropic" => r#"{ type: "anthropic", key: { env: "ANTHROPIC_API_KEY" } }"#,
            "gemini" => r#"{ type: "gemini", key: { env: "GEMINI_API_KEY" } }"#,
            "openai" => r#"{ type: "openai", key: { env: "OPENAI_API_KEY" } }"#,
            "cohere" => r#"{ type: "openai", url: "https://api.cohere.ai/compatibility/v1" }"#,
            "deepseek" => r#"{ type: "openai", url: "https://api.deepseek.com" }"#,
            "groq" => r#"{ type: "openai", url: "https://api.groq.com/openai/v1" }"#,
            "mistral" => r#"{ type: "openai", url: "https://api.mistral.ai/v1" }"#,
            "openrouter" => r#"{ type: "openai", url: "https://openrouter.ai/api/v1" }"#,
            "together" => r#"{ type: "openai", url: "https://api.together.ai/v1" }"#,
            "xai" => r#"{ type: "openai", url: "https://api.x.ai/v1" }"#,
            _ => return None,
        })
    }
}

const fn model_api(
    name: &'static str,
    about: &'static str,
    source: &'static str,
    rules: &'static [&'static str],
) -> BuiltIn {
    BuiltIn { name, about, uploads: "prompts, to any account whose key is sent", source, rules }
}

pub(in crate::config) const ALL: &[BuiltIn] = &[
    BuiltIn {
        name: "browser-background",
        about: "Background requests of Chromium and Firefox: for quietDomains, not for allow lists",
        uploads: "telemetry, searches and sign-ins",
        source: "observed in the browsers' own traffic",
        rules: &[
            "accounts.google.com",
            "android.clients.google.com",
            "clients2.google.com",
            "content-autofill.googleapis.com",
            "optimizationguide-pa.googleapis.com",
            "safebrowsing.googleapis.com",
            "update.googleapis.com",
            "redirector.gvt1.com",
            "detectportal.firefox.com",
            "*.services.mozilla.com",
            "*.cdn.mozilla.net",
            "aus5.mozilla.org",
            "services.addons.mozilla.org",
            "ciscobinary.openh264.org",
        ],
    },
    BuiltIn {
        name: "github",
        about: "GitHub: git, the API, archives, raw files, releases and LFS",
        uploads: "pushes, gists and issues, to anyone's repository",
        source: "https://github.com/github/docs/blob/main/content/copilot/reference/copilot-allowlist-reference.md",
        rules: &[
            "github.com",
            "api.github.com",
            "codeload.github.com",
            "lfs.github.com",
            "uploads.github.com",
            "github-cloud.githubusercontent.com",
            "objects.githubusercontent.com",
            "raw.githubusercontent.com",
            "release-assets.githubusercontent.com",
            "github-cloud.s3.amazonaws.com",
        ],
    },
    BuiltIn {
        name: "gitlab",
        about: "GitLab.com: git, the API and job artifacts",
        uploads: "pushes, snippets and issues, to anyone's project",
        source: "https://about.gitlab.com/blog/gitlab-com-artifacts-cdn-change/",
        rules: &["gitlab.com", "cdn.artifacts.gitlab-static.net"],
    },
    BuiltIn {
        name: "huggingface",
        about: "Hugging Face Hub: the API, and model and data set files",
        uploads: "commits, to anyone's repository",
        source: "https://huggingface.co/docs/hub/models-downloading",
        rules: &[
            "huggingface.co",
            "*.xethub.hf.co",
            "*.xethub-eu.hf.co",
            "*.cdn.hf.co",
            "cdn-lfs-us-1.hf.co",
            "cdn-lfs-eu-1.hf.co",
        ],
    },
    model_api(
        "anthropic",
        "Anthropic's API",
        "https://github.com/anthropics/anthropic-sdk-python",
        &["api.anthropic.com"],
    ),
    model_api(
        "cohere",
        "Cohere's API",
        "https://github.com/cohere-ai/cohere-python",
        &["api.cohere.com", "api.cohere.ai"],
    ),
    model_api(
        "deepseek",
        "DeepSeek's API",
        "https://api-docs.deepseek.com/",
        &["api.deepseek.com"],
    ),
    model_api(
        "gemini",
        "Google's Gemini API",
        "https://ai.google.dev/api/all-methods",
        &["generativelanguage.googleapis.com"],
    ),
    model_api("groq", "Groq's API", "https://github.com/groq/groq-python", &["api.groq.com"]),
    model_api(
        "mistral",
        "Mistral's API",
        "https://github.com/mistralai/client-python",
        &["api.mistral.ai"],
    ),
    model_api(
        "openai",
        "OpenAI's API",
        "https://github.com/openai/openai-python",
        &["api.openai.com"],
    ),
    model_api(
        "openrouter",
        "OpenRouter's API, which shares its host with the website",
        "https://github.com/OpenRouterTeam/typescript-sdk",
        &["openrouter.ai"],
    ),
    model_api(
        "together",
        "Together AI's API",
        "https://docs.together.ai/docs/inference/openai-compatibility",
        &["api.together.ai", "api.together.xyz"],
    ),
    model_api(
        "xai",
        "xAI's API",
        "https://docs.x.ai/developers/rest-api-reference/files.md",
        &["api.x.ai"],
    ),
];
