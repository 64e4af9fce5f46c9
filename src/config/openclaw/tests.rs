use std::fs;

use tempfile::TempDir;

use super::*;

const ALL: &str = "web browser exec filesystem";

/// The first file is OpenClaw's configuration. All the files are in the folder `claw`.
fn read(files: &[(&str, &str)]) -> Result<OpenClaw, String> {
    let folder = TempDir::new().unwrap();
    let path = |name| folder.path().join("claw").join(name);
    for (name, text) in files {
        fs::create_dir_all(path(name).parent().unwrap()).unwrap();
        fs::write(path(name), text).unwrap();
    }
    let env = |name: &str| (name == "TOOL").then(|| "exec".to_owned());
    OpenClaw::read_with(&path(&files[0].0), &mut WatchedFiles::default(), &env)
        .map_err(|diagnostic| diagnostic.to_string())
}

/// Lists each agent's tools, as in `a: web exec; b: browser`.
fn agents_of(files: &[(&str, &str)]) -> String {
    let line = |(id, tools): (String, Arc<[Tool]>)| {
        format!("{id}: {}", tools.iter().map(Tool::to_string).collect::<Vec<_>>().join(" "))
    };
    read(files).unwrap().agents.into_iter().map(line).collect::<Vec<_>>().join("; ")
}

/// Each case has the global `tools`, the agent's `tools`, and the expected Egret tools.
fn check_tools(mode: &str, cases: &[(&str, &str, &str)]) {
    for (global, own, expected) in cases {
        let text = format!(
            "{{ tools: {{ {global} }}, agents: {{ defaults: {{ sandbox: {{ mode: '{mode}' }} }},
               entries: {{ a: {{ tools: {{ {own} }} }} }} }} }}"
        );
        assert_eq!(agents_of(&[("c", &text)]), format!("a: {expected}"), "{text}");
    }
}

#[test]
fn a_tool_must_pass_every_layer_and_deny_wins() {
    let cases = [
        ("", "", ALL),
        ("profile: 'full'", "", ALL),
        ("profile: 'coding'", "", "web exec filesystem"),
        ("profile: 'messaging'", "", ""),
        ("profile: 'minimal'", "profile: 'coding'", "web exec filesystem"),
        ("profile: 'minimal', alsoAllow: ['browser']", "", "browser"),
        ("profile: 'minimal', alsoAllow: ['browser']", "alsoAllow: ['exec']", "exec"),
        ("profile: 'minimal', alsoAllow: ['browser']", "alsoAllow: []", ""),
        ("alsoAllow: ['browser']", "", ALL),
        ("profile: 'coding'", "allow: ['browser', 'exec']", "exec"),
        ("allow: []", "allow: []", ALL),
        ("allow: ['exec', 'browser']", "allow: ['exec', 'web_fetch']", "exec"),
        ("allow: ['exec']", "alsoAllow: ['browser']", "exec"),
        ("deny: ['exec']", "allow: ['exec', 'browser'], deny: []", "browser"),
        ("profile: 'minimal', alsoAllow: ['exec']", "deny: ['exec']", ""),
        ("byProvider: { acme: { deny: ['*'] } }", "", ALL),
    ];
    check_tools("off", &cases);
}

#[test]
fn names_ignore_case_and_take_groups_wildcards_and_variables() {
    let cases = [
        ("", "allow: [' Bash ']", "exec"),
        ("", "deny: ['BASH']", "web browser filesystem"),
        ("", "allow: ['group:web', 'group:fs']", "web filesystem"),
        ("", "allow: ['GROUP:UI', 'group:runtime']", "exec"),
        ("allow: ['browser', 'exec']", "allow: ['group:ui']", "browser"),
        ("", "deny: ['group:openclaw']", "exec filesystem"),
        ("", "allow: ['group:openclaw']", "web"),
        ("", "allow: ['group:plugins']", "browser"),
        ("", "deny: ['group:plugins']", "web exec filesystem"),
        ("", "allow: ['write'], deny: ['write']", "filesystem"),
        ("", "deny: ['${TOOL:-exec}', '${lower}', '${']", ALL),
        ("", "allow: ['group:memory', 'a_plugin', 'exe?']", ""),
        ("", "allow: ['web_*', '*ows*']", "web browser"),
        ("", "deny: ['*']", ""),
        ("", "deny: ['web_fetch']", ALL),
        ("", "deny: ['web_fetch', 'web_search']", "browser exec filesystem"),
        ("", "allow: ['read', 'ls']", ""),
        ("", "deny: ['write', 'edit', 'apply-patch']", "web browser exec"),
        ("", "allow: ['${TOOL}']", "exec"),
        ("", "allow: ['$${TOOL}']", ""),
    ];
    check_tools("off", &cases);
}

#[test]
fn a_sandbox_has_lists_of_its_own() {
    let cases = [
        ("", "", "exec filesystem"),
        ("alsoAllow: ['web_fetch']", "", "web exec filesystem"),
        ("alsoAllow: ['browser']", "", "browser exec filesystem"),
        ("alsoAllow: ['browser']", "alsoAllow: []", "exec filesystem"),
        ("allow: ['group:web']", "alsoAllow: ['exec']", "web exec"),
        ("allow: ['group:web']", "allow: ['exec']", "exec"),
        ("allow: []", "", "web exec filesystem"),
        ("allow: [], deny: []", "", ALL),
        ("allow: ['*']", "", ALL),
        ("deny: ['exec']", "", "filesystem"),
        ("deny: ['exec']", "deny: ['group:fs']", "exec"),
        ("deny: ['browser']", "allow: ['browser']", ""),
    ];
    for (global, own, expected) in cases {
        let [global, own] = [global, own].map(|l| format!("sandbox: {{ tools: {{ {l} }} }}"));
        check_tools("all", &[(&global, &own, expected)]);
        check_tools("non-main", &[(&global, &own, expected)]);
        check_tools("off", &[(&global, &own, ALL)]);
    }
    check_tools("all", &[("deny: ['exec']", "sandbox: { tools: { allow: ['exec'] } }", "")]);
}

#[test]
fn agents_come_from_entries_or_list_and_other_keys_are_ignored() {
    let cases = [
        ("{}", format!("main: {ALL}")),
        ("{ tools: { allow: ['exec'] }, agents: { list: [] } }", "main: exec".into()),
        (
            "{ key: '${UNSET}', tools: { loopDetection: 1, deny: [], deny: ['*'] } }",
            "main: ".into(),
        ),
        ("{ agents: { list: [{ id: 'Ops', mood: null }] } }", format!("ops: {ALL}")),
        ("{ agents: { entries: { B: {} }, list: [{ id: 'a' }] } }", format!("b: {ALL}")),
        ("{ agents: { defaults: { tools: { deny: ['*'] } } } }", format!("main: {ALL}")),
        (
            "{ agents: { defaults: { sandbox: { mode: 'all' } }, entries: {
               a: { sandbox: { scope: 'agent' } }, b: { sandbox: { mode: 'off' } } } } }",
            format!("a: exec filesystem; b: {ALL}"),
        ),
    ];
    for (text, expected) in cases {
        assert_eq!(agents_of(&[("c", text)]), expected, "{text}");
    }
}

#[test]
fn a_tool_that_is_switched_off_is_not_enabled() {
    let no_search = "search: { enabled: false }";
    let own_fetch = format!("web: {{ fetch: {{ enabled: false }}, {no_search} }}");
    let plugin = "plugins: { entries: { egret: { enabled: true } } }";
    for (text, lost) in [
        ("browser: { enabled: false }".into(), "browser "),
        ("plugins: { enabled: false }".into(), "browser "),
        ("plugins: { allow: ['other'] }".into(), "browser "),
        ("plugins: { allow: ['other'] }, browser: {}".into(), ""),
        (format!("tools: {{ web: {{ {no_search} }} }}"), ""),
        (format!("tools: {{ {own_fetch} }}"), "web "),
        (format!("tools: {{ {own_fetch} }}, {plugin}"), ""),
        (format!("tools: {{ {own_fetch}, deny: ['egret'] }}, {plugin}"), "web "),
        ("tools: { exec: { security: 'deny' } }".into(), "exec "),
    ] {
        let expected = format!("main: {}", ALL.replacen(lost, "", 1));
        assert_eq!(agents_of(&[("c", &format!("{{ {text} }}"))]), expected, "{text}");
    }
    let cases = [
        ("exec: { mode: 'deny' }", "exec: { security: 'full' }", ALL),
        ("exec: { security: 'full' }", "exec: { mode: 'deny' }", "web browser filesystem"),
    ];
    check_tools("off", &cases);
}

#[test]
fn an_include_that_is_not_json_matters_only_where_egret_uses_it() {
    let files = [("c", "{ messages: { prefix: { $include: 'text' } } }"), ("text", "some words")];
    assert_eq!(agents_of(&files), format!("main: {ALL}"));
    assert_eq!(read(&files).unwrap().files.len(), 2);
}

#[test]
fn includes_merge_objects_join_lists_and_lose_to_the_keys_beside_them() {
    let files = [
        ("c", "{ $include: ['sub/one', 'two'], tools: { profile: 'coding', deny: ['exec'] } }"),
        (
            "sub/one",
            "{ tools: { profile: 'full', deny: ['group:fs'] }, agents: { $include: 'a' } }",
        ),
        ("sub/a", "{ list: { $include: '../list' } }"),
        ("list", "[{ id: 'a' }]"),
        ("two", "{ agents: { list: [{ id: 'b', tools: { alsoAllow: ['browser'] } }] } }"),
    ];
    assert_eq!(agents_of(&files), "a: web; b: web browser");
    assert_eq!(read(&files).unwrap().files.len(), files.len());
}

#[test]
fn what_is_not_understood_is_an_error_with_its_place_and_without_its_value() {
    let deep = format!("{}{}", "[".repeat(200), "]".repeat(200));
    let wide = format!("{{ $include: [{}] }}", "'empty',".repeat(1000));
    let cases = [
        ("", "the file is empty"),
        ("['SECRET']", "expected an object"),
        ("{ key: SECRET }", "c:1:8: error: this is not JSON5"),
        ("{ key: 'SECRET\\u12' }", "this is not JSON5"),
        ("{ tools: 'SECRET' }", "c:1:10: error: tools: expected an object"),
        ("{ tools: { deny: 'SECRET' } }", "tools.deny: expected a list"),
        ("{ tools: { allow: null } }", "tools.allow: expected a list"),
        ("{ tools: { deny: [1] } }", "tools.deny[0]: expected a string"),
        ("{ tools: { deny: ['${SECRET}'] } }", "not set in Egret's own environment"),
        ("{ browser: { enabled: 'SECRET' } }", "browser.enabled: expected true or false"),
        ("{ tools: { $include: ['text', 'empty'], deny: [] } }", "text:1:1: error"),
        ("{ tools: { profile: 'SECRET' } }", "expected full, coding, messaging or minimal"),
        ("{ agents: { defaults: { sandbox: { mode: 'SECRET' } } } }", "expected off, non-main"),
        ("{ agents: { entries: { a: 'SECRET' } } }", "agents.entries.a: expected an object"),
        ("{ agents: { list: [{ name: 'SECRET' }] } }", "agents.list[0]: this agent has no id"),
        ("{ agents: { list: [{ id: 'SECRET:' }] } }", "an id is 1 to 256 bytes"),
        ("{ agents: { list: [{ id: 'a' }, { id: 'A' }] } }", "list[1]: another agent has this id"),
        ("{ $include: 'SECRET' }", "$include: cannot include this"),
        ("{ $include: 1 }", "expected a path"),
        ("{ $include: '../outside' }", "outside the folder"),
        ("{ $include: '.' }", "not a plain file"),
        ("{ $include: 'c' }", "the includes are circular"),
        ("{ $include: 'list', key: 'SECRET' }", "must be an object"),
        ("{ tools: { deny: { $include: 'list' } } }", "list:2:2: error: [0]: expected a string"),
        (&deep, "nested too deep"),
        (&wide, "more than 1000 files"),
    ];
    for (text, expected) in cases {
        let files = [
            ("c", text),
            ("../outside", "{}"),
            ("empty", "{}"),
            ("list", "\n[1]"),
            ("text", "SECRET words"),
        ];
        let error = read(&files).unwrap_err();
        assert!(error.contains(expected) && !error.contains("SECRET"), "{text}\n{error}");
    }
}
