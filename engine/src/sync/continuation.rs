//! Whether an incremental table goes on from its position, is read from its start again, or can do neither safely.

use drover_common::footprint::digest;
use drover_common::job::sync::Mask;
use drover_common::{Error, Result};
use drover_connector_api::schema::Type;
use serde_json::{Value, json};

use super::Shared;
use super::changes::needs_key;
use super::ends::Receiver;
use super::reading::ReadTable;
use super::survey::Pair;
use crate::incremental::{Position, Watermark, watermark_arguments};
use crate::mask::Hasher;

pub struct Continuation<'a> {
    /// See `TableRun`.
    pub position: Option<&'a Position>,
    pub start: Option<&'a str>,
    pub why_anew: Option<&'static str>,
    /// For the next position.
    pub copied_as: String,
}

/// The first thing in which a table is copied otherwise than in its last run.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Change {
    Target,
    MasksOfKey,
    /// Its filter, its columns or their masks.
    Rows,
}

/// What stands for the secret, and for the length of a column's hashes.
type Stamp = fn(&Hasher, Option<u32>) -> String;

/// The one that the file gives.
pub fn own_start(table: &ReadTable) -> Option<&str> {
    table.choice.options.incremental.get("start").and_then(Value::as_str)
}

impl Shared {
    /// Whether a row that is copied again does no harm.
    pub fn merges(&self, table: &ReadTable) -> bool {
        match &self.receiver {
            Receiver::Database(_) => needs_key(table),
            Receiver::Files(end) => end.has_collections(),
        }
    }

    pub fn continuation<'a>(
        &self,
        (table, pair): (&ReadTable, &Pair),
        (name, watermark): (&str, &'a Watermark),
    ) -> Result<Continuation<'a>> {
        let (shown, target, merges) = (&table.choice.name, &pair.target.shown, self.merges(table));
        let (has_rows, is_empty) = (self.has_rows(pair) == Some(true), self.has_rows(pair) == Some(false));
        let ((position, start), stored) = (watermark.position_and_start(shown), watermark.tables.get(shown));
        let is_set = stored.is_some_and(|stored| stored.is_set_by_user);
        // A value that was set for all tables is for their next run only, and not for one that is new or emptied later.
        let start = start.filter(|_| is_set || watermark.tables.is_empty());
        // Rows that cannot be read again are as the user says.
        let last = stored.filter(|stored| !is_set || merges && !stored.copied_as.is_empty());
        let has_copied = last.is_some_and(|last| last.highest.is_some());
        let (copied_as, change) = self.compare_with_last_run((table, pair), last)?;
        let why_anew = match change {
            Some(Change::MasksOfKey | Change::Rows)
                if has_copied && self.receiver.database().is_none() && !merges && !is_empty =>
            {
                return Err(Error::user(format!(
                    "its filter or masks have changed, and reading it again would put its rows into {target} twice. \
                     Give it another folder with `to`"
                )));
            }
            Some(Change::MasksOfKey) if has_copied && has_rows => {
                return Err(Error::user(format!(
                    "the masks of its key, or their secret, have changed, so its rows would come twice. Empty {target}"
                )));
            }
            Some(_) => Some("its columns, masks, filter or target have changed"),
            None if has_copied && is_empty && !is_set => Some("its target is empty"),
            None if has_copied && !is_set && watermark.outdated.contains(shown) => {
                Some("another run has replaced rows of its target, or found it empty")
            }
            None => None,
        };
        let (position, start) = if why_anew.is_none() { (position, start) } else { (None, None) };
        let would_double = position.is_none() && start.is_none() && has_rows && !merges;
        match why_anew {
            Some(why) if would_double => Err(Error::user(format!(
                "{why}, and {target} cannot merge rows that would come twice. Give the value up to which it has this \
                 table's rows: drover watermark set {} VALUE. Or empty it, if it has no others",
                watermark_arguments(name, stored)
            ))),
            None if would_double && own_start(table).is_none() => Err(Error::user(format!(
                "{target} has rows that no watermark accounts for, and cannot merge any that would come twice. Give \
                 the value up to which it has this table's rows as `start`, or one below all if it has none. Or empty \
                 it, if it has no others{}",
                if self.receiver.database().is_some() { ", or name a `key`" } else { "" }
            ))),
            _ => Ok(Continuation { position, start, why_anew, copied_as }),
        }
    }

    /// Also returns this run's `Position::copied_as`: a digest for each kind of change, and one of the columns' types.
    fn compare_with_last_run(
        &self,
        (table, pair): (&ReadTable, &Pair),
        last: Option<&Position>,
    ) -> Result<(String, Option<Change>)> {
        let (selection, merges) = (table.selection(self.origin.database()?, &pair.read), self.merges(table));
        let rows = json!([selection.table, selection.query, selection.filter]);
        let digests = |stamp: Stamp| {
            let values = json!([merges.then_some(&pair.written), self.masking(table, table.masks.keys(), stamp)]);
            let key = self.masking(table, table.schema().key.iter(), stamp);
            [json!(pair.target.shown), key, json!([rows, values])].map(|part| digest([part.to_string()]))
        };
        let now = digests(|hasher, longest| format!("{} {}", hasher.check_value(), Hasher::text_length(longest)));
        let types =
            digest(pair.read.iter().filter_map(|name| table.schema().column(name)).map(|column| &column.declared));
        let change = last.and_then(|last| {
            let stored: Vec<&str> = last.copied_as.split('.').collect();
            let alike_parts =
                |digests: &[String; 3]| stored.iter().zip(digests).take_while(|(old, new)| old == new).count();
            let mut alike = alike_parts(&now);
            if alike < now.len() {
                // Earlier releases stored a sample hash, against which a guess of the secret is quickly tested.
                alike = alike.max(alike_parts(&digests(|hasher, longest| hasher.text("sample", longest))));
            }
            // Giving a column another type may rewrite its values. Earlier releases stored no types.
            let is_retyped = merges && stored.get(now.len()).is_some_and(|stored| *stored != types);
            [Change::Target, Change::MasksOfKey, Change::Rows]
                .get(alike)
                .copied()
                .or(is_retyped.then_some(Change::Rows))
        });
        Ok((format!("{}.{types}", now.join(".")), change))
    }

    /// What decides the masked values of these columns.
    fn masking<'a>(&self, table: &ReadTable, columns: impl Iterator<Item = &'a String>, stamp: Stamp) -> Value {
        let described = |name: &String| {
            let mask = table.masks.get(name)?;
            let longest = match table.schema().column(name)?.type_ {
                Type::Text(longest) => longest,
                _ => None,
            };
            let hasher = self.hasher.as_ref().filter(|_| matches!(mask, Mask::Hash));
            Some(json!([name, mask, hasher.map(|hasher| stamp(hasher, longest))]))
        };
        columns.filter_map(described).collect()
    }
}
