//! Finds the end of a reply whose reader has gone, so that its session can go on.

use super::{Client, Failure, Result, is_end};

impl Client {
    /// What `KILL` takes.
    pub fn session_id(&self) -> u32 {
        self.packets.session_id
    }

    /// Asks for a value that no row can hold, and drops all that comes before it.
    pub async fn skip_to_rest(&mut self) -> Result<()> {
        let mark = uuid::Uuid::new_v4().simple().to_string();
        // A `KILL QUERY` that came too late for its query may end the next one.
        self.send(b"DO 0").await?;
        self.send(format!("SELECT '{mark}' AS mark").as_bytes()).await?;
        loop {
            match self.packets.read().await {
                Ok([_, value @ ..]) if value == mark.as_bytes() => break,
                Ok(_) | Err(Failure::Refused(_)) => {}
                Err(broken) => return Err(broken),
            }
        }
        self.idle = is_end(self.packets.read().await?);
        if self.idle { Ok(()) } else { Err(Failure::garbled()) }
    }
}
