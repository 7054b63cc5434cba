//! `mongodbreader`.

mod columns;
mod decode;
mod keys;
mod originals;
mod plan;
mod session;
mod survey;
mod twins;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use drover_common::footprint::{Selection, digest};
use drover_common::{Error, Params, Result};
use drover_connector_api::convert::Rules;
use drover_connector_api::database::Url;
use drover_connector_api::locate::Repeat;
use drover_connector_api::sql::{ReaderKeys, Relation};
use drover_connector_api::{Context, Plan, PlanRequest, Reader, Reads, Snapshot, Source, SourceSession, Table};
use mongodb::bson::doc;
use tokio::sync::Mutex;

pub use self::columns::{Columns, paths_to_survey};
pub use self::decode::{Decoder, whole};
use self::keys::Keys;
use self::plan::Planner;
use self::session::Session;
pub use self::session::existing;
pub use self::survey::Survey;
use super::ID;
use super::address::Address;
use super::connection::Connection;
use super::sql::{Expression, Item};

pub fn source(params: &Params, context: &Context) -> Result<Box<dyn Source>> {
    MongoSource::boxed(Keys::read(params, context)?, context)
}

pub fn source_for_features(keys: ReaderKeys<Url>, context: &Context) -> Result<Box<dyn Source>> {
    let login = keys.login.clone();
    MongoSource::boxed(Keys::of_sql(keys.parse(|url| Address::parse(url, &login, &context.files))?)?, context)
}

#[derive(Clone)]
pub struct MongoSource {
    keys: Arc<Keys>,
    rules: Rules,
    /// By the collection's address. Each took a pass over all its documents.
    surveys: Arc<Mutex<HashMap<String, Arc<Survey>>>>,
}

impl MongoSource {
    fn boxed(keys: Keys, context: &Context) -> Result<Box<dyn Source>> {
        Ok(Box::new(Self {
            keys: Arc::new(keys),
            rules: Rules::new(&context.settings.column)?,
            surveys: Arc::default(),
        }))
    }

    /// A sample would miss rare fields and types. Nothing is read if the job gives every type.
    async fn survey(&self, connection: &Connection, collection: &str, items: &[Item]) -> Result<Arc<Survey>> {
        let Some(nested) = paths_to_survey(items) else { return Ok(Arc::default()) };
        let (mut surveys, address) = (self.surveys.lock().await, connection.address_of(collection));
        if let Some(survey) = surveys.get(&address).filter(|survey| survey.covers(&nested)) {
            return Ok(survey.clone());
        }
        let survey = Arc::new(Survey::of(connection.read(doc! {"find": collection}).await?, &nested).await?);
        surveys.insert(address, survey.clone());
        Ok(survey)
    }

    async fn describe(&self, session: &mut Session, table: usize) -> Result<Table> {
        let (select, name) = (&self.keys.selects[table], self.keys.common.inputs[table].name.clone());
        if !select.is_plain() {
            return Ok(Table { name, schema: session.select(table, select).await?.layout().schema });
        }
        let (connection, collection) = (session.connection(table).await?, select.collection());
        existing(&connection, collection).await?;
        // This proves the right to read, the filter and the hint, without running the query.
        let mut trial = doc! {"find": collection, "filter": select.filter.filter()};
        trial.extend(self.keys.hint.clone().map(|index| ("hint".to_owned(), index.into())));
        connection.run(doc! {"explain": trial, "verbosity": "queryPlanner"}).await?;
        let survey = self.survey(&connection, collection, &select.items).await?;
        for Item { name, value } in &select.items {
            if let Expression::Field(path, None) = value
                && !survey.is_empty()
                && survey.kind(path)?.is_none()
            {
                return Err(Error::user(format!("no document has the field {name}; with a type, it is read as NULL")));
            }
        }
        Ok(Table { name, schema: Columns::new(&select.items, &survey)?.schema() })
    }
}

#[async_trait]
impl Source for MongoSource {
    async fn locate(&self) -> Result<Reads> {
        let (mut session, mut reads, mut servers) = (Session::new(self), Reads::default(), HashMap::new());
        for (table, (input, select)) in self.keys.common.inputs.iter().zip(&self.keys.selects).enumerate() {
            let connection = session.connection(table).await?;
            let server = match servers.get(&input.connection) {
                Some(server) => Arc::clone(server),
                None => connection.server().await.map_err(|error| error.context(&input.place))?,
            };
            let location = connection.location(&server, select.collection());
            servers.insert(input.connection, server);
            let found =
                connection.collection(select.collection()).await.map_err(|error| error.context(&input.place))?;
            let viewed = found.as_ref().and_then(|found| found.options.get_str("viewOn").ok());
            reads.queried.extend(viewed.map(|name| connection.location(&location.server, name)));
            let is_table = matches!(input.relation, Relation::Table(_));
            if let Some(first) = reads.copied.iter().position(|earlier| is_table && *earlier == location) {
                reads.repeats.push(Repeat { table: location.clone(), places: [first, table] });
            }
            reads.copied.push(location.clone());
            reads.selections.push(Selection { location, filter: digest([select.filter.filter().to_string()]) });
        }
        Ok(reads)
    }

    async fn check(&self) -> Result<Vec<Table>> {
        let (mut session, mut tables) = (Session::new(self), Vec::new());
        for (table, input) in self.keys.common.inputs.iter().enumerate().take(self.keys.selects.len()) {
            tables.push(self.describe(&mut session, table).await.map_err(|error| error.context(&input.place))?);
        }
        Ok(tables)
    }

    async fn plan(&self, request: &PlanRequest<'_>) -> Result<Plan> {
        let (mut session, mut plan) = (Session::new(self), Plan { rows_stay_put: true, ..Plan::default() });
        let (keys, mut snapshots) = (&*self.keys, HashMap::new());
        for (table, (select, checked)) in keys.selects.iter().zip(request.tables).enumerate() {
            let connection = &session.connection(table).await?;
            let planner = Planner { connection, keys, table, found: existing(connection, select.collection()).await? };
            let server = keys.common.inputs[table].connection;
            if keys.wants_snapshot && !select.is_plain() {
                return Err(Error::user("snapshot is for whole documents and their fields, and not for this query"));
            } else if keys.wants_snapshot && !snapshots.contains_key(&server) {
                snapshots.insert(server, planner.snapshot().await?);
            }
            let columns = match select.has_distinct_names() {
                true => Columns::of_schema(&select.items, &checked.schema)?,
                false => {
                    Columns::new(&select.items, &*self.survey(connection, select.collection(), &select.items).await?)?
                }
            };
            let splits = planner.splits(columns, request, snapshots.get(&server).copied()).await?;
            plan.notes.extend(
                (splits.len() > 1).then(|| format!("{} is read as {} ranges of {ID}", checked.name, splits.len())),
            );
            plan.splits.extend(splits);
        }
        plan.notes.push(match keys.wants_snapshot {
            true => "all splits read one snapshot".to_owned(),
            false => "each document is read once, as it is at that moment, and not at one point in time".to_owned(),
        });
        Ok(plan)
    }

    async fn hold(&self, _: &[String]) -> Result<Option<Box<dyn Snapshot>>> {
        Ok(None)
    }

    async fn session(&self, _: &[String]) -> Result<Box<dyn SourceSession>> {
        Ok(Box::new(Session::new(self)))
    }
}
