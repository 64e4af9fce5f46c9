//! Git's smart HTTP protocol, and the API of Git LFS.

use super::repository;
use crate::inspect::content::{Content, Unanswered};
use crate::policy::{
    Access, Detail, GitService, Operation, ReplyFormat, Repository, ServiceRequest,
};
use crate::protocol::git::{MAX_COMMANDS, PushError, parse_push};

#[derive(Clone, Copy)]
enum GitEndpoint {
    Advertise,
    Fetch,
    Push,
    LfsBatch,
    LfsLocks,
}

const ROUTES: [(&str, &str, GitEndpoint); 6] = [
    ("GET", "/info/refs", GitEndpoint::Advertise),
    ("POST", "/git-upload-pack", GitEndpoint::Fetch),
    ("POST", "/git-receive-pack", GitEndpoint::Push),
    ("POST", "/info/lfs/objects/batch", GitEndpoint::LfsBatch),
    ("GET", "/info/lfs/locks", GitEndpoint::LfsLocks),
    ("POST", "/info/lfs/locks/verify", GitEndpoint::LfsLocks),
];

/// Returns `None` if the request is not one of git's.
pub(super) fn read(
    service: &GitService,
    content: &Content<'_>,
) -> Result<Option<ServiceRequest>, Unanswered> {
    let Some((repository, route)) = find_route(service, content) else { return Ok(None) };
    if content.head.method == "GET" {
        content.require_no_body()?;
    }
    let (access, format) = match (route, content.query()) {
        (GitEndpoint::Advertise, b"service=git-upload-pack") | (GitEndpoint::Fetch, b"") => {
            (Access::Fetch, ReplyFormat::GitText)
        }
        (GitEndpoint::Advertise, b"service=git-receive-pack") => {
            (Access::PreparePush, ReplyFormat::GitText)
        }
        (GitEndpoint::Push, b"") => return read_push(repository, content).map(Some),
        (GitEndpoint::LfsBatch, b"") => {
            match content.object(&["operation"])?.text("operation")?.as_deref() {
                Some("download") => (Access::LfsDownload, ReplyFormat::Message),
                Some("upload") => (Access::LfsUpload, ReplyFormat::Message),
                _ => return Ok(None),
            }
        }
        (GitEndpoint::LfsLocks, _) => (Access::PreparePush, ReplyFormat::Message),
        _ => return Ok(None),
    };
    Ok(Some(ServiceRequest::from(Operation::Git(repository, access)).in_format(format)))
}

fn find_route(service: &GitService, content: &Content<'_>) -> Option<(Repository, GitEndpoint)> {
    let path = service
        .url
        .rest_of(content.head.uri.path())
        .filter(|_| *content.target == service.url.target)?;
    ROUTES.into_iter().filter(|(method, ..)| content.head.method == *method).find_map(
        |(_, ending, route)| {
            let name = path.strip_suffix(ending)?.strip_prefix('/')?;
            let read = if service.github.is_some() {
                repository::on_github
            } else {
                repository::on_git_host
            };
            Some((read(name)?, route))
        },
    )
}

/// Only the commands are held. The pack after them is streamed.
fn read_push(repository: Repository, content: &Content<'_>) -> Result<ServiceRequest, Unanswered> {
    let (start, is_whole) = content.start()?;
    let more = Unanswered::NeedsBytes((2 * start.len()).clamp(1, MAX_COMMANDS));
    let push = match parse_push(&start[..start.len().min(MAX_COMMANDS)]) {
        Ok(push) if !push.updates.is_empty() => push,
        // Before a large push, git checks its login with a request that has no command.
        Ok(_) if start == b"0000" && is_whole => {
            return Ok(ServiceRequest::from(Operation::Git(repository, Access::PreparePush))
                .in_format(ReplyFormat::GitText));
        }
        Ok(_) if start == b"0000" => return Err(more),
        Err(PushError::Incomplete) if !is_whole && start.len() < MAX_COMMANDS => return Err(more),
        Err(PushError::Signed) => return Err(Detail::UnsupportedPush.into()),
        _ => return Err(Detail::InvalidPush.into()),
    };
    let format = if push.wants_report {
        ReplyFormat::GitReport { side_band: push.side_band }
    } else {
        ReplyFormat::GitText
    };
    let request = ServiceRequest::from(Operation::Git(repository, Access::Push(push.updates)));
    Ok(ServiceRequest {
        fault: push.has_options.then_some(Detail::UnsupportedPush),
        ..request.in_format(format)
    })
}
