//! Gives types to the [`crate::untyped`] columns of a source, by reading all of it.
//!
//! A column becomes an integer, decimal, date or boolean only if every value comes back unchanged: `01234` stays text.

mod guess;
mod times;
mod typed;

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Fields, Schema, SchemaRef};
use drover_common::Result;

use self::guess::Guess;
pub use self::times::with_time_decimals;
pub use self::typed::typed;
use crate::{Batch, BatchLimit, PlanRequest, ReadRequest, Rejects, Source, Table, untyped};

/// The tables as a new target should have them. The source still gives its rows as text; see [`typed`].
///
/// `tables` are what the source's `check` gave, perhaps with other names or types in some places.
pub async fn narrowed(source: &dyn Source, tables: &[Table]) -> Result<Vec<Table>> {
    let guesses = guesses(source, tables).await?;
    Ok(tables.iter().zip(&guesses).map(|(table, guesses)| with_types(table, guesses)).collect())
}

fn with_types(table: &Table, guesses: &[Guess]) -> Table {
    Table { schema: schema_of(&table.schema, guesses), ..table.clone() }
}

fn schema_of(schema: &Schema, guesses: &[Guess]) -> SchemaRef {
    let fields = schema.fields().iter().zip(guesses).map(|(field, guess)| guess.field(field));
    Arc::new(Schema::new(fields.collect::<Fields>()))
}

/// For each column of each table.
async fn guesses(source: &dyn Source, tables: &[Table]) -> Result<Vec<Vec<Guess>>> {
    let start = |table: &Table| {
        let kinds = table.schema.fields().iter().map(|field| untyped::values(field));
        kinds.map(|values| if values.is_some() { Guess::Open } else { Guess::Text }).collect()
    };
    let mut all: Vec<Vec<Guess>> = tables.iter().map(start).collect();
    let is_settled = |guesses: &[Guess]| guesses.iter().all(|guess| *guess == Guess::Text);
    if all.iter().all(|guesses| is_settled(guesses)) {
        return Ok(all);
    }
    let take = |place: usize, _: &Schema, batch: &RecordBatch| {
        let (Some(guesses), Some(table)) = (all.get_mut(place), tables.get(place)) else { return true };
        for ((guess, field), column) in guesses.iter_mut().zip(table.schema.fields()).zip(batch.columns()) {
            match (untyped::values(field), column.as_string_opt::<i32>()) {
                (Some(values), Some(texts)) if *guess != Guess::Text => {
                    texts.iter().flatten().for_each(|text| guess.add(text, values));
                }
                _ => *guess = Guess::Text,
            }
        }
        !all.iter().all(|guesses| is_settled(guesses))
    };
    scan(source, take).await?;
    Ok(all)
}

/// Hands `take` each batch, with its table's place and its layout's schema, for as long as that returns `true`.
async fn scan(source: &dyn Source, mut take: impl FnMut(usize, &Schema, &RecordBatch) -> bool + Send) -> Result<()> {
    let plan = source.plan(&PlanRequest { tables: &source.check().await?, channels: 1, keep_order: true }).await?;
    let (mut session, mut rejects) = (source.session(&[]).await?, Rejects::default());
    for split in &plan.splits {
        let mut reader = session.open(split).await?;
        let schema = reader.layout().schema;
        loop {
            let request = ReadRequest { native: None, limit: BatchLimit::default(), rejects: &mut rejects };
            let batch = reader.next(request).await.map_err(|error| error.context(&split.label))?;
            let Some(Batch::Arrow(batch)) = batch else { break };
            if !take(split.table, &schema, &batch) {
                return Ok(());
            }
            // A local file never makes its reader wait.
            tokio::task::yield_now().await;
        }
    }
    Ok(())
}
