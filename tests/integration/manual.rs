//! Checks the READMEs and the manual: each policy example is valid, and each link leads somewhere.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use crate::harness::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The variables that the examples read.
const VARIABLES: [(&str, &str); 9] = [
    ("ANTHROPIC_API_KEY", "made-up-model-key"),
    ("CHAT_TOKEN", "made-up-chat-token"),
    ("CHAT_WEBHOOK_URL", "https://chat.example.org/hook"),
    ("COLLECTOR_LOGIN", "Bearer made-up-login"),
    ("COMPANY_PROXY_LOGIN", "user:made-up-password"),
    ("CRAWLER_TOKEN", "made-up-crawler-token-of-some-length"),
    ("GITHUB_TOKEN", "made-up-github-token"),
    ("GIT_TOKEN", "made-up-git-token"),
    ("TRACKER_TOKEN", "made-up-tracker-token"),
];

#[test]
fn every_policy_example_is_valid_with_no_warning_and_passes_its_tests() {
    let (dir, mut tests_passed) = (files_that_examples_name(), 0);
    for page in pages() {
        for policy in &page.policies {
            dir.write("example.json5", policy);
            let mut command = dir.command("config validate --json -c example.json5");
            command.envs(VARIABLES).env("PATH", dir.path("bin"));
            let output = CommandOutput::from(command.output().unwrap());
            let report = output.json();
            assert!(
                output.code == 0 && output.stderr.is_empty() && report["warnings"] == json!([]),
                "an example in {}:\n{policy}{output:#?}",
                page.path.display()
            );
            tests_passed += report["tests"].as_u64().unwrap();
        }
    }
    assert!(tests_passed > 0, "no example with tests was found");
}

#[test]
fn every_relative_link_leads_to_a_file_and_a_heading() {
    let pages = pages();
    let links = pages.iter().flat_map(|page| page.links.iter().map(move |link| (page, link)));
    let relative: Vec<_> = links.filter(|(_, link)| !link.contains("://")).collect();
    assert!(!relative.is_empty(), "no link was found");
    let broken: Vec<_> = relative
        .into_iter()
        .filter(|(page, link)| !page.resolves(link))
        .map(|(page, link)| format!("{}: {link}", page.path.display()))
        .collect();
    assert!(broken.is_empty(), "{broken:#?}");
}

fn files_that_examples_name() -> TestDir {
    let (dir, identity) = (TestDir::empty(), tls::Identity::new());
    dir.write("proxy.pem", &identity.pem[0]);
    dir.write("proxy.key", &identity.pem[1]);
    dir.write("clients.pem", &identity.ca_pem);
    dir.write("blocked.txt", "ads.example.org\n");
    dir.write("home/.openclaw/openclaw.json", "{ agents: { entries: { analyst: {} } } }");
    for program in ["bin/aws", "bin/gh", "bin/sh"] {
        dir.write(program, "");
        fs::set_permissions(dir.path(program), Permissions::from_mode(0o755)).unwrap();
    }
    dir
}

/// Returns the pages at the top of the repository, in `docs` and in the folders there.
fn pages() -> Vec<Page> {
    let list = |folder: &Path| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let docs = Path::new(ROOT).join("docs");
    let mut folders: Vec<_> = list(&docs).filter(|path| path.is_dir()).collect();
    folders.extend([docs, ROOT.into()]);
    let files = folders.iter().flat_map(|folder| list(folder));
    files.filter(|path| path.extension().is_some_and(|e| e == "md")).map(Page::read).collect()
}

#[derive(Default)]
struct Page {
    path: PathBuf,
    anchors: Vec<String>,
    links: Vec<String>,
    /// The text of each `json5` block.
    policies: Vec<String>,
}

impl Page {
    fn read(path: PathBuf) -> Self {
        let markdown = fs::read_to_string(&path).unwrap();
        let mut page = Self { path, ..Self::default() };
        // The text since the start of the latest heading or code block.
        let (mut text, mut is_policy) = (String::new(), false);
        for event in Parser::new_ext(&markdown, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string());
                }
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::Start(Tag::CodeBlock(kind)) => {
                    is_policy = kind == CodeBlockKind::Fenced("json5".into());
                    text.clear();
                }
                Event::Text(part) | Event::Code(part) => text += &part,
                Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&text)),
                Event::End(TagEnd::CodeBlock) if is_policy => page.policies.push(text.clone()),
                _ => {}
            }
        }
        page
    }

    fn resolves(&self, link: &str) -> bool {
        let folder = self.path.parent().unwrap();
        match link.split_once('#') {
            None => folder.join(link).exists(),
            Some(("", anchor)) => self.anchors.iter().any(|own| own == anchor),
            Some((file, anchor)) => {
                let target = folder.join(file);
                target.is_file() && Self::read(target).resolves(&format!("#{anchor}"))
            }
        }
    }
}

/// Returns the anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let kept = |c: &char| c.is_alphanumeric() || matches!(c, '-' | '_');
    heading.to_lowercase().replace(' ', "-").chars().filter(kept).collect()
}
