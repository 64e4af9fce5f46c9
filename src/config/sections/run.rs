//! `tools.run`

use std::path::{Component, PathBuf};
use std::sync::Arc;

use super::lists::{list_edit, path_pattern, port};
use crate::config::model::secret::read_words;
use crate::config::syntax::diagnostic::Severity;
use crate::config::syntax::document::Node;
use crate::policy::{ListEdit, RunConfig, RunLimits};

/// No jail starts with less, and to the kernel a size of 0 means no limit.
const MIN_SIZE: u64 = 1 << 20;

/// `extend` is the flag that applies to the block's lists.
pub(super) fn read_run(run: Node<'_>, extend: Option<Node<'_>>) -> RunConfig {
    RunConfig {
        command: run.get("command").map(read_command),
        home: run.get("home").and_then(Node::keyword),
        env: run.get("env").map(|env| env.entries().filter_map(read_variable).collect()),
        inherit_env: read_list(run.get("inheritEnv"), extend, read_variable_glob),
        publish: read_list(run.get("publish"), extend, port),
        sockets: read_list(run.get("sockets"), extend, read_socket),
        devices: read_list(run.get("devices"), extend, read_device),
        limits: run.get("limits").map(|limits| RunLimits {
            memory: limits.get("memory").and_then(read_size),
            processes: limits.get("processes").and_then(Node::integer),
            tmp: limits.get("tmp").and_then(read_size),
        }),
    }
}

fn read_list<T>(
    list: Option<Node<'_>>,
    extend: Option<Node<'_>>,
    read_item: fn(Node<'_>) -> Option<T>,
) -> Option<ListEdit<[T]>> {
    list.map(|list| list_edit(extend, list.items().filter_map(read_item).collect()))
}

fn read_socket(item: Node<'_>) -> Option<PathBuf> {
    item.parse(|text| {
        match text.trim().strip_prefix('$').map(|name| name.trim_matches(['{', '}'])) {
            Some(name) if is_variable_name(name) => Ok(format!("${name}").into()),
            Some(_) => Err("expected a path, or one whole variable like \"$SSH_AUTH_SOCK\""),
            None => item.resolve(text),
        }
    })
}

fn read_device(item: Node<'_>) -> Option<PathBuf> {
    let path = path_pattern(item)?;
    let is_device = path.strip_prefix("/dev").is_ok_and(|inside| {
        inside.parent().is_some()
            && inside.components().all(|part| matches!(part, Component::Normal(_)))
    });
    if !is_device {
        item.error("expected a path in /dev, like \"/dev/dri\" or \"/dev/nvidia*\"");
    }
    Some(path)
}

fn read_size(limit: Node<'_>) -> Option<u64> {
    let size = limit.size()?;
    if size < MIN_SIZE {
        limit.error("expected a size of at least 1MiB, like \"4GiB\"");
    }
    Some(size)
}

fn read_variable_glob(item: Node<'_>) -> Option<String> {
    item.parse(|text| match text.trim() {
        glob if is_variable_name(&glob.replace('*', "A")) => Ok(glob.to_owned()),
        _ => Err("expected the name of one variable, or a pattern like \"CARGO_*\""),
    })
}

/// A program that is named by a path is found from the policy's folder, like every other path.
fn read_command(command: Node<'_>) -> Arc<[String]> {
    let mut words = read_words(command);
    let program =
        command.items().next().filter(|_| words.first().is_some_and(|own| own.contains('/')));
    if let Some(path) = program.and_then(Node::path).and_then(|path| std::path::absolute(path).ok())
    {
        words[0] = path.display().to_string();
    }
    words.into()
}

fn read_variable((name, value): (&str, Node<'_>)) -> Option<(String, String)> {
    if !is_variable_name(name) {
        value.report_key(Severity::Error, "the name of a variable has only letters, digits and _");
    }
    let text = value.text().map_or_else(|| value.to_json().to_string(), str::to_owned);
    if text.contains('\0') || value.to_json().is_null() {
        value.error("expected text with no NUL: to leave a variable out, use inheritEnv");
        return None;
    }
    Some((name.to_owned(), text))
}

fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
