//! Asks for the binary log, as a replica does.

use std::time::Duration;

use super::{Client, Failure, Result};

impl Client {
    /// Sends a whole command. From then on the session serves only [`Client::event`].
    pub async fn start_dump(&mut self, request: &[u8]) -> Result<()> {
        let (command, argument) = request.split_first().ok_or_else(Failure::garbled)?;
        self.idle = false;
        self.packets.command(*command, argument).await
    }

    /// Whether an event starts to arrive within this time. Unlike a read, it may give up without harm.
    pub async fn has_event_within(&mut self, time: Duration) -> Result<bool> {
        self.packets.is_readable_within(time).await
    }

    /// `None` if the server ends the stream, as it does when it shuts down.
    #[inline]
    pub async fn event(&mut self) -> Result<Option<&[u8]>> {
        Ok(self.packets.read().await?.strip_prefix(&[0]))
    }
}
