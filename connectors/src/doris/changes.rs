//! Applies a follower's changes to tables with a unique or primary key.
//!
//! No transaction spans two tables. So a batch is a list of prepared loads, which are committed in order, and whoever
//! settles a dead attempt commits the rest.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use async_trait::async_trait;
use drover_common::work::{Attempt, Receipt, Stage};
use drover_common::{Error, Result};
use drover_connector_api::changes::{Applier, ChangeTarget, ChangedRows, ChangedTable, TableChanges, Updates};
use drover_connector_api::convert::Rules;
use drover_connector_api::database::{Access, Database};
use drover_connector_api::schema::Column;
use drover_connector_api::sql::Login;
use drover_connector_api::{BatchLimit, ReadRequest, Reader, Rejects};

use super::System;
use super::address::Address;
use super::commit::{Commit, Loads};
use super::definition::{Definition, Kind};
use super::encode::{Encoded, Encoder};
use super::front::FrontEnd;
use super::load::Load;
use super::rows::Rows;

#[async_trait]
impl ChangeTarget for System {
    async fn hold_back(&self, _: &Access, _: &mut Vec<Stage>) -> Result<Vec<Stage>> {
        Ok(Vec::new())
    }

    async fn alter_column(&self, target: &Access, table: &str, column: &Column, is_new: bool) -> Result<Vec<String>> {
        if is_new {
            return Ok(vec![self.addition(table, column)?]);
        }
        let (address, login) = self.address_of(target)?;
        let found = Definition::read(*self, &mut address.connect(&login).await?, address.table(table)?).await?;
        let found = &found.columns[found.place_of(&column.name)?];
        let holds = match (&found.kind, Kind::parse(*self, &self.type_sql(column, found.is_key)?)) {
            (Kind::Text(None), Kind::Text(_)) => true,
            (Kind::Text(Some(bytes)), Kind::Text(Some(wanted))) => *bytes >= wanted,
            (kind, wanted) => *kind == wanted,
        };
        if holds { Ok(Vec::new()) } else { Err(self.refusal_to_widen(table, column)) }
    }

    fn advance_counter(&self, _: &str, _: &str, _: i128) -> Vec<String> {
        Vec::new()
    }

    /// Each load makes a version of its table, and the servers refuse more than they can compact.
    fn batch_interval(&self) -> Option<Duration> {
        Some(Duration::from_secs(1))
    }

    async fn applier(&self, target: &Access) -> Result<Box<dyn Applier>> {
        let (address, login) = self.address_of(target)?;
        let (front, rules) = (FrontEnd::new(&address, &login)?, Rules::new(&target.context.settings.column)?);
        Ok(Box::new(LoadApplier {
            address,
            login,
            front,
            rules,
            tables: HashMap::new(),
            loads: None,
            loaded: Vec::new(),
        }))
    }
}

struct LoadApplier {
    address: Address,
    login: Login,
    front: FrontEnd,
    rules: Rules,
    tables: HashMap<String, Definition>,
    loads: Option<Loads>,
    /// The table of each load that the batch has begun.
    loaded: Vec<String>,
}

impl LoadApplier {
    async fn definition(&mut self, table: &ChangedTable) -> Result<Definition> {
        if let Some(known) = self.tables.get(&table.sql) {
            return Ok(known.clone());
        }
        let mut client = self.address.connect(&self.login).await?;
        let found =
            Definition::read(self.front.system, &mut client, self.address.table(&table.sql)?).await?.existing()?;
        if !found.has_key(&table.key) {
            return Err(Error::user(format!(
                "the source's log finds the rows of {} by ({}), but the target's key is ({}). Both need the same primary key",
                found.name,
                table.key.join(", "),
                found.key().join(", ")
            )));
        }
        found.refuse_sequence("Make it again without one")?;
        self.tables.insert(table.sql.clone(), found.clone());
        Ok(found)
    }

    fn loads(&mut self) -> Result<&mut Loads> {
        self.loads.as_mut().ok_or_else(|| Error::internal("changes outside a batch"))
    }

    /// The hidden column by which a load deletes a row.
    fn delete_sign(&self) -> &'static str {
        if self.front.system == System::Doris { "__DORIS_DELETE_SIGN__" } else { "__op" }
    }

    fn sign(&self, deletes: bool) -> Vec<u8> {
        format!(",\"{}\":{}", self.delete_sign(), u8::from(deletes)).into_bytes()
    }

    fn new_load(&mut self, table: &Definition, columns: &[String], options: &[(&str, &str)]) -> Result<Load> {
        let number = self.loaded.len() as u32;
        let label = self.loads()?.label(number);
        let options: Vec<_> = options.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect();
        Load::new(&self.front, table, columns, label, &options)
    }

    /// One of whole rows, each with its delete sign.
    fn signed_load(&mut self, table: &Definition, mut columns: Vec<String>) -> Result<Load> {
        columns.push(self.delete_sign().to_owned());
        self.new_load(table, &columns, &[])
    }

    async fn prepare_load(&mut self, table: &Definition, mut load: Load) -> Result<()> {
        if load.prepare().await? > 0 {
            let number = self.loaded.len() as u32;
            self.loads()?.prepared.push(number);
            self.loaded.push(table.name.clone());
        }
        Ok(())
    }

    fn encoder(&self, table: &Definition, rows: &ChangedRows) -> Result<Encoder> {
        Encoder::new(table, &rows.columns, &rows.reader.layout().schema, &self.rules)
    }

    /// For rows whose large values the source's log leaves out.
    async fn update(&mut self, table: &Definition, mut updates: Updates, rejects: &mut Rejects) -> Result<()> {
        if updates.moves_keys {
            return Err(Error::user(format!(
                "a row of {} got a new key, and the source's log leaves out its large values. Set REPLICA IDENTITY FULL \
                 on the table, and then use --release and migrate again with --overwrite",
                table.name
            )));
        }
        let options: &[_] = match self.front.system {
            // In strict mode Doris refuses a row that an earlier load of this batch still hides.
            System::Doris => &[("partial_columns", "true"), ("strict_mode", "false")],
            System::StarRocks => &[("partial_update", "true")],
        };
        let encoder = self.encoder(table, &updates.rows)?;
        let mut load = self.new_load(table, &encoder.names(), options)?;
        while encode_next(&mut *updates.rows.reader, &encoder, rejects, |row| load.push(row.members, b"")).await? {
            load.send_if_full().await?;
        }
        self.prepare_load(table, load).await
    }
}

/// False at the reader's end.
async fn encode_next(
    reader: &mut (dyn Reader + '_),
    encoder: &Encoder,
    rejects: &mut Rejects,
    take: impl FnMut(Encoded) + Send,
) -> Result<bool> {
    let Some(batch) = reader.next(ReadRequest { native: None, limit: BatchLimit::default(), rejects }).await? else {
        return Ok(false);
    };
    encoder.encode(&batch.into_arrow()?, rejects, take).map(|()| true)
}

fn stored_columns(table: &Definition) -> Vec<String> {
    table.columns.iter().filter(|column| !column.is_generated).map(|column| column.name.clone()).collect()
}

#[async_trait]
impl Applier for LoadApplier {
    async fn begin(&mut self, attempt: &Attempt, batch: u64) -> Result<()> {
        self.loads = Some(Loads::new(self.address.sql.database.as_deref().unwrap_or_default(), "", attempt, batch));
        self.loaded.clear();
        Ok(())
    }

    async fn prefers_updates(&mut self, _: &ChangedTable) -> Result<bool> {
        Ok(false)
    }

    /// `TRUNCATE` could be neither hidden nor repeated, so this loads a delete for each key.
    async fn truncate(&mut self, changed: &ChangedTable) -> Result<()> {
        let (table, front) = (self.definition(changed).await?, self.front.clone());
        let numbered = self.loaded.iter().zip(0..).filter(|(name, _)| **name == table.name);
        for number in numbered.map(|(_, number)| number).collect::<Vec<u32>>() {
            let loads = self.loads()?;
            loads.prepared.retain(|prepared| *prepared != number);
            loads.abort(&front, number).await?;
        }
        let (key, database) = (table.key(), front.system);
        let list = key.iter().map(|name| database.quote(name)).collect::<Vec<_>>().join(", ");
        let (client, mut home) = (self.address.connect(&self.login).await?, None);
        let mut keys = Rows::open(client, &mut home, &format!("SELECT {list} FROM {}", changed.sql)).await?;
        let encoder = Encoder::new(&table, &key, &keys.layout().schema, &Rules::default())?;
        let (mut load, sign) = (self.signed_load(&table, stored_columns(&table))?, self.sign(true));
        let mut rejects = Rejects::new(&table.name, Some(0), Box::new(std::io::sink()));
        while encode_next(&mut keys, &encoder, &mut rejects, |row| load.push(row.members, &sign)).await? {
            load.send_if_full().await?;
        }
        self.prepare_load(&table, load).await
    }

    async fn apply(&mut self, changed: &ChangedTable, changes: TableChanges, rejects: &mut Rejects) -> Result<()> {
        let TableChanges { deleted, updated, mut inserted } = changes;
        let table = self.definition(changed).await?;
        for updates in updated {
            self.update(&table, updates, rejects).await?;
        }
        let mut gone = HashSet::new();
        if let Some(mut rows) = deleted {
            let encoder = self.encoder(&table, &rows)?;
            let mut note = |row: Encoded| {
                gone.insert(row.key.to_vec());
            };
            while encode_next(&mut *rows.reader, &encoder, rejects, &mut note).await? {}
        }
        let encoder = inserted.as_ref().map(|rows| self.encoder(&table, rows)).transpose()?;
        let mut load =
            self.signed_load(&table, encoder.as_ref().map_or_else(|| stored_columns(&table), Encoder::names))?;
        let (upsert, delete) = (self.sign(false), self.sign(true));
        if let Some((rows, encoder)) = inserted.as_mut().zip(encoder.as_ref()) {
            // A load keeps no sure order among its rows, so each key is in it once.
            while encode_next(&mut *rows.reader, encoder, rejects, |row| {
                gone.remove(row.key);
                load.push(row.members, &upsert);
            })
            .await?
            {
                load.send_if_full().await?;
            }
        }
        for key in &gone {
            load.push(key, &delete);
            load.send_if_full().await?;
        }
        self.prepare_load(&table, load).await
    }

    async fn prepare(&mut self) -> Result<Receipt> {
        Commit::Loads(self.loads()?.clone()).receipt()
    }

    async fn commit(&mut self) -> Result<()> {
        let loads = self.loads()?.clone();
        loads.commit(&self.front).await
    }
}
