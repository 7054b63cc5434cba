//! Reads splits, and answers the queries of features.

use std::collections::{HashMap, VecDeque};

use async_trait::async_trait;
use drover_common::work::Split;
use drover_common::{Error, Result};
use drover_connector_api::convert::print;
use drover_connector_api::{Batch, DirtyRow, Layout, Query, ReadRequest, Reader, SourceSession};
use mongodb::bson::{Document, RawDocument, RawDocumentBuf, doc};

use super::columns::{Column, Columns, paths_to_survey};
use super::decode::{Decoder, whole};
use super::plan::Range;
use super::survey::Survey;
use super::{MongoSource, twins};
use crate::mongodb::connection::{Collection, Connection};
use crate::mongodb::documents::Documents;
use crate::mongodb::sql::{self, Expression, Item, Select};
use crate::mongodb::{BSON, WITH_ORIGINALS};

pub struct Session {
    source: MongoSource,
    /// By their places among the job's.
    connections: HashMap<usize, Connection>,
}

impl Session {
    pub fn new(source: &MongoSource) -> Self {
        Self { source: source.clone(), connections: HashMap::new() }
    }

    /// To the server of one of the job's tables.
    pub async fn connection(&mut self, table: usize) -> Result<Connection> {
        let keys = &self.source.keys.common;
        let place = keys.inputs.get(table).ok_or_else(|| Error::internal("the plan is another job's"))?.connection;
        if let Some(connection) = self.connections.get(&place) {
            return Ok(connection.clone());
        }
        let addresses = &keys.connections[place];
        let [address] = &addresses.value[..] else {
            return Err(Error::user("give one URL, which may list many hosts").context(&addresses.place));
        };
        let connection = Connection::open(address).await.map_err(|error| error.context(&addresses.place))?;
        self.connections.insert(place, connection.clone());
        Ok(connection)
    }

    pub async fn select(&mut self, table: usize, select: &Select) -> Result<Rows> {
        let (connection, (stages, items)) = (self.connection(table).await?, select.pipeline()?);
        existing(&connection, select.collection()).await?;
        let mut command =
            doc! {"aggregate": select.collection(), "pipeline": stages, "cursor": {}, "allowDiskUse": true};
        command.extend(connection.read_concern.clone().map(|concern| ("readConcern".to_owned(), concern)));
        if !select.is_summary() {
            let survey = self.source.survey(&connection, select.collection(), &items).await?;
            return Ok(self.rows(connection, select.collection(), Columns::new(&items, &survey)?, vec![command]));
        }
        let mut answer = connection.read(command).await?.all().await?;
        if let Some(totals) = select.totals_of_nothing().filter(|_| answer.is_empty()) {
            answer.push(RawDocumentBuf::try_from(&totals).map_err(Error::internal)?);
        }
        self.answer(connection, &items, answer)
    }

    fn rows(&self, connection: Connection, collection: &str, columns: Columns, commands: Vec<Document>) -> Rows {
        let decoder = Decoder::new(columns, &self.source.rules);
        Rows {
            connection,
            collection: collection.to_owned(),
            decoder,
            commands: commands.into(),
            documents: None,
            answer: Vec::new(),
        }
    }

    /// Rows that are at hand, and so can show their types.
    fn answer(&self, connection: Connection, items: &[Item], answer: Vec<RawDocumentBuf>) -> Result<Rows> {
        let mut survey = Survey::new(&paths_to_survey(items).unwrap_or_default());
        answer.iter().for_each(|document| survey.add(document));
        let columns = Columns { are_verbatim: false, ..Columns::new(items, &survey)? };
        Ok(Rows { answer, ..self.rows(connection, "", columns, Vec::new()) })
    }
}

/// Reading a collection that is not there would give no documents, and no error.
pub async fn existing(connection: &Connection, name: &str) -> Result<Collection> {
    let missing =
        || Error::user(format!("there is no collection {} that the user may read", connection.namespace(name)));
    connection.collection(name).await?.ok_or_else(missing)
}

#[async_trait]
impl SourceSession for Session {
    async fn open<'a>(&'a mut self, split: &'a Split) -> Result<Box<dyn Reader + 'a>> {
        let (connection, keys) = (self.connection(split.table).await?, self.source.keys.clone());
        let select = keys.selects.get(split.table).ok_or_else(|| Error::internal("the plan is another job's"))?;
        if !select.is_plain() {
            return Ok(Box::new(self.select(split.table, select).await?));
        }
        let (range, found) = (split.spec.decode::<Range>()?, existing(&connection, select.collection()).await?);
        if range.uuid.as_ref().zip(found.uuid.as_ref()).is_some_and(|(planned, now)| planned != now) {
            return Err(Error::user(format!("{} was replaced after the job began; start over", found.name)));
        }
        let commands = range.commands(&connection, &keys, select, &found)?;
        Ok(Box::new(self.rows(connection, &found.name, range.columns, commands)))
    }

    async fn query<'a>(&'a mut self, table: usize, query: Query) -> Result<Box<dyn Reader + 'a>> {
        let connection = self.connection(table).await?;
        let answer: Vec<Document> = match query.sql().as_str() {
            sql::COLLECTIONS => {
                let listed = |found: Collection| doc! {"name": found.name, "kind": found.kind};
                connection.collections().await?.into_iter().map(listed).collect()
            }
            sql::CLOCK => {
                let mut text = Vec::new();
                let now = connection.greeting().await?.clock;
                now.inspect(|now| print::timestamp(now.timestamp_millis().saturating_mul(1000), &mut text));
                vec![doc! {"now": String::from_utf8_lossy(&text).into_owned()}]
            }
            text => return Ok(Box::new(self.select(table, &sql::select(text)?).await?)),
        };
        let answer = answer.iter().map(|row| RawDocumentBuf::try_from(row).map_err(Error::internal));
        let all = [Item { name: "*".to_owned(), value: Expression::Star }];
        Ok(Box::new(self.answer(connection, &all, answer.collect::<Result<_>>()?)?))
    }
}

pub struct Rows {
    connection: Connection,
    collection: String,
    decoder: Decoder,
    /// Those that have yet to run.
    commands: VecDeque<Document>,
    documents: Option<Documents>,
    answer: Vec<RawDocumentBuf>,
}

#[async_trait]
impl Reader for Rows {
    fn layout(&self) -> Layout {
        Layout {
            schema: self.decoder.schema.clone(),
            native: self.decoder.columns.are_verbatim.then_some(BSON).into_iter().chain([WITH_ORIGINALS]).collect(),
        }
    }

    async fn next(&mut self, request: ReadRequest<'_>) -> Result<Option<Batch>> {
        if !self.answer.is_empty() {
            let part: Vec<RawDocumentBuf> = self.answer.drain(..self.answer.len().min(request.limit.rows)).collect();
            let documents: Vec<&RawDocument> = part.iter().map(|document| &**document).collect();
            return batch(&self.decoder, &documents, request).map(Some);
        }
        loop {
            if let Some(cursor) = &mut self.documents {
                let mut documents = cursor.next(request.limit).await?;
                if !documents.is_empty() {
                    if request.native != Some(BSON) && self.decoder.columns.list.iter().any(Column::is_mixed_id) {
                        twins::reject(&self.connection, &self.collection, &mut documents, request.rejects).await?;
                    }
                    return batch(&self.decoder, &documents, request).map(Some);
                }
            }
            let Some(command) = self.commands.pop_front() else { return Ok(None) };
            self.documents = Some(self.connection.read(command).await?);
        }
    }
}

fn batch(decoder: &Decoder, documents: &[&RawDocument], request: ReadRequest) -> Result<Batch> {
    if request.native != Some(BSON) {
        return decoder.decode(documents, request.native == Some(WITH_ORIGINALS), request.rejects).map(Batch::Arrow);
    }
    let (mut bytes, mut rows) = (Vec::with_capacity(documents.iter().map(|one| one.as_bytes().len()).sum()), 0);
    for document in documents {
        match decoder.copy(document, &mut bytes) {
            Ok(()) => rows += 1,
            Err(reason) => request.rejects.add(DirtyRow { column: None, reason, values: whole(document) })?,
        }
    }
    Ok(Batch::Native { bytes: bytes.into(), rows })
}
