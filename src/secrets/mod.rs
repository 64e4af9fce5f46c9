//! The values of the policy's `secrets`, which are injected into requests and masked in responses.

mod command;
mod mask;
mod messages;
mod parent;
mod receiver;
mod secret;
mod source_output;
mod vault;

pub(crate) use mask::{Mask, StreamMask};
pub(crate) use messages::Framing;
pub(crate) use parent::ParentProxy;
pub(crate) use receiver::{NotifyReceiver, ReceiverKind};
pub(crate) use secret::Secret;
pub(crate) use vault::{Injection, Vault};
