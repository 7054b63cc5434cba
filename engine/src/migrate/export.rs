//! A migration to files from a database whose schema Drover does not read.
//!
//! One query lists the tables. The database's own reader then plans and reads them, as it would for any job.

use async_trait::async_trait;
use drover_common::Result;
use drover_common::job::Verify;
use drover_common::work::{Comparison, Spec, Split};
use drover_connector_api::database::{Access, Probe};
use drover_connector_api::migration::{Inventory, Patterns, SourceTable, TableList, list_tables, not_carried_over};
use drover_connector_api::sql::NamedTarget;
use drover_connector_api::{Plan, PlanRequest, Reader, Reads, Snapshot, Source, SourceSession, Table};
use serde::{Deserialize, Serialize};

use super::folder::TableFolders;
use crate::verify::{self, Range, Rows};

pub struct Export {
    pub source: Access,
    pub list: TableList,
    pub patterns: Patterns,
    pub folders: TableFolders,
    pub verify: Verify,
}

/// A split's spec.
#[derive(Serialize, Deserialize)]
struct Part {
    /// As SQL.
    table: String,
    /// As a reader of that table alone takes it.
    split: Split,
    into: NamedTarget,
}

impl Export {
    async fn tables(&self) -> Result<Vec<SourceTable>> {
        list_tables(&self.source, self.list, &self.patterns).await
    }

    async fn left_behind(&self) -> Result<Vec<String>> {
        let TableList { others, unseen, .. } = self.list;
        let mut notes = Vec::from_iter(unseen.map(str::to_owned));
        if let Some(sql) = others {
            let mut session = self.source.source()?.session(&[]).await?;
            let names = Probe::new(session.as_mut(), 0).column(sql.to_owned()).await?;
            notes.extend(not_carried_over("since only tables are", &names));
        }
        Ok(notes)
    }

    /// No key is known, so a changed row is one missing and one extra.
    fn comparison(&self, table: &SourceTable, splits: &[Split]) -> Result<Comparison> {
        let source = splits.iter().cloned().map(Rows::Split).collect();
        let target = vec![Rows::Files(self.folders.files_of(&table.name))];
        verify::comparison(
            table.name.clone(),
            &[Range { table: table.name.clone(), source, target, is_exact: true, ..Range::default() }],
        )
    }
}

#[async_trait]
impl Source for Export {
    async fn locate(&self) -> Result<Reads> {
        super::locate::reads(&*self.source.source()?).await
    }

    async fn check(&self) -> Result<Vec<Table>> {
        self.tables().await.map(|_| Vec::new())
    }

    async fn plan(&self, request: &PlanRequest<'_>) -> Result<Plan> {
        let mut inventory = Inventory { tables: self.tables().await?, ..Inventory::default() };
        let source = self.source.source_of(inventory.tables.iter().map(|table| &table.from))?;
        let mut plan = source.plan(&PlanRequest { tables: &source.check().await?, ..*request }).await?;
        for split in &mut plan.splits {
            let SourceTable { name, from, .. } = &inventory.tables[split.table];
            let into = NamedTarget { table: name.clone(), columns: Vec::new() };
            split.spec = Spec::new(&Part { table: from.clone(), split: Split { table: 0, ..split.clone() }, into })?;
        }
        if self.verify != Verify::Only {
            self.folders.add_stages(&mut inventory).await?;
        }
        (plan.before, plan.after) = (inventory.before, inventory.after);
        if self.verify != Verify::No {
            let tables = plan.splits.chunk_by(|one, next| one.table == next.table);
            let comparisons = tables.map(|splits| self.comparison(&inventory.tables[splits[0].table], splits));
            verify::add_stage(&mut plan.after, comparisons.collect::<Result<_>>()?);
        }
        if self.verify == Verify::Only {
            plan.splits.clear();
        }
        plan.splits.sort_by_key(|split| std::cmp::Reverse(split.estimated_rows));
        plan.notes.insert(0, format!("{} tables are read", inventory.tables.len()));
        plan.notes.splice(1..1, self.left_behind().await?);
        Ok(plan)
    }

    async fn hold(&self, tokens: &[String]) -> Result<Option<Box<dyn Snapshot>>> {
        self.source.source_of(self.tables().await?.iter().map(|table| &table.from))?.hold(tokens).await
    }

    async fn session(&self, tokens: &[String]) -> Result<Box<dyn SourceSession>> {
        Ok(Box::new(Session { source: self.source.clone(), tokens: tokens.to_vec(), open: None }))
    }
}

struct Session {
    source: Access,
    tokens: Vec<String>,
    /// The split that was read last, and a session for its table.
    open: Option<(Part, Box<dyn SourceSession>)>,
}

#[async_trait]
impl SourceSession for Session {
    async fn open<'a>(&'a mut self, split: &'a Split) -> Result<Box<dyn Reader + 'a>> {
        let part: Part = split.spec.decode()?;
        let session = match self.open.take().filter(|(last, _)| last.table == part.table) {
            Some((_, session)) => session,
            None => self.source.source_of([&part.table])?.session(&self.tokens).await?,
        };
        let (part, session) = self.open.insert((part, session));
        session.open(&part.split).await
    }
}
