//! A source whose untyped columns travel in the types that were inferred, for a target that takes its types from them.

use arrow::datatypes::{DataType, SchemaRef};
use async_trait::async_trait;
use drover_common::work::{Spec, Split};
use drover_common::{Error, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use super::guess::Guess;
use super::{guesses, schema_of, with_types};
use crate::convert::{self, Faults, Rules};
use crate::{Batch, Layout, Plan, PlanRequest, ReadRequest, Reader, Reads, Snapshot, Source, SourceSession, Table};

/// Its first `check` reads the whole of `source`.
pub fn typed(source: Box<dyn Source>) -> Box<dyn Source> {
    Box::new(Typed { source, found: OnceCell::new() })
}

struct Typed {
    source: Box<dyn Source>,
    found: OnceCell<(Vec<Table>, Vec<Vec<Guess>>)>,
}

#[derive(Serialize, Deserialize)]
struct TypedSplit {
    types: Vec<Guess>,
    of: Spec,
}

fn unwrapped(split: &Split) -> Result<(Split, Vec<Guess>)> {
    let TypedSplit { types, of } = split.spec.decode()?;
    Ok((Split { spec: of, ..split.clone() }, types))
}

impl Typed {
    async fn found(&self) -> Result<&(Vec<Table>, Vec<Vec<Guess>>)> {
        let find = || async {
            let tables = self.source.check().await?;
            let guesses = guesses(&*self.source, &tables).await?;
            Ok::<_, Error>((tables, guesses))
        };
        self.found.get_or_try_init(find).await
    }
}

#[async_trait]
impl Source for Typed {
    async fn locate(&self) -> Result<Reads> {
        self.source.locate().await
    }

    async fn check(&self) -> Result<Vec<Table>> {
        let (tables, guesses) = self.found().await?;
        Ok(tables.iter().zip(guesses).map(|(table, guesses)| with_types(table, guesses)).collect())
    }

    async fn plan(&self, request: &PlanRequest<'_>) -> Result<Plan> {
        let (tables, guesses) = self.found().await?;
        let mut plan = self.source.plan(&PlanRequest { tables, ..*request }).await?;
        for split in &mut plan.splits {
            split.spec = Spec::new(&TypedSplit { types: guesses[split.table].clone(), of: split.spec.clone() })?;
        }
        Ok(plan)
    }

    async fn hold(&self, tokens: &[String]) -> Result<Option<Box<dyn Snapshot>>> {
        self.source.hold(tokens).await
    }

    async fn session(&self, tokens: &[String]) -> Result<Box<dyn SourceSession>> {
        Ok(Box::new(Session { session: self.source.session(tokens).await?, split: None }))
    }

    async fn unplanned(&self, planned: &[&Split]) -> Result<Option<String>> {
        let splits = planned.iter().map(|split| Ok(unwrapped(split)?.0)).collect::<Result<Vec<_>>>()?;
        self.source.unplanned(&splits.iter().collect::<Vec<_>>()).await
    }
}

struct Session {
    session: Box<dyn SourceSession>,
    /// The one that is being read, which its reader borrows.
    split: Option<Split>,
}

#[async_trait]
impl SourceSession for Session {
    async fn open<'a>(&'a mut self, split: &'a Split) -> Result<Box<dyn Reader + 'a>> {
        let (split, types) = unwrapped(split)?;
        let reader = self.session.open(self.split.insert(split)).await?;
        let untyped = reader.layout().schema;
        Ok(Box::new(TypedReader { reader, typed: schema_of(&untyped, &types), untyped }))
    }
}

struct TypedReader<'a> {
    reader: Box<dyn Reader + 'a>,
    untyped: SchemaRef,
    typed: SchemaRef,
}

#[async_trait]
impl Reader for TypedReader<'_> {
    fn layout(&self) -> Layout {
        Layout { schema: self.typed.clone(), native: Vec::new() }
    }

    async fn next(&mut self, request: ReadRequest<'_>) -> Result<Option<Batch>> {
        let ReadRequest { native, limit, rejects } = request;
        let batch = match self.reader.next(ReadRequest { native, limit, rejects: &mut *rejects }).await? {
            Some(Batch::Arrow(batch)) => batch,
            other => return Ok(other),
        };
        let (mut faults, mut columns, rules) = (Faults::default(), Vec::new(), Rules::exact());
        for ((given, wanted), array) in self.untyped.fields().iter().zip(self.typed.fields()).zip(batch.columns()) {
            let array = match (given.data_type(), wanted.data_type()) {
                (DataType::Utf8, data_type) => convert::cast(given, array, data_type, &rules, &mut faults)?,
                _ => array.clone(),
            };
            columns.push((wanted.name(), array, true));
        }
        faults.reject(&batch, rejects)?;
        let cast = arrow::array::RecordBatch::try_from_iter_with_nullable(columns).map_err(Error::internal)?;
        Ok(Some(Batch::Arrow(faults.drop_from(&cast)?)))
    }
}
