//! An open file, read with plain blocking calls, since that is how format libraries read.
//!
//! A local file is read in place. Work on a remote one goes through [`Input::run`] to a thread that may block,
//! while the requests themselves run on the caller's runtime, which stays free to notice a cancel.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use bytes::{Buf, Bytes};
use drover_common::error::with_causes;
use drover_common::{Error, Result};
use tokio::runtime::Handle;

use super::Entry;
use crate::panics;

/// A stream's requests start small, for a look at a file's head, and double up to the largest.
const FIRST_REQUEST: u64 = 256 * 1024;
const LARGEST_REQUEST: u64 = 16 * 1024 * 1024;

#[async_trait]
pub trait RemoteFile: Send + Sync {
    async fn read(&self, range: Range<u64>) -> Result<Bytes>;
}

#[derive(Clone)]
enum Backend {
    Local(Arc<File>),
    Remote(Arc<dyn RemoteFile>, Handle),
}

#[derive(Clone)]
pub struct Input {
    backend: Backend,
    size: u64,
    name: Arc<str>,
    /// A remote file's first bytes, which formats look at again and again.
    head: Arc<OnceLock<Bytes>>,
}

impl Input {
    pub fn local(file: File, size: u64) -> Self {
        Self { backend: Backend::Local(Arc::new(file)), size, name: "".into(), head: Arc::default() }
    }

    pub fn remote(file: impl RemoteFile + 'static, entry: &Entry) -> Self {
        let backend = Backend::Remote(Arc::new(file), Handle::current());
        Self { backend, size: entry.size, name: entry.path.as_str().into(), head: Arc::default() }
    }

    pub fn named(self, path: &str) -> Self {
        Self { name: path.into(), ..self }
    }

    /// Its path in its store.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Enough of the first bytes to tell a format by. Blocks, as `read` does.
    pub fn start(&self) -> io::Result<Bytes> {
        self.read(0..self.size.min(4096))
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn is_local(&self) -> bool {
        matches!(self.backend, Backend::Local(_))
    }

    /// Runs a short piece of work that reads this file.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        if self.is_local() { without_panic(work) } else { self.run_apart(|_| work()).await }
    }

    /// Runs work that may be long on a thread of its own.
    pub async fn run_apart<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let input = self.clone();
        tokio::task::spawn_blocking(move || without_panic(|| work(&input))).await.map_err(Error::transient)?
    }

    /// Blocks: call it inside `run`.
    pub fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        if range.start > range.end || range.end > self.size {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the file ends too soon"));
        }
        match &self.backend {
            _ if range.is_empty() => Ok(Bytes::new()),
            Backend::Local(file) => {
                let mut bytes = vec![0; (range.end - range.start) as usize];
                file.read_exact_at(&mut bytes, range.start)?;
                Ok(bytes.into())
            }
            Backend::Remote(file, runtime) if range.end > FIRST_REQUEST => fetch(file, runtime, range),
            Backend::Remote(file, runtime) => {
                let head = match self.head.get() {
                    Some(head) => head.clone(),
                    None => fetch(file, runtime, 0..self.size.min(FIRST_REQUEST))?,
                };
                Ok(self.head.get_or_init(|| head).slice(range.start as usize..range.end as usize))
            }
        }
    }

    pub fn stream(&self, range: Range<u64>) -> Stream {
        Stream { input: self.clone(), rest: range, fetched: Bytes::new(), request: FIRST_REQUEST }
    }
}

fn fetch(file: &Arc<dyn RemoteFile>, runtime: &Handle, range: Range<u64>) -> io::Result<Bytes> {
    let (file, wanted) = (file.clone(), range.end - range.start);
    let request = runtime.spawn(async move { file.read(range).await });
    let bytes = futures::executor::block_on(request)?.map_err(io::Error::other)?;
    if bytes.len() as u64 != wanted {
        return Err(io::Error::other(Error::transient("the server sent other bytes than were asked for")));
    }
    Ok(bytes)
}

/// Some decoders panic on a damaged file.
pub fn without_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panics::catch(work).unwrap_or_else(|_| Err(Error::user("the file is damaged")))
}

/// A decoder's error. If a store's error lies behind it, that one decides whether to try again.
pub fn read_error(error: impl std::error::Error + 'static) -> Error {
    let outermost: &(dyn std::error::Error + 'static) = &error;
    let from_store = std::iter::successors(Some(outermost), |cause| cause.source())
        .find_map(|cause| cause.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref::<Error>());
    from_store.cloned().unwrap_or_else(|| Error::user(with_causes(&error)))
}

/// A range of a file, read in order.
pub struct Stream {
    input: Input,
    rest: Range<u64>,
    /// The first bytes of `rest`.
    fetched: Bytes,
    request: u64,
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Range { start, end } = self.rest;
        let mut count = buffer.len().min(end.saturating_sub(start) as usize);
        if let Backend::Local(file) = &self.input.backend {
            file.read_exact_at(&mut buffer[..count], start)?;
        } else if count > 0 {
            if self.fetched.is_empty() {
                self.fetched = self.input.read(start..end.min(start + self.request))?;
                self.request = LARGEST_REQUEST.min(2 * self.request);
            }
            count = count.min(self.fetched.len());
            self.fetched.copy_to_slice(&mut buffer[..count]);
        }
        self.rest.start += count as u64;
        Ok(count)
    }
}

impl Seek for Stream {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.rest.end.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.rest.start.checked_add_signed(offset),
        };
        let position = position.ok_or(io::ErrorKind::InvalidInput)?;
        match position.checked_sub(self.rest.start).filter(|&ahead| ahead <= self.fetched.len() as u64) {
            Some(ahead) => self.fetched.advance(ahead as usize),
            None => (self.fetched, self.request) = (Bytes::new(), FIRST_REQUEST),
        }
        self.rest.start = position;
        Ok(position)
    }
}
