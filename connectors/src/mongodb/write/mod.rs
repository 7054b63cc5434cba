//! `mongodbwriter`, and the writer of a sync file's collections.

mod encode;
mod keys;
mod recovery;
mod request;
mod steps;
mod writer;

use std::sync::Arc;

use async_trait::async_trait;
use drover_common::work::{Attempt, Outcome, Receipt, Step};
use drover_common::{Error, Params, Result};
use drover_connector_api::convert::{Rules, source_type};
use drover_connector_api::database::tables::CollectionTarget;
use drover_connector_api::folder::Existing;
use drover_connector_api::locate::{Arrival, Erasure, Extent, Timing};
use drover_connector_api::{Context, Gate, Moment, Sink, SinkSession, Table, Target, WriteRequest, Writer, Writes};
use mongodb::bson::{Bson, Document, doc};

use self::keys::{Clearing, Keys};
use self::recovery::Recovery;
use self::steps::Task;
use self::writer::SplitWriter;
use super::ID;
use super::connection::Connection;
use super::kind::Kind;

pub fn sink(params: &Params, context: &Context) -> Result<Box<dyn Sink>> {
    MongoSink::boxed(Keys::read(params, &context.files)?, context)
}

pub fn sink_for_sync(target: &CollectionTarget, params: &Params, context: &Context) -> Result<Box<dyn Sink>> {
    let CollectionTarget { name, existing, merges_on, allows_shrinking } = target.clone();
    let merges_on = merges_on.map(|key| if key.is_empty() { vec![ID.to_owned()] } else { key }).unwrap_or_default();
    let keys = Keys::inserting(params, name, params.place(""), &context.files)?;
    MongoSink::boxed(Keys { existing, merges_on, allows_shrinking, ..keys }, context)
}

#[derive(Clone)]
struct MongoSink {
    keys: Arc<Keys>,
    rules: Rules,
}

impl MongoSink {
    fn boxed(keys: Keys, context: &Context) -> Result<Box<dyn Sink>> {
        Ok(Box::new(Self { keys: Arc::new(keys), rules: Rules::new(&context.settings.column)? }))
    }

    async fn connect(&self) -> Result<Connection> {
        Ok(Connection::open(&self.keys.address).await?.on_primary())
    }

    async fn check_collection(&self, moment: Moment, target: &mut Target) -> Result<()> {
        let (keys, connection) = (&*self.keys, self.connect().await?);
        let (name, is_first) = (keys.collection.as_str(), moment == Moment::BeforePreparing);
        connection.write_concern()?;
        if name.contains(['$', '\0']) || name.starts_with("system.") {
            return Err(Error::user(format!("{name:?} cannot be the name of a collection")));
        }
        let found = connection.collection(name).await?;
        if let Some(found) = found.as_ref().filter(|found| found.kind != "collection") {
            return Err(Error::user(format!("{name} is a {}, and only a plain collection can be written", found.kind)));
        }
        let is_dropped = matches!(keys.clearing, Some(Clearing::Drop));
        if is_first && !is_dropped && found.as_ref().is_some_and(|found| found.options.contains_key("capped")) {
            return Err(Error::user(format!("{name} is capped, and so would drop documents without a word")));
        }
        self.check_rights(&connection).await?;
        if is_first && keys.existing == Existing::Refuse && has_documents(&connection, name).await? {
            return Err(Error::user(format!(
                "the target already has documents in {name}. Give a mode, such as append, upsert or overwrite, or use \
                 --resume to go on with a run that stopped"
            )));
        }
        target.before.extend(keys.clearing.as_ref().map(|_| Task::Clear.stage()).transpose()?);
        if keys.existing == Existing::Replace {
            if connection.greeting().await?.is_router {
                return Err(Error::user("overwrite would undo a collection's sharding; use the mode upsert"));
            }
            target.before.push(Task::Stage.stage()?);
            target.after.push(Task::Publish.stage()?);
        } else if found.is_none() || is_first && is_dropped {
            target.before.push(Task::Create.stage()?);
        } else if keys.needs_index() && !self.has_unique_index(&connection).await? {
            // Two channels could each insert the same new key.
            target.max_channels = Some(1);
            target.notes.push(format!(
                "{name} has no unique index on {}, so one channel writes it; with no index at all, each row costs a scan",
                keys.merges_on.join(", ")
            ));
        }
        Ok(())
    }

    /// An account that may not list indexes is taken to have none.
    async fn has_unique_index(&self, connection: &Connection) -> Result<bool> {
        let is_enough = |index: &Document| {
            let is_on_key = |key: &Document| key.keys().all(|name| self.keys.merges_on.contains(name));
            let is_unique =
                index.get_bool("unique").unwrap_or_default() && !index.contains_key("partialFilterExpression");
            is_unique && index.get_document("key").is_ok_and(is_on_key)
        };
        match connection.indexes(&self.keys.collection).await {
            Err(error) if error.is_retryable() => Err(error),
            indexes => Ok(indexes.unwrap_or_default().iter().any(is_enough)),
        }
    }

    /// So that `preSql` removes nothing for a job that could not write. A server without logins lists no user.
    async fn check_rights(&self, connection: &Connection) -> Result<()> {
        let status = connection.run(doc! {"connectionStatus": 1, "showPrivileges": true}).await?;
        let list = |key: &str| {
            status.get_document("authInfo").and_then(|info| info.get_array(key)).cloned().unwrap_or_default()
        };
        let (keys, privileges) = (&self.keys, list("authenticatedUserPrivileges"));
        let grants = |privilege: &Document, action: &str| {
            let resource = privilege.get_document("resource").cloned().unwrap_or_default();
            let covers =
                |key: &str, name: &str| resource.get_str(key).is_ok_and(|given| given.is_empty() || given == name);
            let is_granted = |granted: &Bson| [Some(action), Some("anyAction")].contains(&granted.as_str());
            (resource.contains_key("anyResource")
                || covers("db", &keys.address.database) && covers("collection", &keys.loaded()))
                && privilege.get_array("actions").is_ok_and(|actions| actions.iter().any(is_granted))
        };
        let mut needed = ["insert"].into_iter().chain((!keys.merges_on.is_empty()).then_some("update"));
        let lacked =
            needed.find(|action| !privileges.iter().filter_map(Bson::as_document).any(|one| grants(one, action)));
        match lacked.filter(|_| !list("authenticatedUsers").is_empty()) {
            Some(action) => Err(Error::user(format!(
                "the user lacks the right to {action} in {}",
                connection.namespace(&keys.loaded())
            ))),
            None => Ok(()),
        }
    }
}

async fn has_documents(connection: &Connection, name: &str) -> Result<bool> {
    let any = doc! {"find": name, "limit": 1, "projection": {ID: 1}};
    Ok(connection.collection(name).await?.is_some() && !connection.list(any).await?.is_empty())
}

#[async_trait]
impl Sink for MongoSink {
    async fn locate(&self) -> Result<Writes> {
        let (keys, connection) = (&*self.keys, self.connect().await?);
        let server = connection.server().await.map_err(|error| error.context(&keys.place))?;
        let arrival = match keys.existing {
            Existing::Replace => Arrival::Published,
            _ if keys.merges_on.is_empty() => Arrival::Appended,
            _ => Arrival::Merged,
        };
        let mut writes = Writes::to(connection.location(&server, &keys.collection), arrival);
        let (extent, timing, place) = match &keys.clearing {
            Some(Clearing::Remove(filter)) if !filter.is_empty() => (Extent::Part, Timing::BeforeCopy, "preSql"),
            Some(_) => (Extent::Whole, Timing::BeforeCopy, "preSql"),
            None if keys.existing == Existing::Replace => (Extent::Whole, Timing::OnPublishing, "the mode overwrite"),
            None => return Ok(writes),
        };
        writes.erasures.push(Erasure { locations: writes.targets.clone(), extent, timing, place: place.to_owned() });
        Ok(writes)
    }

    async fn check(&self, tables: &[Table], moment: Moment) -> Result<Target> {
        let mut target = Target { merges_rows: !self.keys.merges_on.is_empty(), ..Target::default() };
        for table in tables.iter().rev() {
            let columns = self.keys.columns_for(&table.schema)?;
            encode::check(&table.schema, &columns, &self.rules)?;
            target.columns.clear();
            for (column, field) in columns.into_iter().zip(table.schema.fields()) {
                let stored = column.kind.unwrap_or_else(|| Kind::of_field(field)).field("");
                target.columns.push((column.name, source_type(&stored).unwrap_or_default().to_owned()));
            }
        }
        self.check_collection(moment, &mut target).await.map_err(|error| error.context(&self.keys.place))?;
        Ok(target)
    }

    async fn has_rows(&self) -> Result<Option<bool>> {
        has_documents(&self.connect().await?, &self.keys.collection).await.map(Some)
    }

    async fn session(&self) -> Result<Box<dyn SinkSession>> {
        Ok(Box::new(Session { sink: self.clone(), connection: self.connect().await? }))
    }

    async fn resolve(&self, _: &Attempt, receipt: Option<&Receipt>) -> Result<Outcome> {
        let Some(receipt) = receipt else { return Ok(Outcome::Aborted) };
        Recovery::of(receipt)?.carry_out(&self.connect().await?, &self.keys.loaded()).await
    }
}

struct Session {
    sink: MongoSink,
    connection: Connection,
}

#[async_trait]
impl SinkSession for Session {
    async fn begin<'a>(&'a mut self, request: WriteRequest<'a>) -> Result<Box<dyn Writer + 'a>> {
        let MongoSink { keys, rules } = &self.sink;
        // An insert would make it anew, without the rows of the splits that are done.
        if self.connection.collection(&keys.loaded()).await?.is_none() {
            return Err(Error::user(format!("{} was dropped after the job began; start over", keys.loaded())));
        }
        Ok(Box::new(SplitWriter::begin(self.connection.clone(), keys.clone(), rules, request).await?))
    }

    async fn step(&mut self, _: &Attempt, step: &Step, _: &[Receipt], gate: &mut dyn Gate) -> Result<()> {
        let task: Task = step.spec.decode()?;
        let recovery = match task {
            Task::Clear => Recovery::after_end_of(&self.connection, None).await?,
            _ => Recovery::repeat(),
        };
        gate.pass(recovery.receipt()?).await?;
        task.run(&self.connection, &self.sink.keys).await
    }
}
