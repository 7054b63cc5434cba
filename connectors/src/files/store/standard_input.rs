//! Standard input, as a store of one file. A job reads its source more than once, so that is kept in a temporary file.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::sync::OnceLock;

use async_trait::async_trait;
use drover_common::{Error, Result};

use super::{Entry, Input, Output, Store};

/// The path that stands for standard input or output.
pub const STANDARD_STREAM: &str = "-";

pub struct StandardInput;

async fn kept() -> Result<&'static File> {
    static KEPT: OnceLock<Result<File>> = OnceLock::new();
    let keep = || {
        if io::stdin().is_terminal() {
            return Err(Error::user("standard input is a terminal; pipe the rows in, or name a file"));
        }
        let kept = tempfile::tempfile().and_then(|mut file| io::copy(&mut io::stdin().lock(), &mut file).map(|_| file));
        kept.map_err(|error| Error::system(format!("cannot keep standard input in TMPDIR: {error}")))
    };
    // A runtime would wait for a thread of its own before it ends, however long the pipe stays open.
    let (sender, receiver) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().spawn(move || sender.send(KEPT.get_or_init(keep)).ok()).map_err(Error::system)?;
    receiver.await.map_err(Error::internal)?.as_ref().map_err(Error::clone)
}

fn read_only<T>() -> Result<T> {
    Err(Error::user("only filewriter writes to -, which is standard output"))
}

#[async_trait]
impl Store for StandardInput {
    async fn stat(&self, path: &str) -> Result<Option<Entry>> {
        if path != STANDARD_STREAM {
            return Ok(None);
        }
        let metadata = kept().await?.metadata().map_err(Error::system)?;
        let modified = metadata.modified().map_err(Error::system)?;
        Ok(Some(Entry { path: path.to_owned(), is_folder: false, size: metadata.len(), modified }))
    }

    async fn list(&self, _folder: &str) -> Result<Vec<Entry>> {
        read_only()
    }

    async fn open(&self, file: &Entry) -> Result<Input> {
        Ok(Input::local(kept().await?.try_clone().map_err(Error::system)?, file.size))
    }

    async fn make_folder(&self, _folder: &str) -> Result<()> {
        read_only()
    }

    async fn put(&self, _path: &str, _contents: Vec<u8>) -> Result<()> {
        read_only()
    }

    async fn stage(&self, _hidden: &str, _visible: &str) -> Result<Box<dyn Output>> {
        read_only()
    }

    async fn reveal(&self, _hidden: &str, _visible: &str) -> Result<()> {
        read_only()
    }

    async fn replace(&self, _hidden: &str, _visible: &str) -> Result<()> {
        read_only()
    }

    async fn remove(&self, _path: &str) -> Result<()> {
        read_only()
    }

    async fn discard_folder(&self, _folder: &str) -> Result<()> {
        read_only()
    }
}
