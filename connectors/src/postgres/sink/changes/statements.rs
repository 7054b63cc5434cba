//! What the catalog says of a table that takes changes, and the SQL that applies a stage's rows to it.
//!
//! A stage's columns are `c0`, `c1` and so on. Those of a key come first.

use drover_common::{Error, Result};
use drover_connector_api::changes::ChangedTable;
use drover_connector_api::sql::{Located, TargetTable};

use crate::postgres::net::Connection;
use crate::postgres::sink::destination::Destination;
use crate::postgres::sink::table::{TableFacts, TargetColumn};
use crate::postgres::types::Kind;
use crate::postgres::{identifier, literal, with_family};

/// A table without a key is searched by so many of its columns, before whole rows are compared.
const MOST_SEARCHED: usize = 3;

pub struct Changed {
    pub facts: TableFacts,
    key: Vec<String>,
    /// Its name, without the rows of its heirs.
    from: String,
    /// Rows can be found by their key without reading them all.
    pub has_key_index: bool,
    /// It has a unique index or an exclusion constraint besides its key.
    pub may_conflict: bool,
    /// Foreign keys or deferred constraints would refuse a TRUNCATE.
    has_triggers: bool,
}

/// The staged rows of one group of updates.
pub struct Staged {
    pub name: String,
    /// Those after the key's.
    pub columns: Vec<String>,
    pub count: usize,
}

impl Changed {
    pub async fn read(
        destination: &Destination,
        connection: &mut Connection,
        table: &ChangedTable,
        is_replica: bool,
    ) -> Result<Self> {
        let (family, oid) = (with_family(&table.sql), format!("{}::regclass", literal(&table.sql)));
        let (acting, key) =
            (if is_replica { "('A', 'R')" } else { "('A', 'O')" }, table.key.iter().map(|name| literal(name)));
        let key = format!(
            "SELECT attnum FROM pg_attribute WHERE attrelid = {oid} AND attname IN ({})",
            key.chain(["''".to_owned()]).collect::<Vec<_>>().join(", ")
        );
        connection.send(&format!(
            "{family} SELECT (SELECT min(tgname::text) FROM pg_trigger WHERE tgrelid IN (SELECT oid FROM family) \
                 AND tgenabled IN {acting} AND tgfoid <> 'unique_key_recheck'::regproc), \
               (SELECT min(rulename::text) FROM pg_rewrite WHERE ev_class = {oid} AND ev_enabled IN {acting}), \
               EXISTS (SELECT 1 FROM pg_index WHERE indrelid = {oid} AND indisvalid AND indpred IS NULL AND indkey[0] IN ({key})), \
               (SELECT count(*) FROM pg_index WHERE indrelid = {oid} AND (indisunique OR indisexclusion)) > 1, \
               EXISTS (SELECT 1 FROM pg_trigger WHERE tgrelid IN (SELECT oid FROM family))"
        ));
        let named = TargetTable { connection: 0, name: table.sql.clone(), place: "the target".to_owned() };
        let all_columns = Located { value: None, place: named.place.clone() };
        let (facts, mut rows) = destination.read_table(connection, &named, &all_columns).await?;
        let row = rows.pop().ok_or_else(|| Error::internal("an answer is missing"))?;
        if let Some(name) = row.get(0).or(row.get(1)) {
            return Err(Error::user(format!(
                "the target's trigger, foreign key or rule {name} would act on each change a second time. Disable or \
                 drop it until the cutover{}, and run the same command again",
                if is_replica { "" } else { ", or let the target's user set session_replication_role" }
            )));
        }
        let from = if facts.kind == 'p' { facts.name.clone() } else { format!("ONLY {}", facts.name) };
        Ok(Self {
            facts,
            key: table.key.clone(),
            from,
            has_key_index: row.flag(2),
            may_conflict: row.flag(3),
            has_triggers: row.flag(4),
        })
    }

    pub fn column(&self, name: &str) -> Result<&TargetColumn> {
        self.facts.listed(name).ok_or_else(|| {
            Error::user(format!("the target lacks the column {name}. Add it, and run the same command again"))
        })
    }

    /// An identity that is always generated can be inserted, but not updated.
    pub fn takes_updates_of(&self, columns: &[String]) -> bool {
        !self
            .facts
            .written()
            .any(|written| written.attribute.is_always_identity && columns.contains(&written.column.name))
    }

    pub fn prefers_updates(&self) -> bool {
        self.facts
            .written()
            .all(|written| !written.attribute.is_always_identity || self.key.contains(&written.column.name))
    }

    pub fn truncate(&self) -> String {
        format!("{} {}", if self.has_triggers { "DELETE FROM" } else { "TRUNCATE" }, self.from)
    }

    /// A query with the columns of a stage for these.
    pub fn stage_query(&self, columns: &[String]) -> String {
        let list =
            joined(columns.iter().enumerate().map(|(place, name)| format!("{} AS c{place}", identifier(name))), ", ");
        format!("SELECT {list} FROM {}", self.from)
    }

    fn has_staged_key(&self) -> String {
        joined(self.key.iter().enumerate().map(|(place, name)| format!("t.{} = s.c{place}", identifier(name))), " AND ")
    }

    pub fn delete_keys(&self, stage: &str) -> String {
        format!("DELETE FROM {} t USING {stage} s WHERE {}", self.from, self.has_staged_key())
    }

    /// Rows are compared as text, which every type has, and which tells apart even values that are equal, as 1 and 1.0.
    pub fn delete_rows(&self, stage: &str, columns: &[String]) -> String {
        let text_of = |values: String| format!("textin(record_out(ROW({values})))");
        let ours = text_of(joined(columns.iter().map(|name| format!("t.{}", identifier(name))), ", "));
        let theirs = text_of(joined((0..columns.len()).map(|place| format!("c{place}")), ", "));
        // Another value stands in for NULL, so that each search is a join.
        let search = |(place, name): (usize, &String)| {
            let null = match self.facts.listed(name)?.column.kind {
                Kind::Int2 | Kind::Int4 | Kind::Int8 => "0",
                Kind::Date | Kind::Timestamp | Kind::Timestamptz => "epoch",
                Kind::Uuid => "00000000000000000000000000000000",
                _ => return None,
            };
            Some(format!(
                "coalesce(t.{}, '{null}') IN (SELECT coalesce(c{place}, '{null}') FROM {stage})",
                identifier(name)
            ))
        };
        let searched = columns.iter().enumerate().filter_map(search).take(MOST_SEARCHED);
        let filter = joined(["true".to_owned()].into_iter().chain(searched), " AND ");
        let in_partition = if self.facts.kind == 'p' {
            " AND (tableoid, ctid::text) IN (SELECT home, place::text FROM doomed)"
        } else {
            ""
        };
        format!(
            "WITH doomed AS (SELECT home, place FROM ( \
               SELECT home, place, copies, row_number() OVER (PARTITION BY image) AS number \
               FROM (SELECT t.tableoid AS home, t.ctid AS place, {ours} AS image FROM {from} t WHERE {filter} OFFSET 0) AS present \
               JOIN (SELECT {theirs} AS image, count(*) AS copies FROM {stage} GROUP BY 1) AS wanted USING (image)) AS numbered \
               WHERE number <= copies) \
             DELETE FROM {from} WHERE ctid = ANY (ARRAY(SELECT place FROM doomed)){in_partition}",
            from = self.from
        )
    }

    /// Each of the group's columns that is written, with its value.
    fn new_values<'a>(&'a self, staged: &'a Staged) -> impl Iterator<Item = (&'a String, String)> {
        let columns = staged.columns.iter().zip(self.key.len()..).filter(|(name, _)| self.facts.column(name).is_some());
        columns.map(|(name, place)| (name, format!("s.c{place}")))
    }

    /// `None` if the target computes all those columns itself.
    pub fn update(&self, staged: &Staged) -> Option<String> {
        let set = joined(self.new_values(staged).map(|(name, value)| format!("{} = {value}", identifier(name))), ", ");
        (!set.is_empty())
            .then(|| format!("UPDATE {} t SET {set} FROM {} s WHERE {}", self.from, staged.name, self.has_staged_key()))
    }

    pub fn written_names(&self) -> Vec<String> {
        self.facts.written().map(|written| written.column.name.clone()).collect()
    }

    /// Puts into the stage `whole` the rows as the updates leave them.
    pub fn complete(&self, staged: &Staged, whole: &str) -> String {
        let value = |name: &String| {
            let new = self.new_values(staged).find(|(other, _)| *other == name);
            new.map_or_else(|| format!("t.{}", identifier(name)), |(_, value)| value)
        };
        let values = joined(self.written_names().iter().map(value), ", ");
        format!(
            "INSERT INTO {whole} SELECT {values} FROM {} t, {} s WHERE {}",
            self.from,
            staged.name,
            self.has_staged_key()
        )
    }

    pub fn insert_whole(&self, whole: &str) -> String {
        let has_identity = self.facts.written().any(|written| written.attribute.is_always_identity);
        let overriding = if has_identity { "OVERRIDING SYSTEM VALUE" } else { "" };
        format!("INSERT INTO {} ({}) {overriding} SELECT * FROM {whole}", self.facts.name, self.facts.column_list())
    }
}

fn joined(parts: impl Iterator<Item = String>, separator: &str) -> String {
    parts.collect::<Vec<_>>().join(separator)
}
