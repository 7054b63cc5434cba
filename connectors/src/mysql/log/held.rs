//! The events of one transaction, kept until the log tells whether it was committed.

use std::io::{self, Read, Seek, SeekFrom, Write};

use drover_common::{Error, Result};
use tempfile::SpooledTempFile;

/// A larger transaction goes to a temporary file.
const IN_MEMORY: usize = 8 << 20;

pub struct Held {
    /// For each event its kind, its length and its body.
    events: SpooledTempFile,
    size: u64,
    read: u64,
}

impl Default for Held {
    fn default() -> Self {
        Self { events: SpooledTempFile::new(IN_MEMORY), size: 0, read: 0 }
    }
}

impl Held {
    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn push(&mut self, kind: u8, body: &[u8]) -> Result<()> {
        let [a, b, c, d] = (body.len() as u32).to_le_bytes();
        self.events.write_all(&[kind, a, b, c, d]).and_then(|()| self.events.write_all(body)).map_err(failed)?;
        self.size += 5 + body.len() as u64;
        Ok(())
    }

    /// Forgets what came after it had this size.
    pub fn truncate(&mut self, size: u64) -> Result<()> {
        self.size = self.events.seek(SeekFrom::Start(size)).map_err(failed)?;
        Ok(())
    }

    pub fn is_read(&self) -> bool {
        self.read == self.size
    }

    /// Puts the next event's body into `body`, and returns its kind. Nothing may be pushed after that.
    pub fn pop(&mut self, body: &mut Vec<u8>) -> Result<u8> {
        if self.read == 0 {
            self.events.rewind().map_err(failed)?;
        }
        let mut header = [0; 5];
        self.events.read_exact(&mut header).map_err(failed)?;
        let [kind, length @ ..] = header;
        body.resize(u32::from_le_bytes(length) as usize, 0);
        self.events.read_exact(body).map_err(failed)?;
        self.read += 5 + body.len() as u64;
        Ok(kind)
    }
}

fn failed(error: io::Error) -> Error {
    Error::system(format!("cannot keep a large transaction in {}: {error}", std::env::temp_dir().display()))
}
