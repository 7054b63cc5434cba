//! Cuts a collection into ranges of its index on `_id`.
//!
//! A filter such as `{_id: {$gte: a}}` passes only ids of `a`'s type. The index's bounds `min` and `max` pass all types
//! in BSON's order, so the ranges hold every document once. An `_id` never changes, so no update moves one to another.

use drover_common::work::{Spec, Split};
use drover_common::{Error, Result};
use drover_connector_api::PlanRequest;
use drover_connector_api::sql::{Size, SplitKey};
use mongodb::bson::{Bson, Document, RawBsonRef, RawDocumentBuf, Timestamp, doc};
use serde::{Deserialize, Serialize};

use super::columns::Columns;
use super::keys::Keys;
use crate::mongodb::connection::{Collection, Connection, whole_number};
use crate::mongodb::sql::Select;
use crate::mongodb::{ID, json};

/// Each split's spec lists the columns.
const MOST_SPLITS: usize = 1024;
const SAMPLES_PER_SPLIT: usize = 24;
const GUESSED_DOCUMENT_BYTES: u64 = 500;

/// This is stored.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Range {
    pub version: u32,
    pub columns: Columns,
    /// Each is a document with just `_id`, in hex. `from` is in the range.
    from: Option<String>,
    below: Option<String>,
    /// The collection's, which one that was dropped and made again does not share.
    pub uuid: Option<String>,
    /// The cluster time at which all splits read.
    snapshot: Option<(u32, u32)>,
}

impl Range {
    /// The commands that read it, one after another.
    pub fn commands(
        &self,
        connection: &Connection,
        keys: &Keys,
        select: &Select,
        found: &Collection,
    ) -> Result<Vec<Document>> {
        let filter = select.filter.filter();
        let mut find = doc! {"find": &found.name, "filter": &filter};
        find.extend(self.columns.projection().map(|fields| ("projection".to_owned(), fields.into())));
        let snapshot = |(time, increment)| doc! {"level": "snapshot", "atClusterTime": Timestamp { time, increment }};
        let concern = self.snapshot.map(|at| snapshot(at).into()).or(connection.read_concern.clone());
        find.extend(concern.map(|concern| ("readConcern".to_owned(), concern)));
        let is_whole = self.from.is_none() && self.below.is_none();
        match &keys.hint {
            Some(index) if is_whole => _ = find.insert("hint", index),
            // On another index, a document that is updated meanwhile could be met twice, or not at all.
            _ if found.has_id_index() && !(is_whole && filter.is_empty()) => _ = find.insert("hint", doc! {ID: 1}),
            _ => {}
        }
        // Even without `max`, the bounds leave out the highest id that there can be.
        let mut highest = find.clone();
        highest.insert("filter", doc! {"$and": [filter, {ID: Bson::MaxKey}]});
        for (key, bound) in [("min", &self.from), ("max", &self.below)] {
            let Some(bound) = bound else { continue };
            let bound = hex::decode(bound).map_err(Error::internal)?;
            find.insert(key, Document::from_reader(&bound[..]).map_err(Error::internal)?);
        }
        Ok([find].into_iter().chain((!is_whole && self.below.is_none()).then_some(highest)).collect())
    }
}

pub struct Planner<'a> {
    pub connection: &'a Connection,
    pub keys: &'a Keys,
    pub table: usize,
    pub found: Collection,
}

impl Planner<'_> {
    pub async fn splits(
        &self,
        columns: Columns,
        request: &PlanRequest<'_>,
        snapshot: Option<(u32, u32)>,
    ) -> Result<Vec<Split>> {
        let (keys, name) = (self.keys, &self.keys.common.inputs[self.table].name);
        let is_asked = keys.common.split_key.value != SplitKey::Unset && request.channels > 1;
        let may_split = keys.selects[self.table].is_plain()
            && self.found.has_id_index()
            && keys.hint.is_none()
            && (!request.keep_order || is_asked);
        let size = if self.found.kind == "collection" { self.size().await? } else { Size::default() };
        let count = if may_split { keys.common.split_count(size, request.channels).min(MOST_SPLITS) } else { 1 };
        let bounds = self.bounds(count).await?;

        let whole = Range { version: 1, columns, from: None, below: None, uuid: self.found.uuid.clone(), snapshot };
        let shown = |word: &str, bound: Option<&RawDocumentBuf>| {
            let id = bound.and_then(|bound| bound.get(ID).ok().flatten());
            id.map(|id| format!(" {word} {:.60}", json::shown(id))).unwrap_or_default()
        };
        let split = |place: usize| {
            let (from, below) = (place.checked_sub(1).map(|before| &bounds[before]), bounds.get(place));
            let label = match bounds.is_empty() {
                true => name.clone(),
                false => format!("{name}, {ID}{}{}", shown("from", from), shown("below", below)),
            };
            let [from, below] = [from, below].map(|bound| bound.map(|bound| hex::encode(bound.as_bytes())));
            let spec = Spec::new(&Range { from, below, ..whole.clone() })?;
            Ok(Split { table: self.table, label, estimated_rows: size.rows / (bounds.len() as u64 + 1), spec })
        };
        (0..=bounds.len()).map(split).collect()
    }

    async fn size(&self) -> Result<Size> {
        match self.connection.run(doc! {"collStats": &self.found.name}).await {
            Ok(statistics) => {
                Ok(Size { rows: whole_number(&statistics, "count"), bytes: whole_number(&statistics, "size") })
            }
            Err(error) if error.is_retryable() => Err(error),
            // Counting needs no right but that to read.
            Err(_) => {
                let rows = self.connection.estimated_count(&self.found.name).await?;
                Ok(Size { rows, bytes: rows.saturating_mul(GUESSED_DOCUMENT_BYTES) })
            }
        }
    }

    /// The server sorts them, since only it knows the collection's collation.
    async fn bounds(&self, splits: usize) -> Result<Vec<RawDocumentBuf>> {
        if splits < 2 {
            return Ok(Vec::new());
        }
        let stages = [
            doc! {"$sample": {"size": (splits * SAMPLES_PER_SPLIT) as i64}},
            doc! {"$group": {ID: "$_id"}},
            doc! {"$sort": {ID: 1}},
        ];
        let command = doc! {"aggregate": &self.found.name, "pipeline": &stages[..], "cursor": {}, "allowDiskUse": true};
        let mut ids = self.connection.read(command).await?.all().await?;
        ids.retain(|id| !matches!(id.get(ID), Ok(Some(RawBsonRef::MinKey | RawBsonRef::MaxKey))));
        let mut places: Vec<usize> = (1..splits).map(|split| split * ids.len() / splits).filter(|at| *at > 0).collect();
        places.dedup();
        Ok(places.into_iter().map(|place| ids[place].clone()).collect())
    }

    /// The present cluster time.
    pub async fn snapshot(&self) -> Result<(u32, u32)> {
        let probe =
            doc! {"find": &self.found.name, "limit": 1, "singleBatch": true, "readConcern": {"level": "snapshot"}};
        let reply = self.connection.run(probe).await.map_err(|error| error.context("snapshot"))?;
        let at = reply.get_document("cursor").and_then(|cursor| cursor.get_timestamp("atClusterTime"));
        let at =
            at.map_err(|_| Error::user("snapshot needs a replica set or a sharded cluster, of MongoDB 5.0 or later"))?;
        Ok((at.time, at.increment))
    }
}
