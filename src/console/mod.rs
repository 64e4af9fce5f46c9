//! The web console: the static files in `page/`, which hold no data and are a client of the API.

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// The path, the media type and the text of each file.
pub(crate) const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("page/style.css")),
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/activity.js", SCRIPT, include_str!("page/activity.js")),
    ("/agent.js", SCRIPT, include_str!("page/agent.js")),
    ("/agents.js", SCRIPT, include_str!("page/agents.js")),
    ("/api.js", SCRIPT, include_str!("page/api.js")),
    ("/chart.js", SCRIPT, include_str!("page/chart.js")),
    ("/dialogs.js", SCRIPT, include_str!("page/dialogs.js")),
    ("/dom.js", SCRIPT, include_str!("page/dom.js")),
    ("/events.js", SCRIPT, include_str!("page/events.js")),
    ("/filters.js", SCRIPT, include_str!("page/filters.js")),
    ("/format.js", SCRIPT, include_str!("page/format.js")),
    ("/job.js", SCRIPT, include_str!("page/job.js")),
    ("/main.js", SCRIPT, include_str!("page/main.js")),
    ("/overview.js", SCRIPT, include_str!("page/overview.js")),
    ("/paging.js", SCRIPT, include_str!("page/paging.js")),
    ("/runs.js", SCRIPT, include_str!("page/runs.js")),
    ("/session.js", SCRIPT, include_str!("page/session.js")),
    ("/tokens.js", SCRIPT, include_str!("page/tokens.js")),
    ("/waiting.js", SCRIPT, include_str!("page/waiting.js")),
];
