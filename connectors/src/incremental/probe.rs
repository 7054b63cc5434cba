//! Asks the source small questions, through the reader's own session.

use std::time::Duration;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use drover_common::{Error, Result};

use crate::convert::{Printer, Rules};
use crate::{Batch, BatchLimit, Query, ReadRequest, Rejects, Source, SourceSession};

pub struct Probe<'a> {
    source: &'a dyn Source,
    /// It may be one transaction, which sees nothing that is committed after its first question.
    session: Option<Box<dyn SourceSession>>,
    /// The table whose server is asked.
    pub table: usize,
}

pub type TextRow = Vec<Option<String>>;

impl<'a> Probe<'a> {
    pub fn new(source: &'a dyn Source) -> Self {
        Self { source, session: None, table: 0 }
    }

    /// Holds no lock meanwhile. Later questions see all that was committed by its end.
    pub async fn pause(&mut self, pause: Duration) {
        self.session = None;
        tokio::time::sleep(pause).await;
    }

    /// Hands each batch of a query to `take`.
    pub async fn scan(
        &mut self,
        query: impl Into<Query>,
        mut take: impl FnMut(&Schema, &RecordBatch) -> Result<()>,
    ) -> Result<SchemaRef> {
        let session = match &mut self.session {
            Some(session) => session,
            None => self.session.insert(self.source.session(&[]).await?),
        };
        let mut reader = session.query(self.table, query.into()).await?;
        let (schema, mut rejects) = (reader.layout().schema, Rejects::default());
        loop {
            match reader.next(ReadRequest { native: None, limit: BatchLimit::default(), rejects: &mut rejects }).await?
            {
                Some(Batch::Arrow(batch)) => take(&schema, &batch)?,
                Some(Batch::Native { .. }) => return Err(Error::internal("native rows that nobody asked for")),
                None => return Ok(schema),
            }
        }
    }

    pub async fn rows(&mut self, sql: String) -> Result<Vec<TextRow>> {
        let mut rows = Vec::new();
        let take = |schema: &Schema, batch: &RecordBatch| {
            let columns =
                (0..batch.num_columns()).map(|index| texts(schema, batch, index)).collect::<Result<Vec<_>>>()?;
            rows.extend((0..batch.num_rows()).map(|row| columns.iter().map(|column| column[row].clone()).collect()));
            Ok(())
        };
        self.scan(sql, take).await?;
        Ok(rows)
    }

    /// The first column's values, without its NULLs.
    pub async fn column(&mut self, sql: String) -> Result<Vec<String>> {
        Ok(self.rows(sql).await?.into_iter().filter_map(|row| row.into_iter().next()?).collect())
    }

    pub async fn value(&mut self, sql: String) -> Result<Option<String>> {
        Ok(self.column(sql).await?.pop())
    }
}

/// One column as exact text.
pub fn texts(schema: &Schema, batch: &RecordBatch, index: usize) -> Result<Vec<Option<String>>> {
    let array = batch.column(index);
    let printer = Printer::new(schema.field(index), array, &Rules::exact())?;
    let text = |row| {
        let mut text = Vec::new();
        (!printer.is_null(row) && printer.print(row, &mut text).is_ok())
            .then(|| String::from_utf8_lossy(&text).into_owned())
    };
    Ok((0..array.len()).map(text).collect())
}
