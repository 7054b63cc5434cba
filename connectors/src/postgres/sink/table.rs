//! What the catalog says of a target table.

use arrow::datatypes::SchemaRef;
use drover_common::{Error, Result};

use super::Destination;
use super::merge::Mode;
use crate::convert::Caster;
use crate::postgres::codec::wanted_type;
use crate::postgres::net::{Connection, Record};
use crate::postgres::transaction::Locale;
use crate::postgres::types::Column;
use crate::postgres::{Dialect, identifier, literal, with_family};
use crate::sql::{Located, TargetTable, name_parts, unquote};

pub struct TableFacts {
    /// As the job wrote it.
    pub name: String,
    /// As the server's messages have it.
    pub bare_name: String,
    pub locale: Locale,
    /// Those that the job lists, in its order.
    listed: Vec<TargetColumn>,
    /// The columns of each unique index, the primary key's first.
    pub unique_keys: Vec<Vec<String>>,
    /// COPY refuses a view and a table with row security, and would pass over a rule.
    pub takes_copy: bool,
    pub is_unlogged: bool,
    pub refers_to_itself: bool,
    /// A trigger or rule may put a row elsewhere, so that the server does not count it.
    pub diverts_rows: bool,
    pub stores_empty_text_as_null: bool,
    is_read_only: bool,
    may_stage: bool,
}

pub struct TargetColumn {
    pub column: Column,
    /// Its type in SQL.
    pub declared: String,
    is_generated: bool,
    /// `GENERATED ALWAYS AS IDENTITY`.
    pub is_identity: bool,
    pub is_required: bool,
    may_insert: bool,
    may_update: bool,
}

impl TableFacts {
    /// Takes one round trip, which it shares with what has been sent before. Locks the table against DDL.
    pub(super) async fn read(
        destination: &Destination,
        connection: &mut Connection,
        table: &TargetTable,
        columns: &Located<Option<Vec<String>>>,
    ) -> Result<Self> {
        let list = columns.value.as_ref().map_or_else(|| "*".to_owned(), |names| names.join(", "));
        connection.send(&catalog_query(&table.name, connection));
        let statement = connection.describe(&[format!("SELECT {list} FROM {}", table.name)]).await;
        let answers = connection.answers().await?.into_iter().collect::<Result<Vec<_>, _>>();
        let catalog = answers.map_err(|fault| fault.at(&table.place))?.pop().unwrap_or_default();
        let statement = statement?.remove(0).map_err(|fault| fault.at(&columns.place))?;

        let tagged = |tag: &'static str| catalog.rows.iter().filter(move |row| row.text(0) == tag);
        let (locale, facts) = (Locale::read(catalog.last()?), &catalog.rows[0]);
        let attribute = |column: Column| {
            let not_a_column =
                || Error::user(format!("{} is no column of {}", column.name, table.name)).context(&columns.place);
            let row: &Record = tagged("column").find(|row| row.text(1) == column.name).ok_or_else(not_a_column)?;
            let (declared, is_generated, is_identity) = (row.text(2).to_owned(), row.flag(3), row.flag(4));
            Ok(TargetColumn {
                column,
                declared,
                is_generated,
                is_identity,
                may_insert: row.flag(5),
                may_update: row.flag(6),
                is_required: row.flag(7),
            })
        };
        let keys: Vec<&Record> = tagged("key").collect();
        let names = |key: &[&Record]| key.iter().map(|column| column.text(2).to_owned()).collect();
        Ok(Self {
            name: table.name.clone(),
            bare_name: facts.text(1).to_owned(),
            listed: Column::all_of(&statement, destination.dialect, &locale)
                .into_iter()
                .map(attribute)
                .collect::<Result<_>>()?,
            locale,
            unique_keys: keys.chunk_by(|a, b| a.text(1) == b.text(1)).map(names).collect(),
            takes_copy: facts.flag(2),
            is_unlogged: facts.flag(3),
            refers_to_itself: facts.flag(4),
            diverts_rows: facts.flag(5) || !facts.flag(2),
            stores_empty_text_as_null: facts.flag(6),
            is_read_only: facts.flag(7),
            may_stage: facts.flag(8),
        })
    }

    /// Another table that a migration has just made. It is bare, so the catalog has nothing to add to its columns.
    pub(super) async fn sibling(&self, connection: &mut Connection, name: &str, columns: &[String]) -> Result<Self> {
        let statement = connection.describe(&[format!("SELECT {} FROM {name}", columns.join(", "))]).await?.remove(0);
        let columns =
            Column::all_of(&statement.map_err(|fault| fault.at(name))?, connection.endpoint().dialect(), &self.locale);
        let plain = |column: Column| TargetColumn {
            declared: column.type_name(),
            column,
            is_generated: false,
            is_identity: false,
            is_required: false,
            may_insert: true,
            may_update: true,
        };
        Ok(Self {
            name: name.to_owned(),
            bare_name: name_parts(name).and_then(|mut parts| parts.pop()).map(unquote).unwrap_or_default(),
            locale: self.locale.clone(),
            listed: columns.into_iter().map(plain).collect(),
            unique_keys: Vec::new(),
            ..*self
        })
    }

    /// The columns that are written. The server computes generated ones itself.
    pub fn written(&self) -> impl Iterator<Item = &TargetColumn> {
        self.listed.iter().filter(|listed| !listed.is_generated)
    }

    pub fn column_list(&self) -> String {
        self.written().map(|written| identifier(&written.column.name)).collect::<Vec<_>>().join(", ")
    }

    /// Each written column, with the place of the source's column that it takes.
    /// The source may have columns for the generated ones, or not.
    pub fn columns_for(&self, source: &SchemaRef) -> Result<Vec<(usize, Column)>> {
        let (given, taken) = (source.fields().len(), self.listed.len());
        let paired = self.listed.iter().filter(|listed| given == taken || !listed.is_generated);
        if paired.clone().count() != given {
            return Err(Error::user(format!(
                "the reader gives {given} columns, but the writer takes {taken} in {}",
                self.name
            )));
        }
        let written = paired.enumerate().filter(|(_, listed)| !listed.is_generated);
        let columns: Vec<(usize, Column)> = written.map(|(place, listed)| (place, listed.column.clone())).collect();
        let places: Vec<usize> = columns.iter().map(|(place, _)| *place).collect();
        let wanted: Vec<_> = columns.iter().map(|(_, column)| wanted_type(column, &self.locale)).collect();
        Caster::new(&source.project(&places).map_err(Error::internal)?.into(), &wanted, &Default::default())?;
        Ok(columns)
    }

    pub fn check_rights(&self, mode: &Mode) -> Result<()> {
        let name = &self.name;
        let lacking = |has: fn(&TargetColumn) -> bool| {
            self.written().find(|written| !has(written)).map(|written| &written.column.name)
        };
        let problem = if self.is_read_only {
            "the server is a standby, or is read-only for this user".to_owned()
        } else if self.written().next().is_none() {
            format!("{name} has no column to write")
        } else if let Some(column) = lacking(|column| column.may_insert) {
            format!("permission denied: the user may not INSERT into column {column} of {name}")
        } else if let Some(column) = lacking(|column| column.may_update).filter(|_| mode.updates()) {
            format!("permission denied: writeMode update needs SELECT and UPDATE on column {column} of {name}")
        } else if !self.may_stage && (!self.takes_copy || !mode.is_insert()) {
            format!("permission denied: rows reach {name} through a temporary table, which needs the TEMPORARY right")
        } else {
            return Ok(());
        };
        Err(Error::user(problem))
    }
}

fn catalog_query(table: &str, connection: &Connection) -> String {
    let (family, oid) = (with_family(table), format!("{}::regclass", literal(table)));
    let is_secured = if connection.is_at_least(10) { "row_security_active(oid)" } else { "false" };
    let is_identity = if connection.is_at_least(10) { "attidentity = 'a'" } else { "false" };
    let is_generated = match connection.endpoint().dialect() {
        Dialect::Postgres if connection.is_at_least(12) => "attgenerated <> ''",
        Dialect::Postgres => "false",
        Dialect::Gauss => {
            "attname IN (SELECT column_name FROM information_schema.columns, pg_class c, pg_namespace n \
             WHERE c.oid = attrelid AND n.oid = relnamespace AND table_schema = nspname AND table_name = relname \
             AND is_generated = 'ALWAYS')"
        }
    };
    // In `tgtype`, 1 is FOR EACH ROW, 2 is BEFORE and 4 is INSERT. A rule's event 3 is INSERT.
    format!(
        "{family} SELECT 'table', relname, \
           relkind <> 'v' AND NOT {is_secured} \
             AND NOT EXISTS (SELECT 1 FROM pg_rewrite WHERE ev_class = pg_class.oid AND ev_type = '3'), \
           EXISTS (SELECT 1 FROM pg_class m WHERE m.oid = ANY (members) AND m.relpersistence = 'u'), \
           EXISTS (SELECT 1 FROM pg_constraint WHERE conrelid = pg_class.oid AND confrelid = conrelid), \
           EXISTS (SELECT 1 FROM pg_trigger WHERE tgrelid = ANY (members) AND tgtype::int & 7 = 7), \
           ''::text IS NULL, current_setting('transaction_read_only') = 'on', \
           has_database_privilege(current_database(), 'temporary') \
         FROM pg_class, (SELECT array_agg(oid) AS members FROM family) AS drover WHERE oid = {oid}; \
         SELECT 'column', attname, format_type(atttypid, atttypmod), {is_generated}, {is_identity}, \
           has_column_privilege(attrelid, attnum, 'insert'), \
           has_column_privilege(attrelid, attnum, 'update') AND has_column_privilege(attrelid, attnum, 'select'), \
           attnotnull \
         FROM pg_attribute WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped; \
         SELECT 'key', indexrelid, attname FROM pg_index, pg_attribute, generate_series(0, 31) AS places(place) \
         WHERE indrelid = {oid} AND attrelid = {oid} AND attnum = indkey[place] AND indclass[place] IS NOT NULL \
           AND indisunique AND indimmediate AND indisvalid AND indpred IS NULL AND indexprs IS NULL \
         ORDER BY indisprimary DESC, indexrelid, place; \
         SELECT {}",
        Locale::COLUMNS
    )
}
