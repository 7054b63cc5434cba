//! Ids of mixed types are read as text, in which `5` and `"5"` are one. A target's key would merge such documents.

use std::collections::HashSet;

use drover_common::Result;
use drover_connector_api::{DirtyRow, Rejects};
use mongodb::bson::{Bson, RawDocument, doc};

use super::decode::whole;
use crate::mongodb::connection::Connection;
use crate::mongodb::{ID, json};

/// Makes a dirty row of each document whose id is a string, and the text of another document's id.
pub async fn reject(
    connection: &Connection,
    collection: &str,
    documents: &mut Vec<&RawDocument>,
    rejects: &mut Rejects,
) -> Result<()> {
    let can_be_id = |value: &Bson| {
        !matches!(value, Bson::String(_) | Bson::Array(_) | Bson::RegularExpression(_) | Bson::Undefined)
    };
    let mut meanings = Vec::new();
    for text in documents.iter().filter_map(|document| document.get_str(ID).ok()) {
        meanings.extend(json::typed(text).or_else(|| json::value(text).ok()).filter(can_be_id));
    }
    if meanings.is_empty() {
        return Ok(());
    }
    // In a list of `$in`, an object with a `$` would be refused, and no id has one.
    meanings.retain(|value| value.as_document().is_none_or(|fields| !fields.keys().any(|key| key.starts_with('$'))));
    let find = doc! {"find": collection, "filter": {ID: {"$in": meanings}}, "projection": {ID: 1}};
    let found = connection.read(find).await?.all().await?;
    let taken: HashSet<String> = found.iter().filter_map(|twin| twin.get(ID).ok()?).map(json::shown).collect();
    let has_twin = |document: &mut &RawDocument| document.get_str(ID).is_ok_and(|text| taken.contains(text));
    for document in documents.extract_if(.., has_twin) {
        let reason =
            "another document's _id is of another type, but has the same text; give _id the type json".to_owned();
        rejects.add(DirtyRow { column: Some(ID.to_owned()), reason, values: whole(document) })?;
    }
    Ok(())
}
