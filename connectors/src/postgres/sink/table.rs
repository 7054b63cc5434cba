//! What the catalog says of a target table.

use arrow::datatypes::SchemaRef;
use drover_common::{Error, Result};
use drover_connector_api::columns;
use drover_connector_api::convert::Caster;
use drover_connector_api::sql::{Located, TargetTable};

use super::keys::UniqueKey;
use crate::postgres::codec::wanted_type;
use crate::postgres::net::{Connection, Fault, Record};
use crate::postgres::transaction::Locale;
use crate::postgres::types::{Column, Kind};
use crate::postgres::{Dialect, identifier, literal, with_family};

pub struct TableFacts {
    /// In SQL, as the server resolves it: GaussDB has synonyms, which COPY does not follow.
    pub name: String,
    pub locale: Locale,
    /// Those that the job lists, in its order.
    listed: Vec<TargetColumn>,
    pub left_out: Vec<Attribute>,
    /// Neither the reader nor the writer lists any.
    matches_names: bool,
    /// The primary key first. Only an upsert reads them.
    unique_keys: Vec<UniqueKey>,
    /// `pg_class.relkind`.
    pub kind: char,
    /// COPY refuses a view and a table with row security, and would pass over a rule.
    pub takes_copy: bool,
    /// GaussDB has no `ON CONFLICT`, and PostgreSQL refuses it beside a rule or a deferrable key.
    pub takes_on_conflict: bool,
    /// A row may conflict on something else than the table's own unique keys.
    has_unseen_keys: bool,
    pub is_unlogged: bool,
    pub refers_to_itself: bool,
    /// A trigger or rule may put a row elsewhere, so that the server does not count it.
    pub diverts_rows: bool,
    /// No trigger, rule or policy could tell that an update which changes nothing was left out.
    pub may_skip_updates: bool,
    pub stores_empty_text_as_null: bool,
    pub is_read_only: bool,
    pub may_stage: bool,
}

pub struct TargetColumn {
    pub column: Column,
    pub attribute: Attribute,
}

/// A row of `pg_attribute`.
#[derive(Clone, Default)]
pub struct Attribute {
    pub name: String,
    /// Its type and collation in SQL.
    pub declared: String,
    has_own_collation: bool,
    pub default: Option<String>,
    pub is_generated: bool,
    pub is_always_identity: bool,
    pub may_insert: bool,
    pub may_update: bool,
    pub may_select: bool,
    is_auto_increment: bool,
}

impl TargetColumn {
    /// Whether values that compare as equal are the same. `citext`, and an unknown type or collation, may ignore case.
    pub fn is_exact(&self) -> bool {
        !self.attribute.has_own_collation
            && !matches!(self.column.kind, Kind::Other | Kind::Numeric)
            && self.column.type_.name() != "citext"
    }
}

impl Attribute {
    fn read(row: &Record) -> Self {
        let collation = row.get(4).map(|name| format!(" COLLATE {name}")).unwrap_or_default();
        Self {
            name: row.text(2).to_owned(),
            declared: format!("{}{collation}", row.text(3)),
            has_own_collation: row.flag(5),
            default: row.get(6).filter(|_| !row.flag(12)).map(str::to_owned),
            is_generated: row.flag(7),
            is_always_identity: row.flag(8),
            may_insert: row.flag(9),
            may_update: row.flag(10),
            may_select: row.flag(11),
            is_auto_increment: row.flag(12),
        }
    }
}

/// What of the job decides how its table is read.
#[derive(Clone, Copy)]
pub struct Reading {
    pub dialect: Dialect,
    pub needs_keys: bool,
    pub reader_lists_no_columns: bool,
}

impl TableFacts {
    /// Takes one round trip, which it shares with what has been sent before. Locks the table against DDL.
    /// Also returns the rows of the queries that were sent before.
    pub(super) async fn read(
        reading: Reading,
        connection: &mut Connection,
        table: &TargetTable,
        columns: &Located<Option<Vec<String>>>,
    ) -> Result<(Self, Vec<Record>), Fault> {
        let list = columns.value.as_ref().map_or_else(|| "*".to_owned(), |names| names.join(", "));
        connection.send(&catalog_query(&table.name, connection, reading.needs_keys));
        let described = connection.describe(&[format!("SELECT {list} FROM {}", table.name)]).await;
        let answers = connection.answers().await?.into_iter().collect::<Result<Vec<_>, _>>();
        let mut answers = answers.map_err(|fault| fault.context(&table.place))?;
        let catalog = answers.pop().unwrap_or_default();
        let described = described?.remove(0).map_err(|fault| fault.context(&columns.place))?;

        let tagged = |tag: &'static str| catalog.rows.iter().filter(move |row| row.text(0) == tag);
        let (locale, facts) = (Locale::read(catalog.last()?), &catalog.rows[0]);
        let mut attributes: Vec<Attribute> = tagged("column").map(Attribute::read).collect();
        let mut listed = Vec::new();
        for mut column in Column::all_of(&described, reading.dialect, &locale) {
            let place = attributes.iter().position(|attribute| attribute.name == column.name).ok_or_else(|| {
                let problem = format!("{} is no column of {}, or is listed twice", column.name, table.name);
                Error::user(problem).context(&columns.place)
            })?;
            column.renumbers_zero = attributes[place].is_auto_increment;
            listed.push(TargetColumn { column, attribute: attributes.remove(place) });
        }
        let name_of =
            |number: &str| tagged("column").find(|row| row.text(1) == number).map(|row| row.text(2).to_owned());
        let unique_keys =
            UniqueKey::read_all(&tagged("key").collect::<Vec<_>>(), |number| name_of(number).unwrap_or_default());
        let (kind, has_rules) = (facts.text(1).chars().next().unwrap_or_default(), facts.flag(2));
        let takes_copy = kind != 'v' && !facts.flag(3) && !facts.flag(4);
        let facts = Self {
            name: facts.text(12).to_owned(),
            locale,
            listed,
            left_out: attributes,
            matches_names: reading.reader_lists_no_columns && columns.value.is_none(),
            kind,
            takes_copy,
            takes_on_conflict: reading.dialect == Dialect::Postgres
                && (kind == 'v' || !has_rules)
                && !unique_keys.iter().any(|key| key.is_deferrable),
            unique_keys,
            has_unseen_keys: matches!(kind, 'v' | 'f') || facts.flag(5),
            is_unlogged: facts.flag(6),
            refers_to_itself: facts.flag(7),
            diverts_rows: facts.flag(8) || !takes_copy,
            may_skip_updates: matches!(kind, 'r' | 'p') && takes_copy && !has_rules && facts.flag(13),
            stores_empty_text_as_null: facts.flag(9),
            is_read_only: facts.flag(10),
            may_stage: facts.flag(11),
        };
        Ok((facts, answers.into_iter().flat_map(|answer| answer.rows).collect()))
    }

    /// Another table that a migration has just made. It is bare, so the catalog has nothing to add to its columns.
    pub(super) async fn sibling(&self, connection: &mut Connection, name: &str, columns: &[String]) -> Result<Self> {
        let described = connection.describe(&[format!("SELECT {} FROM {name}", columns.join(", "))]).await?.remove(0);
        let columns =
            Column::all_of(&described.map_err(|fault| fault.at(name))?, connection.endpoint().dialect(), &self.locale);
        let plain = |column: Column| TargetColumn {
            attribute: Attribute { name: column.name.clone(), declared: column.type_name(), ..Attribute::default() },
            column,
        };
        Ok(Self {
            name: name.to_owned(),
            locale: self.locale.clone(),
            listed: columns.into_iter().map(plain).collect(),
            left_out: Vec::new(),
            unique_keys: Vec::new(),
            ..*self
        })
    }

    /// The columns that are written. The server computes generated ones itself.
    pub fn written(&self) -> impl Iterator<Item = &TargetColumn> {
        self.listed.iter().filter(|listed| !listed.attribute.is_generated)
    }

    /// Whether it is written or generated.
    pub fn listed(&self, name: &str) -> Option<&TargetColumn> {
        self.listed.iter().find(|listed| listed.column.name == name)
    }

    /// One of those that are written.
    pub fn column(&self, name: &str) -> Option<&TargetColumn> {
        self.written().find(|written| written.column.name == name)
    }

    pub fn column_list(&self) -> String {
        self.written().map(|written| identifier(&written.column.name)).collect::<Vec<_>>().join(", ")
    }

    /// The keys whose values the job gives.
    pub fn usable_keys(&self) -> impl Iterator<Item = &UniqueKey> {
        let is_written = |name: &String| self.column(name).is_some();
        let is_known = move |name: &String| {
            is_written(name) || self.left_out.iter().any(|column| column.name == *name && !column.is_generated)
        };
        let keys = self.unique_keys.iter();
        keys.filter(move |key| key.columns.iter().all(is_written) && key.predicate_columns.iter().all(is_known))
    }

    /// Whether `ON CONFLICT DO NOTHING` may find a row again by something that is not among the usable keys.
    pub fn may_conflict_otherwise(&self) -> bool {
        let attributes = || self.listed.iter().map(|listed| &listed.attribute).chain(&self.left_out);
        let is_generated = |name: &String| attributes().any(|column| column.name == *name && column.is_generated);
        let has_generated_key = self.unique_keys.iter().any(|key| key.columns.iter().any(is_generated));
        self.takes_on_conflict && (self.has_unseen_keys || has_generated_key)
    }

    /// Each written column, after the place of the source's column that it takes, in the source's order.
    /// The source may have columns for the generated ones, or not.
    pub fn columns_for(&self, source: &SchemaRef) -> Result<Vec<(usize, Column)>> {
        let (given, taken) = (source.fields().len(), self.listed.len());
        let paired: Vec<&TargetColumn> =
            self.listed.iter().filter(|listed| given == taken || !listed.attribute.is_generated).collect();
        if paired.len() != given {
            return Err(Error::user(format!(
                "the reader gives {given} columns, but the writer takes {taken} in {}",
                self.name
            )));
        }
        let names: Vec<&str> = paired.iter().map(|listed| listed.column.name.as_str()).collect();
        let order = columns::order(self.matches_names, source, &names).map_err(|error| error.context(&self.name))?;
        let written = order.into_iter().map(|place| paired[place]).enumerate();
        let written = written.filter(|(_, listed)| !listed.attribute.is_generated);
        let columns: Vec<(usize, Column)> = written.map(|(place, listed)| (place, listed.column.clone())).collect();
        let places: Vec<usize> = columns.iter().map(|(place, _)| *place).collect();
        let wanted: Vec<_> = columns.iter().map(|(_, column)| wanted_type(column, &self.locale)).collect();
        Caster::new(&source.project(&places).map_err(Error::internal)?.into(), &wanted, &Default::default())?;
        Ok(columns)
    }
}

fn catalog_query(table: &str, connection: &Connection, with_keys: bool) -> String {
    let (family, oid) = (with_family(table), format!("{}::regclass", literal(table)));
    let is_secured = if connection.is_at_least(10) { "row_security_active(oid)" } else { "false" };
    let is_always_identity = if connection.is_at_least(10) { "attidentity = 'a'" } else { "false" };
    let is_generated = match connection.endpoint().dialect() {
        Dialect::Postgres if connection.is_at_least(12) => "attgenerated <> ''",
        Dialect::Postgres => "false",
        Dialect::Gauss => {
            "attname IN (SELECT column_name FROM information_schema.columns, pg_class c, pg_namespace n \
             WHERE c.oid = attrelid AND n.oid = relnamespace AND table_schema = nspname AND table_name = relname \
             AND is_generated = 'ALWAYS')"
        }
    };
    let is_auto_increment = match connection.endpoint().dialect() {
        Dialect::Postgres => "false",
        Dialect::Gauss => {
            "attnum IN (SELECT adnum FROM pg_attrdef WHERE adrelid = attrelid \
             AND pg_get_expr(adbin, adrelid) = 'AUTO_INCREMENT')"
        }
    };
    // Each split asks, so an insert leaves out what only an upsert needs.
    let [keys, has_unseen_keys, collation, default, lacks_triggers] = match with_keys {
        true => [
            &UniqueKey::query(&oid, connection),
            "EXISTS (SELECT 1 FROM pg_index WHERE indrelid = ANY (members) \
               AND (indisexclusion OR indisunique AND relkind = 'p' AND indrelid <> pg_class.oid \
                 AND indexrelid NOT IN (SELECT inhrelid FROM pg_inherits)))",
            "(SELECT quote_ident(nspname) || '.' || quote_ident(collname) FROM pg_collation c, pg_namespace n, pg_type t \
               WHERE c.oid = attcollation AND n.oid = collnamespace AND t.oid = atttypid AND typcollation <> c.oid)",
            "(SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = attrelid AND adnum = attnum)",
            // Those of foreign keys act only on a change.
            "NOT EXISTS (SELECT 1 FROM pg_trigger WHERE tgrelid = ANY (members) \
               AND NOT EXISTS (SELECT 1 FROM pg_constraint c WHERE c.oid = tgconstraint AND contype = 'f'))",
        ],
        false => ["", "false", "NULL", "NULL", "false"],
    };
    // In `tgtype`, 1 is FOR EACH ROW, 2 is BEFORE and 4 is INSERT. A rule's event 2 is UPDATE, and 3 is INSERT.
    // Collation 100 is the database's, which tells all texts apart.
    format!(
        "{family} SELECT 'table', relkind, \
           EXISTS (SELECT 1 FROM pg_rewrite WHERE ev_class = pg_class.oid AND ev_type IN ('2', '3')), \
           EXISTS (SELECT 1 FROM pg_rewrite WHERE ev_class = pg_class.oid AND ev_type = '3'), \
           {is_secured}, {has_unseen_keys}, \
           EXISTS (SELECT 1 FROM pg_class m WHERE m.oid = ANY (members) AND m.relpersistence = 'u'), \
           EXISTS (SELECT 1 FROM pg_constraint WHERE conrelid = pg_class.oid AND confrelid = conrelid), \
           EXISTS (SELECT 1 FROM pg_trigger WHERE tgrelid = ANY (members) AND tgtype::int & 7 = 7), \
           ''::text IS NULL, current_setting('transaction_read_only') = 'on', \
           has_database_privilege(current_database(), 'temporary'), oid::regclass, {lacks_triggers} \
         FROM pg_class, (SELECT array_agg(oid) AS members FROM family) AS drover WHERE oid = {oid}; \
         SELECT 'column', attnum, attname, format_type(atttypid, atttypmod), {collation}, \
           attcollation NOT IN (0, 100), {default}, {is_generated}, {is_always_identity}, \
           has_column_privilege(attrelid, attnum, 'insert'), has_column_privilege(attrelid, attnum, 'update'), \
           has_column_privilege(attrelid, attnum, 'select'), {is_auto_increment} \
         FROM pg_attribute WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped ORDER BY attnum; \
         {keys}; SELECT {}",
        Locale::COLUMNS
    )
}
