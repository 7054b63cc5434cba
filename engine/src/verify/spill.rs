//! Keeps the rows that may differ in a temporary file, in parts that are each small enough to match in memory.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use drover_common::{Error, Result};
use serde::{Deserialize, Serialize};

use super::ledger::{KeptRow, Ledger};

const ROWS_PER_PART: u64 = 8192;
/// How much of a part waits in memory.
const PAGE_BYTES: usize = 4096;

/// 1 for the source's row or -1 for the target's, the hashes of its key and of all its cells, and what names it.
#[derive(Serialize, Deserialize)]
pub struct Entry(pub i64, pub u64, pub u64, pub KeptRow);

/// All rows of a key are in one part.
pub struct Spill {
    parts: Vec<Part>,
    /// Made when the first page is full. It has no name, so nothing is left of it.
    file: Option<File>,
    length: u64,
}

#[derive(Clone, Default)]
struct Part {
    /// Where each page is in the file, and its length.
    pages: Vec<(u64, usize)>,
    last_page: Vec<u8>,
}

impl Spill {
    pub fn for_rows(rows: u64) -> Self {
        Self { parts: vec![Part::default(); rows.div_ceil(ROWS_PER_PART).max(1) as usize], file: None, length: 0 }
    }

    pub fn add(&mut self, entry: &Entry) -> Result<()> {
        // The low bits are the bucket, of which there may be only one.
        let place = (entry.1 >> 32) as usize % self.parts.len();
        let Part { pages, last_page } = &mut self.parts[place];
        serde_json::to_writer(&mut *last_page, entry).map_err(Error::internal)?;
        if last_page.len() >= PAGE_BYTES {
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(tempfile::tempfile().map_err(no_room)?),
            };
            file.write_all(last_page).map_err(no_room)?;
            pages.push((self.length, last_page.len()));
            self.length += last_page.len() as u64;
            last_page.clear();
        }
        Ok(())
    }

    /// One for each part, made when it is asked for.
    pub fn ledgers(self) -> impl Iterator<Item = Result<Ledger>> + Send {
        let Self { parts, file, .. } = self;
        parts.into_iter().map(move |part| {
            let mut ledger = Ledger::default();
            if let Some(mut file) = file.as_ref() {
                for (start, length) in part.pages {
                    let mut page = vec![0; length];
                    file.seek(SeekFrom::Start(start)).and_then(|_| file.read_exact(&mut page)).map_err(no_room)?;
                    enter(&mut ledger, &page)?;
                }
            }
            enter(&mut ledger, &part.last_page).map(|()| ledger)
        })
    }
}

fn enter(ledger: &mut Ledger, page: &[u8]) -> Result<()> {
    for entry in serde_json::Deserializer::from_slice(page).into_iter() {
        let Entry(sign, key, row, kept) = entry.map_err(Error::internal)?;
        ledger.add(sign, key, row, kept);
    }
    Ok(())
}

fn no_room(error: io::Error) -> Error {
    let folder = std::env::temp_dir();
    Error::system(format!("cannot keep the rows that differ in {}: {error}; TMPDIR names the folder", folder.display()))
}
