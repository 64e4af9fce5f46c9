//! Messages between a jail's processes. A message can carry file descriptors.

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::SocketAddrV4;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::protected_path::ProtectedPath;
use crate::launch::Exit;

/// The kernel's limit for one message.
const MAX_DESCRIPTORS: usize = 253;
const MAX_MESSAGE: u32 = 64 << 20;

/// Sent by the host to the monitor.
#[derive(Serialize, Deserialize)]
pub(super) struct SandboxSpec {
    pub listeners: Vec<SocketAddrV4>,
    pub bubblewrap: OsString,
    pub arguments: Vec<OsString>,
    /// The generated files. The message carries one descriptor for each, which holds its content.
    /// Any further descriptors are the host's listeners for published ports.
    pub files: Vec<(OsString, FileMode)>,
    pub protected_paths: Vec<ProtectedPath>,
    /// The private folders whose size is limited, each with its limit.
    pub folder_limits: Vec<(OsString, u64)>,
    pub restrictions: Restrictions,
}

/// Sent by the monitor to init, with the host's channel.
#[derive(Serialize, Deserialize)]
pub(super) struct Restrictions {
    /// The only sockets of the host that may be used.
    pub sockets: Vec<OsString>,
    pub max_processes: Option<u64>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum FileMode {
    ReadOnly,
    Writable,
    Unreadable,
    Replacement,
}

/// Sent by the host to init, with the command's standard input and output. Every later message is a
/// signal number.
#[derive(Serialize, Deserialize)]
pub(super) struct ExecRequest {
    pub in_background: bool,
    /// The command must start in a process group of the jail's own.
    pub takes_foreground: bool,
    pub program: OsString,
    pub command: Vec<OsString>,
    pub workdir: OsString,
    pub variables: Vec<(OsString, OsString)>,
    /// The symlinks to create in a persistent home, each with its target.
    pub home_links: Vec<(OsString, OsString)>,
}

/// Sent by the monitor or init to the host.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Report {
    /// Carries the DNS server's socket, followed by the listeners.
    Listening,
    Ready,
    /// Job control has stopped the command.
    Stopped,
    Ended(Exit),
    Failed(String),
}

pub(super) struct Channel(UnixStream);

impl Channel {
    pub(super) fn pair() -> io::Result<(Self, OwnedFd)> {
        UnixStream::pair().map(|(local, remote)| (Self(local), remote.into()))
    }

    /// A stage receives its channel as standard input, because safe Rust cannot take ownership of
    /// any other inherited descriptor.
    pub(super) fn from_stdin() -> io::Result<Self> {
        io::stdin().as_fd().try_clone_to_owned().map(Self::from)
    }

    pub(super) fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }

    pub(super) fn close(&self) {
        let _ = self.0.shutdown(std::net::Shutdown::Both);
    }

    pub(super) fn send(
        &self,
        message: &impl Serialize,
        descriptors: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        let body = serde_json::to_vec(message)?;
        let length = u32::try_from(body.len()).map_err(io::Error::other)?.to_ne_bytes();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
            return Err(io::Error::other("too many descriptors"));
        }
        rustix::io::retry_on_intr(|| {
            sendmsg(&self.0, &[IoSlice::new(&length)], &mut control, SendFlags::NOSIGNAL)
        })?;
        (&self.0).write_all(&body)
    }

    pub(super) fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut length = [0; 4];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::WAITALL;
        let read = rustix::io::retry_on_intr(|| {
            recvmsg(&self.0, &mut [IoSliceMut::new(&mut length)], &mut control, flags)
        })?;
        if read.bytes < length.len() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let descriptors = control.drain().filter_map(|message| match message {
            RecvAncillaryMessage::ScmRights(descriptors) => Some(descriptors),
            _ => None,
        });
        let descriptors = descriptors.flatten().collect();
        let mut body = vec![0; u32::from_ne_bytes(length).min(MAX_MESSAGE) as usize];
        (&self.0).read_exact(&mut body)?;
        Ok((serde_json::from_slice(&body)?, descriptors))
    }

    /// Reports a stage's failure to the host. Returns the error only if the report cannot be sent.
    pub(super) fn report_failure(&self, result: anyhow::Result<()>) -> anyhow::Result<()> {
        result.or_else(|error| {
            self.send(&Report::Failed(format!("{error:#}")), &[]).map_err(|_| error)
        })
    }
}

impl From<OwnedFd> for Channel {
    fn from(descriptor: OwnedFd) -> Self {
        Self(descriptor.into())
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
