//! Runs the first step of reading a file on a core of its own, a little ahead of the step that follows.

use std::io::{self, Cursor, Read};
use std::sync::mpsc::{Receiver, sync_channel};

use drover_common::{Error, Result};

use super::store::{read_error, without_panic};

const WAITING_ITEMS: usize = 4;
const CHUNK_BYTES: usize = 256 * 1024;

/// What a thread makes. Dropping this stops the thread at its next item.
pub struct Ahead<T>(Option<Receiver<Result<Option<T>>>>);

impl<T: Send + 'static> Ahead<T> {
    /// `make` hands each item to its argument, which fails once no more are wanted.
    pub fn start(make: impl FnOnce(&dyn Fn(T) -> Result<()>) -> Result<()> + Send + 'static) -> Result<Self> {
        let (sender, receiver) = sync_channel(WAITING_ITEMS);
        let work = move || {
            let send = |item| sender.send(Ok(Some(item))).map_err(|_| Error::internal("the reader has stopped"));
            let end = without_panic(|| make(&send));
            sender.send(end.map(|()| None)).ok();
        };
        std::thread::Builder::new().spawn(work).map_err(Error::system)?;
        Ok(Self(Some(receiver)))
    }

    /// `None` only once the thread has said that all went well.
    pub fn next(&mut self) -> Result<Option<T>> {
        let Some(receiver) = &self.0 else { return Ok(None) };
        let item = receiver.recv().map_err(Error::internal)??;
        if item.is_none() {
            self.0 = None;
        }
        Ok(item)
    }
}

/// Bytes that are unpacked while the earlier ones are parsed.
pub struct ReadAhead {
    chunks: Ahead<Vec<u8>>,
    chunk: Cursor<Vec<u8>>,
}

impl ReadAhead {
    pub fn start(mut contents: impl Read + Send + 'static) -> Result<Self> {
        let chunks = Ahead::start(move |send| {
            loop {
                let mut chunk = Vec::with_capacity(CHUNK_BYTES);
                if contents.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk).map_err(read_error)? == 0 {
                    return Ok(());
                }
                send(chunk)?;
            }
        })?;
        Ok(Self { chunks, chunk: Cursor::default() })
    }
}

impl Read for ReadAhead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.position() == self.chunk.get_ref().len() as u64 {
            self.chunk = Cursor::new(self.chunks.next().map_err(io::Error::other)?.unwrap_or_default());
        }
        self.chunk.read(buffer)
    }
}
