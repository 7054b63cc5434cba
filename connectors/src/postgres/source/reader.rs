//! Reads splits with `COPY … TO STDOUT`.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use drover_common::work::Split;
use drover_common::{Error, Result};
use drover_connector_api::database::TextRow;
use drover_connector_api::sql::Input;
use drover_connector_api::{Batch, Layout, Query, ReadRequest, Reader, SourceSession, sizing};

use super::Origin;
use super::plan::Part;
use super::snapshot::View;
use crate::postgres::codec::{self, Format, WITH_RAW_TEXT};
use crate::postgres::net::{Connection, Described, Record, Rows};
use crate::postgres::types::{self, Column};

/// A session locks all of so many tables at once, so that DDL which queues up later cannot keep it from any.
/// With more, that would fill the server's lock table, and each is locked when it is first read.
const MOST_LOCKED_AT_ONCE: usize = 64;
const MANY_COLUMNS: usize = 64;

pub struct Session {
    origin: Arc<Origin>,
    tokens: Vec<String>,
    /// By server. A reader borrows its view, and gives it back only when its split is whole.
    views: HashMap<usize, View>,
    /// The input that was read last. Its lock keeps it as it is.
    shape: Option<Shape>,
    /// The columns of a job's only input, until its first split is read.
    described: Option<Vec<Described>>,
}

/// A worker's connections are closed, since a user's query may have left anything in them.
impl Drop for Session {
    fn drop(&mut self) {
        if self.tokens.is_empty() {
            self.views.drain().for_each(|(server, view)| self.origin.servers[server].release(view.connection));
        }
    }
}

struct Shape {
    /// `None` for a query other than the input's own.
    table: Option<usize>,
    columns: Vec<Column>,
    layout: Layout,
    /// The encoding that its rows were asked for in, once they have been.
    native: Option<Option<Format>>,
}

impl Session {
    pub async fn open(origin: Arc<Origin>, tokens: &[String]) -> Result<Self> {
        let (mut views, mut described) = (HashMap::new(), None);
        if let [only] = &origin.keys.inputs[..] {
            let queries = [origin.keys.select(only, None)];
            let ask = |connection: &mut Connection| connection.send_describe(&queries);
            let (mut view, answers) = View::open(&origin, only.connection, tokens, &[only], false, &ask).await?;
            let columns = view.connection.described(answers).await?.pop();
            described = columns.transpose().map_err(|fault| fault.at(&only.place))?;
            views.insert(only.connection, view);
        } else if origin.servers.len() == 1 {
            views.insert(0, join(&origin, 0, tokens).await?);
        }
        Ok(Self { origin, tokens: tokens.to_vec(), views, shape: None, described })
    }

    async fn read(&mut self, table: usize, query: Query, is_split: bool) -> Result<SplitReader<'_>> {
        let (origin, reads_table, query) = (&*self.origin, is_split || query.tail.is_some(), query.sql());
        let (input, table) = (&origin.keys.inputs[table], is_split.then_some(table));
        let described = self.described.take().filter(|_| is_split);
        let (mut view, known) = match self.views.remove(&input.connection) {
            Some(view) => (view, self.shape.take().filter(|shape| is_split && shape.table == table)),
            None => (join(origin, input.connection, &self.tokens).await?, None),
        };
        if known.is_none() && !locks_at_once(origin) {
            view.lock(origin, input).await?;
        }
        if known.is_none() && reads_table {
            origin
                .refuse_hidden_rows(&mut view.connection, &query)
                .await
                .map_err(|error| error.context(&input.place))?;
        }
        let shape = match known {
            Some(shape) => shape,
            None => {
                let shape = Shape::describe(origin, &mut view, table, &query, described).await;
                shape.map_err(|error| error.context(&input.place))?
            }
        };
        // The writer will choose as it did for the last split, so the server can start while it gets ready.
        if let Some(native) = shape.native {
            start(&mut view.connection, &query, &shape.columns, native);
        }
        let shape = self.shape.insert(shape);
        Ok(SplitReader { home: &mut self.views, input, view: Some(view), shape, query, rows: 0 })
    }
}

async fn join(origin: &Origin, server: usize, tokens: &[String]) -> Result<View> {
    let inputs: Vec<&Input> = origin.inputs(server).map(|(_, input)| input).filter(|_| locks_at_once(origin)).collect();
    Ok(View::open(origin, server, tokens, &inputs, false, &|_| Ok(())).await?.0)
}

fn locks_at_once(origin: &Origin) -> bool {
    origin.keys.inputs.len() <= MOST_LOCKED_AT_ONCE
}

#[async_trait]
impl SourceSession for Session {
    async fn open<'a>(&'a mut self, split: &'a Split) -> Result<Box<dyn Reader + 'a>> {
        let keys = &self.origin.keys;
        let input = keys.inputs.get(split.table).ok_or_else(|| Error::internal("the plan is another job's"))?;
        let part: Part = split.spec.decode()?;
        let query = keys.select(input, part.condition().as_deref());
        let reader = self.read(split.table, query.into(), true).await?;
        reader.shape.layout.schema = sizing::with_scales(&reader.shape.layout.schema, &part.scales);
        Ok(Box::new(reader))
    }

    async fn query<'a>(&'a mut self, table: usize, query: Query) -> Result<Box<dyn Reader + 'a>> {
        Ok(Box::new(self.read(table, query, false).await?))
    }

    async fn texts(&mut self, table: usize, queries: &[String]) -> Result<Option<Vec<Vec<TextRow>>>> {
        let input = &self.origin.keys.inputs[table];
        // A reader deals with text that is not UTF-8.
        let Some(view) = self.views.get_mut(&input.connection).filter(|view| !view.connection.has_raw_text()) else {
            return Ok(None);
        };
        queries.iter().for_each(|sql| view.connection.send(sql));
        let answers = view.connection.answers().await.and_then(|all| all.into_iter().collect::<Result<Vec<_>, _>>());
        let answers = answers.map_err(|fault| fault.at(&input.place)).inspect_err(|_| self.views.clear())?;
        Ok(Some(answers.iter().map(|answer| answer.rows.iter().map(Record::texts).collect()).collect()))
    }
}

impl Shape {
    async fn describe(
        origin: &Origin,
        view: &mut View,
        table: Option<usize>,
        query: &str,
        described: Option<Vec<Described>>,
    ) -> Result<Self> {
        let statement = match described {
            Some(columns) => columns,
            None => view.connection.describe(&[query.to_owned()]).await?.remove(0)?,
        };
        let columns = Column::all_of(&statement, origin.dialect, &view.locale);
        if columns.len() >= MANY_COLUMNS {
            // The server takes 1 KB for each value that it sends in binary. From 128 KB on, glibc gives that back to
            // the kernel after every row, which triples the server's work, until it has once freed a larger block.
            view.connection.query(&format!("SELECT length(repeat(repeat('x', 4096), {}))", columns.len())).await?;
        }
        let binary = columns.iter().all(|column| column.is_portable).then_some(Format::Binary);
        let raw_text = view.connection.has_raw_text().then_some(WITH_RAW_TEXT);
        let native = binary.into_iter().chain([Format::Text]).map(Format::name).chain(raw_text).collect();
        let layout = Layout { schema: types::schema(&columns, &view.locale), native };
        Ok(Self { table, columns, layout, native: None })
    }
}

fn start(connection: &mut Connection, query: &str, columns: &[Column], native: Option<Format>) {
    let query = if native.is_some() { query.to_owned() } else { decodable(query, columns) };
    let format = native.unwrap_or(Format::Binary);
    connection.send_copy_out(&format!("COPY ({query}\n) TO STDOUT{}", format.clause()), format);
    connection.nudge();
}

struct SplitReader<'a> {
    home: &'a mut HashMap<usize, View>,
    input: &'a Input,
    view: Option<View>,
    shape: &'a mut Shape,
    query: String,
    rows: u64,
}

#[async_trait]
impl Reader for SplitReader<'_> {
    fn layout(&self) -> Layout {
        self.shape.layout.clone()
    }

    async fn next(&mut self, request: ReadRequest<'_>) -> Result<Option<Batch>> {
        let Some(View { connection, .. }) = &mut self.view else { return Ok(None) };
        let Shape { columns, layout, native: started_in, .. } = &mut *self.shape;
        let native = request.native.and_then(Format::named);
        match started_in.replace(native) {
            None => start(connection, &self.query, columns, native),
            Some(started_in) if started_in == native => {}
            Some(_) => {
                while connection.rows(request.limit).await?.is_some() {}
                connection.answer().await?;
                start(connection, &self.query, columns, native);
            }
        }
        let place = || format!("reading {} from the source", self.input.name);
        if let Some(rows) = connection.rows(request.limit).await.map_err(|fault| fault.at(place()))? {
            self.rows += rows.ends.len() as u64;
            return Ok(Some(match native {
                Some(_) => Batch::Native { rows: rows.ends.len(), bytes: rows.bytes },
                None => {
                    let keeps_raw_text = request.native == Some(WITH_RAW_TEXT);
                    let decode = |rows: &Rows| codec::decode(rows, columns, &layout.schema, keeps_raw_text);
                    Batch::Arrow(match decode(&rows) {
                        Err(_) if connection.has_raw_text() => {
                            decode(&codec::without_invalid_text(&rows, columns, keeps_raw_text, request.rejects)?)?
                        }
                        batch => batch?,
                    })
                }
            }));
        }
        let counts = connection.answer().await.map_err(|fault| fault.at(place()))?.counts;
        if counts != [self.rows] {
            return Err(
                Error::system(format!("the server counted {counts:?} rows, but {} came", self.rows)).context(place())
            );
        }
        self.home.extend(self.view.take().map(|view| (self.input.connection, view)));
        Ok(None)
    }
}

/// The query with every column in a form that Drover can decode.
fn decodable(query: &str, columns: &[Column]) -> String {
    if columns.iter().all(Column::is_decodable) {
        return query.to_owned();
    }
    let names: Vec<String> = (0..columns.len()).map(|place| format!("c{place}")).collect();
    let values: Vec<String> = columns.iter().zip(&names).map(|(column, name)| column.decodable(name)).collect();
    format!("SELECT {} FROM ({query}\n) AS drover({})", values.join(", "), names.join(", "))
}
