//! Who is calling: from a header or a port to a [`Caller`], by a [`Roster`] held in memory.

mod caller;
mod enrol;
mod header;
mod known;
mod roster;
mod secret;

pub(crate) use caller::{Caller, Key};
pub(crate) use enrol::{Inputs, Standing};
pub(crate) use known::{AbsentFile, KnownSecret, read_credentials};
pub(crate) use roster::{Arrival, Doorway, OwnPort, Roster, Secured, Stranger};
pub(crate) use secret::{Secret, holds_token};
