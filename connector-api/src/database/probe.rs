//! Asks a database small questions through a reader's session, and so under its snapshot.

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use drover_common::Result;

use crate::convert::{Printer, Rules};
use crate::{BatchLimit, Query, ReadRequest, Rejects, SourceSession};

pub struct Probe<'a, S: SourceSession + ?Sized = dyn SourceSession + 'a> {
    pub session: &'a mut S,
    /// The table whose server is asked.
    pub table: usize,
}

pub type TextRow = Vec<Option<String>>;

impl<'a> Probe<'a> {
    pub fn new(session: &'a mut dyn SourceSession, table: usize) -> Self {
        Self { session, table }
    }
}

impl<S: SourceSession + ?Sized> Probe<'_, S> {
    /// Hands each batch of a query to `take`.
    pub async fn scan(
        &mut self,
        query: impl Into<Query>,
        mut take: impl FnMut(&Schema, &RecordBatch) -> Result<()>,
    ) -> Result<SchemaRef> {
        let mut reader = self.session.query(self.table, query.into()).await?;
        let (schema, rejects) = (reader.layout().schema, &mut Rejects::default());
        while let Some(batch) = reader.next(ReadRequest { native: None, limit: BatchLimit::default(), rejects }).await?
        {
            take(&schema, &batch.into_arrow()?)?;
        }
        Ok(schema)
    }

    /// The columns of a query, which is run.
    pub async fn schema(&mut self, query: impl Into<Query>) -> Result<SchemaRef> {
        self.scan(query, |_, _| Ok(())).await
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

    /// The rows of several queries that select only text and integers. Some sessions need just one round trip for all.
    pub async fn rows_of_all<const N: usize>(&mut self, queries: [String; N]) -> Result<[Vec<TextRow>; N]> {
        let mut answers = self.session.texts(self.table, &queries).await?.unwrap_or_default();
        for sql in queries.into_iter().skip(answers.len()) {
            answers.push(self.rows(sql).await?);
        }
        let mut answers = answers.into_iter();
        Ok(std::array::from_fn(|_| answers.next().unwrap_or_default()))
    }

    /// The first column's values, without its NULLs.
    pub async fn column(&mut self, sql: String) -> Result<Vec<String>> {
        Ok(self.rows(sql).await?.into_iter().filter_map(|row| row.into_iter().next()?).collect())
    }

    pub async fn value(&mut self, sql: String) -> Result<Option<String>> {
        Ok(self.column(sql).await?.pop())
    }

    /// Whether a condition on constants is true.
    pub async fn whether(&mut self, condition: &str) -> Result<bool> {
        Ok(self.value(format!("SELECT CASE WHEN {condition} THEN 1 END")).await?.is_some())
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
