//! The work before and after a copy: `preSql`, an index for upserts, and the two halves of an overwrite.

use drover_common::work::{Spec, Stage, StageKind, Step, StepKind};
use drover_common::{Error, Result};
use drover_connector_api::folder::Existing;
use mongodb::bson::{Bson, Document, doc};
use serde::{Deserialize, Serialize};

use super::keys::{Clearing, Keys};
use crate::mongodb::connection::{Connection, refusal};

/// This is stored. Each is safe to run again.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Task {
    Clear,
    /// Makes the collection, and a unique index on the fields that rows are matched by.
    Create,
    /// Makes an empty collection like the target, to be loaded beside it.
    Stage,
    /// Puts that in the target's place.
    Publish,
}

impl Task {
    pub fn stage(self) -> Result<Stage> {
        let kind = match self {
            Self::Clear => StageKind::PreSql,
            Self::Create | Self::Stage => StageKind::Prepare,
            Self::Publish => StageKind::Publish,
        };
        let (label, spec) = (kind.name().to_owned(), Spec::new(&self)?);
        Ok(Stage::of_steps(kind, [Step { kind: StepKind::Own, label, wants_receipts: false, spec }]))
    }

    pub async fn run(self, connection: &Connection, keys: &Keys) -> Result<()> {
        let (target, loaded) = (keys.collection.as_str(), keys.loaded());
        match (self, &keys.clearing) {
            (Self::Clear, Some(Clearing::Remove(filter))) => delete(connection, target, vec![filter.clone()]).await,
            (Self::Clear, Some(Clearing::Drop)) => drop_collection(connection, target).await,
            (Self::Clear, None) => Err(Error::internal("the plan is another job's")),
            (Self::Create, _) if keys.needs_index() => {
                let key: Document = keys.merges_on.iter().map(|name| (name.clone(), Bson::Int32(1))).collect();
                let index = doc! {"key": key, "name": format!("{}_1", keys.merges_on.join("_1_")), "unique": true};
                change(connection, doc! {"createIndexes": target, "indexes": [index]}).await
            }
            (Self::Create, _) if connection.collection(target).await?.is_some() => Ok(()),
            (Self::Create, _) => change(connection, doc! {"create": target}).await,
            (Self::Stage, _) => stage(connection, target, &loaded).await,
            (Self::Publish, _) => publish(connection, keys, &loaded).await,
        }
    }
}

impl Keys {
    /// The collection that the splits write.
    pub fn loaded(&self) -> String {
        let prefix = if self.existing == Existing::Replace { "drover_new_" } else { "" };
        format!("{prefix}{}", self.collection)
    }

    pub fn needs_index(&self) -> bool {
        !self.merges_on.is_empty() && !self.merges_on.iter().any(|name| name == crate::mongodb::ID)
    }
}

async fn change(connection: &Connection, mut command: Document) -> Result<()> {
    command.insert("writeConcern", connection.write_concern()?);
    let reply = connection.run(command).await?;
    let first_error = reply.get_array("writeErrors").ok().and_then(|errors| errors.first()?.as_document());
    first_error.map(refusal).map_or(Ok(()), Err)
}

pub async fn delete(connection: &Connection, collection: &str, filters: Vec<Document>) -> Result<()> {
    let deletes: Vec<Document> = filters.into_iter().map(|filter| doc! {"q": filter, "limit": 0}).collect();
    change(connection, doc! {"delete": collection, "deletes": deletes}).await
}

async fn drop_collection(connection: &Connection, name: &str) -> Result<()> {
    // Before 7.0, dropping what is not there is an error.
    if connection.collection(name).await?.is_none() { Ok(()) } else { change(connection, doc! {"drop": name}).await }
}

/// It gets its indexes at once, so that a document which breaks a unique one is a dirty row.
async fn stage(connection: &Connection, target: &str, staging: &str) -> Result<()> {
    drop_collection(connection, staging).await?;
    let mut create = doc! {"create": staging};
    let Some(found) = connection.collection(target).await? else { return change(connection, create).await };
    create.extend(found.options);
    change(connection, create).await?;
    let mut indexes = connection.indexes(target).await?;
    indexes.retain(|index| !index.get_str("name").is_ok_and(|name| name == "_id_") && !index.contains_key("clustered"));
    if indexes.is_empty() {
        Ok(())
    } else {
        change(connection, doc! {"createIndexes": staging, "indexes": indexes}).await
    }
}

async fn publish(connection: &Connection, keys: &Keys, staging: &str) -> Result<()> {
    if connection.collection(staging).await?.is_none() {
        // An earlier attempt has renamed it.
        return Ok(());
    }
    let (old, new) = (connection.estimated_count(&keys.collection).await?, connection.estimated_count(staging).await?);
    if new < old.div_ceil(2) && !keys.allows_shrinking {
        return Err(Error::user(format!(
            "{} would go from {old} documents to {new}, and so is left as it was; set allowShrink to let it",
            keys.collection
        )));
    }
    let (from, to) = (connection.namespace(staging), connection.namespace(&keys.collection));
    change(&connection.admin(), doc! {"renameCollection": from, "to": to, "dropTarget": true}).await
}
