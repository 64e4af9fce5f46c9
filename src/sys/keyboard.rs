//! Single key presses from the terminal on standard input.

use std::io::{self, stdin};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, read};
use rustix::termios::{
    LocalModes, OptionalActions, QueueSelector, SpecialCodeIndex, Termios, tcflush, tcgetattr,
    tcsetattr,
};

const CTRL_C: u8 = 3;
const CTRL_D: u8 = 4;

/// Turns off echo and line editing until it is dropped.
pub(crate) struct Keyboard {
    original: Termios,
}

pub(crate) enum KeyboardInput {
    Key(char),
    /// Ctrl-C or Ctrl-D was pressed, or the terminal has closed.
    End,
}

impl Keyboard {
    /// Fails if standard input is not a terminal.
    pub(crate) fn open() -> io::Result<Self> {
        let original = tcgetattr(stdin())?;
        let mut settings = original.clone();
        // Ctrl-C arrives as a key, because a signal would end the process before the terminal is
        // restored.
        settings.local_modes -= LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG;
        settings.special_codes[SpecialCodeIndex::VMIN] = 1;
        settings.special_codes[SpecialCodeIndex::VTIME] = 0;
        tcsetattr(stdin(), OptionalActions::Now, &settings)?;
        Ok(Self { original })
    }

    /// Waits for up to `timeout`. Pasted text, and the escape sequence of a key such as an arrow,
    /// arrive as several bytes at once and count as no key.
    pub(crate) fn read(&self, timeout: Duration) -> io::Result<Option<KeyboardInput>> {
        let (stdin, timeout) = (stdin(), Timespec::try_from(timeout).map_err(io::Error::other)?);
        match poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&timeout)) {
            Ok(0) | Err(Errno::INTR) => return Ok(None),
            ready => ready?,
        };
        let mut buffer = [0; 256];
        let length = read(&stdin, &mut buffer)?;
        Ok(match buffer[..length] {
            [] | [CTRL_C | CTRL_D, ..] => Some(KeyboardInput::End),
            [key] => Some(KeyboardInput::Key(key.to_ascii_lowercase().into())),
            _ => None,
        })
    }

    /// Drops what has been typed and not read.
    pub(crate) fn discard_input(&self) -> io::Result<()> {
        Ok(tcflush(stdin(), QueueSelector::IFlush)?)
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        let _ = tcsetattr(stdin(), OptionalActions::Flush, &self.original);
    }
}
