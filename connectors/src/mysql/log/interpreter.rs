//! Turns the events of committed transactions into changes, and keeps the tables' definitions in step with them.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::array::BinaryArray;
use drover_common::{Error, Result, pattern};
use drover_connector_api::changes::{Counter, Event, LoggedTable, TableId};
use drover_connector_api::convert::Faults;
use drover_connector_api::database::Script;
use drover_connector_api::migration::SourceTable;
use regex::Regex;

use super::Origin;
use super::ddl::{Context, Effect, Stop, possible_instants};
use super::decoder::TableDecoder;
use super::definitions::{Definition, Definitions, Redefinition};
use super::events::{kinds, unreadable};
use super::query::Query;
use super::rows::{RowCutter, RowFormat};
use super::table_map::{TableMap, table_id};
use crate::mysql::quote;
use crate::mysql::snapshot::show_present_statistics;
use crate::mysql::wire::optional;

pub struct Interpreter {
    pub origin: Origin,
    definitions: Definitions,
    /// Those of the transaction that is being read.
    pub redefinitions: Vec<Redefinition>,
    tables: HashMap<String, Known>,
    /// By the log's own numbers, for one transaction. `None` for a sequence.
    pub mapped: Vec<(u64, Option<Arc<RowFormat>>)>,
    cutter: RowCutter,
}

struct Known {
    id: TableId,
    /// Whether the engine has its present columns.
    is_announced: bool,
    format: Option<Arc<RowFormat>>,
}

impl Interpreter {
    pub fn new(origin: Origin, definitions: Definitions) -> Self {
        let (redefinitions, tables, mapped, cutter) = Default::default();
        Self { origin, definitions, redefinitions, tables, mapped, cutter }
    }

    pub async fn take(&mut self, kind: u8, body: &[u8], events: &mut Vec<Event>) -> Result<()> {
        match kind {
            kinds::TABLE_MAP => {
                let map = TableMap::parse(body).ok_or_else(|| unreadable("a table map"))?;
                let name = String::from_utf8_lossy(map.table);
                let format = self.format(&name, &map, events).await.map_err(|error| error.context(&name))?;
                self.mapped.retain(|(id, _)| *id != map.id);
                self.mapped.push((map.id, format));
                Ok(())
            }
            kinds::QUERY | kinds::COMPRESSED_QUERY | kinds::LOAD_QUERY => self.statement(kind, body, events).await,
            _ => match self.mapped.iter().find(|(id, _)| Some(*id) == table_id(body)) {
                Some((_, Some(format))) => self.cutter.cut(format, kind, body, events),
                Some((_, None)) => Ok(()),
                None => Err(unreadable("rows without a table map")),
            },
        }
    }

    async fn format(
        &mut self,
        name: &str,
        map: &TableMap<'_>,
        events: &mut Vec<Event>,
    ) -> Result<Option<Arc<RowFormat>>> {
        let known = self.tables.get(name).and_then(|known| known.format.as_ref());
        if let Some(format) = known.filter(|format| format.description == map.description) {
            return Ok(Some(format.clone()));
        }
        if self.definitions.sequences.iter().any(|sequence| sequence == name) {
            return Ok(None);
        }
        let (name, definition) = self.definitions.find(name, &self.origin.scope).ok_or_else(|| {
            Error::user(
                "the log has rows of this table, but it was neither copied nor made by a statement in the log. If the \
                 account may not read it, leave it out with --exclude; else copy the tables again: use --release, and then --overwrite",
            )
        })?;
        let (name, definition) = (name.clone(), definition.clone());
        if !(definition.cascading.is_empty() || self.origin.facts.logs_cascades || self.origin.is_within_one_system) {
            return Err(Error::user(
                "foreign keys cascade from this table, and the server no longer logs what they change",
            ));
        }
        let id = self.announce(&name, &definition, events).await?;
        let format = Some(Arc::new(RowFormat::new(id, &definition, map, &self.origin.facts)?));
        self.tables.insert(name, Known { id, is_announced: true, format: format.clone() });
        Ok(format)
    }

    async fn announce(&mut self, name: &str, definition: &Definition, events: &mut Vec<Event>) -> Result<TableId> {
        let new = Known { id: self.tables.len() as TableId, is_announced: false, format: None };
        let known = self.tables.entry(name.to_owned()).or_insert(new);
        if !known.is_announced {
            let decoder =
                Box::new(TableDecoder::new(definition, &self.origin.facts, &mut self.origin.connection).await?);
            events
                .push(Event::Table(known.id, Arc::new(LoggedTable { table: definition.source_table(name), decoder })));
            known.is_announced = true;
        }
        Ok(known.id)
    }

    async fn statement(&mut self, kind: u8, body: &[u8], events: &mut Vec<Event>) -> Result<()> {
        let query = Query::parse(kind, body).ok_or_else(|| unreadable("a statement"))?;
        let session = query.session().ok_or_else(|| unreadable("a statement"))?;
        let sql = self.decoded(&query.text, session.client_collation).await?;
        let instants = self.instants(&sql, session.time_zone).await?;
        let context = Context {
            instants: &instants,
            scope: &self.origin.scope,
            facts: &self.origin.facts,
            definitions: &self.definitions,
            is_within_one_system: self.origin.is_within_one_system,
            skips_harmless: false,
            database: &String::from_utf8_lossy(query.database),
            sql_mode: session.sql_mode,
        };
        let effect = match context.effect(&sql) {
            Err(Stop::Harmless) if self.origin.connection.address.skips_harmless_ddl => {
                tracing::warn!("not carried over, as skipHarmlessDdl allows: {}", without_values(&sql));
                Context { skips_harmless: true, ..context }.effect(&sql)
            }
            effect => effect,
        };
        match effect.map_err(|stop| refusal(stop, &sql))? {
            Effect::None => {}
            Effect::Truncate(name) => {
                let definition = self.definitions.tables[&name].clone();
                let id = self.announce(&name, &definition, events).await?;
                events.push(Event::Truncate(id));
            }
            Effect::Alter(changes) => {
                for (redefinition, alteration) in changes {
                    if let Some(known) = self.tables.get_mut(&alteration.table.name) {
                        known.is_announced = false;
                    }
                    self.definitions.redefine(&redefinition);
                    // A new table's foreign keys concern its parents.
                    self.tables.values_mut().for_each(|known| known.format = None);
                    self.redefinitions.push(redefinition);
                    events.push(Event::Alter(Box::new(alteration)));
                }
            }
        }
        Ok(())
    }

    /// Only the source knows its zones' rules, and which zone its `SYSTEM` is.
    async fn instants(&mut self, sql: &str, zone: Option<String>) -> Result<HashMap<String, String>> {
        let mut instants = HashMap::new();
        let Some(zone) = zone else { return Ok(instants) };
        for local in possible_instants(sql) {
            let question = format!("SELECT CONVERT_TZ({}, {}, '+00:00')", quote::text(&local), quote::text(&zone));
            let answer = optional(self.origin.connection.client.query(&question).await)?;
            instants.extend(answer.and_then(|answer| answer.value::<String>()).map(|utc| (local, utc)));
        }
        Ok(instants)
    }

    async fn decoded(&mut self, text: &[u8], collation: Option<u16>) -> Result<String> {
        const BINARY: u16 = 63;
        let Some(collation) = collation.filter(|collation| *collation != BINARY && !text.is_ascii()) else {
            return Ok(String::from_utf8_lossy(text).into());
        };
        let connection = &mut self.origin.connection;
        let charset = connection.server.charsets.of_collation(collation, &mut connection.client).await?;
        Ok(charset.decode(&BinaryArray::from_vec(vec![text]), "", &mut Faults::default()).value(0).to_owned())
    }

    pub fn source_tables(&self) -> Vec<SourceTable> {
        self.definitions.tables.iter().map(|(name, definition)| definition.source_table(name)).collect()
    }

    /// A sequence is a counter without a column.
    pub async fn counters(&mut self) -> Result<Vec<Counter>> {
        let client = &mut self.origin.connection.client;
        show_present_statistics(client).await?;
        let sql = "SELECT TABLE_NAME, AUTO_INCREMENT FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE()";
        let counter = |row: &Vec<Option<String>>| {
            let [Some(name), Some(next)] = &row[..] else { return None };
            let definition = self.definitions.tables.get(name)?;
            let column = definition.columns.iter().find(|column| column.is_counter)?.name.clone();
            Some(Counter { table: definition.source_table(name), column, next: next.parse().ok()? })
        };
        let mut counters: Vec<Counter> = client.query(sql).await?.rows.iter().filter_map(counter).collect();
        for name in self.definitions.sequences.iter().filter(|_| self.origin.is_within_one_system) {
            let next = client.query(&format!("SELECT next_not_cached_value FROM {}", quote::name(name))).await?.value();
            let table = Definition::default().source_table(name);
            counters.extend(next.map(|next| Counter { table, column: String::new(), next }));
        }
        Ok(counters)
    }
}

/// A statement up to where it may hold values, which a mask may be meant to hide.
fn without_values(sql: &str) -> String {
    static VALUES: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?i)['"]|\b(?:select|values|default|check)\b"#));
    match VALUES.find(sql) {
        Some(found) => format!("{} …", Script::excerpt(&sql[..found.start()])),
        None => Script::excerpt(sql),
    }
}

fn refusal(stop: Stop, sql: &str) -> Error {
    const KEPT: &str = "The target has all that came before it";
    const COPY_AGAIN: &str = "Only a new table, a new column, a wider type and TRUNCATE are followed, so the tables must \
        be copied again: use --release, and then --overwrite";
    let statement = without_values(sql);
    Error::user(match stop {
        Stop::Harmless => format!(
            "the source ran a statement that is not followed: {statement}. {KEPT}. It changes no row, so make the same \
             change in the target if you want it there, and go on with skipHarmlessDdl=true in the source's URL"
        ),
        Stop::ChangesRows(what) => format!("the source ran a statement that {what}: {statement}. {KEPT}. {COPY_AGAIN}"),
        Stop::ChangesColumn(column, what) => {
            format!("the source ran a statement on the column {column} that {what}: {statement}. {KEPT}. {COPY_AGAIN}")
        }
        // The statement holds the user's values.
        Stop::Write => format!(
            "a session of the source logged a write as a statement, and not as rows. {KEPT}. Have all sessions keep \
             binlog_format = ROW, and copy the tables again: use --release, and then --overwrite"
        ),
    })
}
