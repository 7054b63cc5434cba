//! A merge finds a row by its key. If the key's hashes have changed, it finds none, or another's.
//!
//! A job's footprint says which columns it hashes. The scheduler holds that against the job that wrote each table last.
//! Where it knows of none, `twins` looks at the rows.

use std::collections::BTreeMap;

use drover_common::footprint::{Hashes, LastWrite};
use drover_common::job::sync::{Mask, Mode};
use drover_common::{Error, Result};
use drover_connector_api::database::Probe;
use drover_connector_api::schema::Type;

use super::ends::Receiver;
use super::reading::ReadTable;
use super::splits::Move;
use super::survey::{Pair, with_rows};
use super::twins::LEAST_TELLING_LETTERS;
use super::{Shared, SyncJob};
use crate::mask::Hasher;

impl SyncJob {
    pub(super) async fn refuse_rehashed_keys(&self, last_writes: &BTreeMap<usize, LastWrite>) -> Result<()> {
        let mut problems = Vec::new();
        for (place, (table, pair)) in self.0.pairs().await?.into_iter().enumerate() {
            let (key, known, target) = (merging_key(table, pair), last_writes.get(&place), &pair.target.shown);
            let is_suspect = |name: &&&String| match known {
                Some(last) => last.rehashed.contains(&name.to_lowercase()),
                None => table.masks.get(**name) == Some(&Mask::Hash),
            };
            let Some(column) = key.iter().find(is_suspect) else { continue };
            let (has_changed, doubt) = match (known, self.0.receiver.database()) {
                (Some(_), _) => (self.0.has_rows_to_merge(pair).await?, ""),
                (None, Some(database)) => {
                    let found = self.finds_twins(&database.access, Move { table, pair, staging: None }, &key).await;
                    let doubt = ". No run here wrote it, but it has the source's values under other keys. If those \
                                 are other rows, run it once with the mode append";
                    (found.map_err(|error| error.context(format!("comparing the hashed keys of {target}")))?, doubt)
                }
                (None, None) => continue,
            };
            if has_changed {
                let problem = format!(
                    "the masks of its key ({column}), or their secret, have changed since {target} was last written, so \
                     its rows would come twice or replace the wrong ones. Change that back, or empty {target}, or run \
                     it once with the mode overwrite{doubt}"
                );
                problems.push(Error::user(problem).context(&table.choice.place));
            }
        }
        Error::join(problems)
    }
}

/// The source's names for the columns by which rows are merged. A mirror removes the rows that it does not find.
pub fn merging_key<'a>(table: &'a ReadTable, pair: &'a Pair) -> Vec<&'a String> {
    let theirs = pair.found.as_ref().map_or(&[][..], |found| &found.schema.key[..]);
    let both = pair.read.iter().zip(&pair.written);
    let shared: Vec<&String> = both.filter(|(_, written)| theirs.contains(written)).map(|(read, _)| read).collect();
    match table.choice.mode() {
        Mode::Upsert | Mode::Incremental if table.choice.options.key.is_empty() && !shared.is_empty() => shared,
        Mode::Upsert | Mode::Incremental => table.schema().key.iter().collect(),
        _ => Vec::new(),
    }
}

/// A merge would take two rows with one hash for the same row.
pub fn short_hashed_key(table: &ReadTable, pair: &Pair) -> Option<String> {
    let hashes = hashes_of(table);
    merging_key(table, pair).into_iter().find_map(|name| {
        let letters =
            hashes.get(&name.to_lowercase()).copied()?.filter(|letters| *letters < LEAST_TELLING_LETTERS as usize)?;
        Some(format!(
            "its key has {name}, whose hashes of {letters} letters may repeat, so rows could be lost. Use the mode \
             overwrite or mirror, which stop if they do"
        ))
    })
}

pub fn hashes_of(table: &ReadTable) -> Hashes {
    let length = |name: &String| match table.schema().column(name)?.type_ {
        Type::Text(longest) => Some(Hasher::text_length(longest)),
        _ => None,
    };
    let hashed = table.masks.iter().filter(|(_, mask)| **mask == Mask::Hash);
    hashed.map(|(name, _)| (name.to_lowercase(), length(name))).collect()
}

impl Shared {
    /// See `Footprint::hashed`.
    pub async fn hashed(&self) -> Result<Vec<(usize, Hashes)>> {
        if self.hasher.is_none() {
            return Ok(Vec::new());
        }
        let tables = self.read_tables().await?.iter();
        Ok(tables.map(hashes_of).enumerate().filter(|(_, hashes)| !hashes.is_empty()).collect())
    }

    async fn has_rows_to_merge(&self, pair: &Pair) -> Result<bool> {
        let address = &pair.target.address;
        match &self.receiver {
            Receiver::Database(target) if pair.found.is_some() => {
                let (mut session, syntax) = (target.access.session(&[])?, target.access.database.syntax());
                let filled = with_rows(&mut Probe::new(&mut session, 0), syntax, std::slice::from_ref(address)).await?;
                Ok(!filled.is_empty())
            }
            Receiver::Files(end) if end.has_collections() => Ok(end.sink(address)?.has_rows().await? == Some(true)),
            _ => Ok(false),
        }
    }
}
