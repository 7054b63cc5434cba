//! Reads splits with `COPY … TO STDOUT`.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use async_trait::async_trait;
use drover_common::work::Split;
use drover_common::{Error, Result};

use super::Origin;
use super::plan::Part;
use super::snapshot::View;
use crate::postgres::codec::{self, Format};
use crate::postgres::types::{self, Column};
use crate::sql::Input;
use crate::{Batch, Layout, Query, ReadRequest, Reader, SourceSession};

/// A session locks all of so many tables at once, so that DDL which queues up later cannot keep it from any.
/// With more, that would fill the server's lock table, and each is locked when it is first read.
const MOST_LOCKED_AT_ONCE: usize = 64;

pub struct Session {
    origin: Arc<Origin>,
    tokens: Vec<String>,
    /// By server. A reader borrows its view, and gives it back only when its split is whole.
    views: HashMap<usize, OpenView>,
}

struct OpenView {
    view: View,
    /// The columns of each input that has been read. Its lock keeps them as they are.
    described: HashMap<usize, Arc<(Vec<Column>, Layout)>>,
}

impl Session {
    pub fn new(origin: Arc<Origin>, tokens: &[String]) -> Self {
        Self { origin, tokens: tokens.to_vec(), views: HashMap::new() }
    }
}

#[async_trait]
impl SourceSession for Session {
    async fn open<'a>(&'a mut self, split: &'a Split) -> Result<Box<dyn Reader + 'a>> {
        let origin = &*self.origin;
        let input = origin.keys.inputs.get(split.table).ok_or_else(|| Error::internal("the plan is another job's"))?;
        let (mut open, is_locked) = take_view(&mut self.views, origin, input, &self.tokens).await?;
        let shape = match open.described.entry(split.table) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(unknown) => {
                if !is_locked {
                    open.view.lock(origin, input).await?;
                }
                unknown
                    .insert(Arc::new(describe(origin, &mut open.view, input, origin.keys.select(input, None)).await?))
                    .clone()
            }
        };
        let query = origin.keys.select(input, split.spec.decode::<Part>()?.condition().as_deref());
        Ok(Box::new(SplitReader { home: &mut self.views, input, open: Some(open), shape, query: Some(query), rows: 0 }))
    }

    async fn query<'a>(&'a mut self, table: usize, query: Query) -> Result<Box<dyn Reader + 'a>> {
        let (origin, input, sql) = (&*self.origin, &self.origin.keys.inputs[table], query.sql());
        let (mut open, is_locked) = take_view(&mut self.views, origin, input, &self.tokens).await?;
        if !is_locked {
            open.view.lock(origin, input).await?;
        }
        let shape = Arc::new(describe(origin, &mut open.view, input, sql.clone()).await?);
        Ok(Box::new(SplitReader { home: &mut self.views, input, open: Some(open), shape, query: Some(sql), rows: 0 }))
    }
}

/// The view of an input's server, and whether it has locked all that server's inputs.
async fn take_view(
    views: &mut HashMap<usize, OpenView>,
    origin: &Origin,
    input: &Input,
    tokens: &[String],
) -> Result<(OpenView, bool)> {
    let inputs: Vec<&Input> = origin.inputs(input.connection).map(|(_, input)| input).collect();
    let locked_at_once = if inputs.len() <= MOST_LOCKED_AT_ONCE { &inputs[..] } else { &[] };
    let open = match views.remove(&input.connection) {
        Some(open) => open,
        None => {
            let view = View::open(origin, input.connection, tokens, locked_at_once).await?;
            OpenView { view, described: HashMap::new() }
        }
    };
    Ok((open, !locked_at_once.is_empty()))
}

async fn describe(origin: &Origin, view: &mut View, input: &Input, sql: String) -> Result<(Vec<Column>, Layout)> {
    let statement = view.connection.describe(&[sql]).await?.remove(0);
    let statement = statement.map_err(|fault| origin.blame(input, fault))?;
    let columns = Column::all_of(&statement, origin.dialect, &view.locale);
    let binary = columns.iter().all(|column| column.is_portable).then_some(Format::Binary);
    let native = binary.into_iter().chain([Format::Text]).map(Format::name).collect();
    let layout = Layout { schema: types::schema(&columns, &view.locale), native };
    Ok((columns, layout))
}

struct SplitReader<'a> {
    home: &'a mut HashMap<usize, OpenView>,
    input: &'a Input,
    open: Option<OpenView>,
    shape: Arc<(Vec<Column>, Layout)>,
    /// Until it is sent.
    query: Option<String>,
    rows: u64,
}

#[async_trait]
impl Reader for SplitReader<'_> {
    fn layout(&self) -> Layout {
        self.shape.1.clone()
    }

    async fn next(&mut self, request: ReadRequest<'_>) -> Result<Option<Batch>> {
        let Some(OpenView { view: View { connection, .. }, .. }) = &mut self.open else { return Ok(None) };
        let (columns, layout) = &*self.shape;
        let native = request.native.and_then(Format::named);
        if let Some(query) = self.query.take() {
            let (query, format) =
                native.map_or_else(|| (decodable(&query, columns), Format::Binary), |format| (query.clone(), format));
            connection.send_copy_out(&format!("COPY ({query}\n) TO STDOUT{}", format.clause()), format);
        }
        let place = || format!("reading {} from the source", self.input.name);
        if let Some(rows) = connection.rows(request.limit).await.map_err(|fault| fault.at(place()))? {
            self.rows += rows.ends.len() as u64;
            return Ok(Some(match native {
                Some(_) => Batch::Native { rows: rows.ends.len(), bytes: rows.bytes },
                None => Batch::Arrow(codec::decode(&rows, columns, &layout.schema)?),
            }));
        }
        let counts = connection.answer().await.map_err(|fault| fault.at(place()))?.counts;
        if counts != [self.rows] {
            return Err(
                Error::system(format!("the server counted {counts:?} rows, but {} came", self.rows)).context(place())
            );
        }
        self.home.extend(self.open.take().map(|open| (self.input.connection, open)));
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
