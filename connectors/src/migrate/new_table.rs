//! A writer's `createTable`: makes a missing target table that holds every value of the source's columns.

use arrow::datatypes::{DataType, Field};
use drover_common::work::Stage;
use drover_common::{Error, Job, Result};

use super::to_postgres::wide_type;
use crate::convert::{holds_numbers, source_type};
use crate::database::Probe;
use crate::database::{Access, ColumnFacts, Family, Script, is_name, key_of};
use crate::sql::{Relation, TargetTable, WriterKeys};
use crate::{Context, Route, Table};

/// MySQL cannot make a key of text that has no length.
const KEY_LENGTH: u32 = 255;

pub struct NewTables {
    source: Option<Access>,
    target: Access,
    keys: WriterKeys<()>,
}

impl NewTables {
    /// `None` unless the job's writer asks for it.
    pub fn of(job: &Job, context: &Context) -> Option<Result<Self>> {
        let asked = job.writer.parameter.get("createTable")?;
        let Some(target) = Access::of(&job.writer, context) else {
            let refusal = Error::user("createTable works only with postgresqlwriter and mysqlwriter");
            return (asked != false).then_some(Err(refusal));
        };
        let keys = target.writer_keys();
        keys.create_table.then(|| Ok(Self { source: Access::of(&job.reader, context), target, keys }))
    }

    /// `tables` are the source's, after the transformers.
    pub async fn stage(&self, route: &Route, tables: &[Table]) -> Result<Option<Stage>> {
        let (family, mut session) = (self.target.family, self.target.source()?.session(&[]).await?);
        let mut scripts = Vec::new();
        for (place, table) in self.keys.tables.iter().enumerate() {
            let mut target = Probe { session: session.as_mut(), table: table.connection };
            let source = if self.keys.tables.len() == 1 { 0 } else { place };
            if source < tables.len() && family.columns(&mut target, &table.name).await?.is_empty() {
                let known = self.source_columns(route, source).await?;
                // Shards, each with its own counter, may repeat each other's keys.
                let key = if tables.len() == self.keys.tables.len() { key_of(&known) } else { Vec::new() };
                let sql = self.create(&mut target, table, &tables[source], &known, &key).await;
                let script = Script::new(vec![sql.map_err(|error| error.context(&table.place))?]);
                scripts.push(Script { connection: table.connection, ..script });
            }
        }
        Script::stage("createTable", scripts)
    }

    /// Empty unless the job reads a table's columns as they are.
    async fn source_columns(&self, route: &Route, table: usize) -> Result<Vec<ColumnFacts>> {
        let Some(source) = self.source.as_ref().filter(|_| route.transformers.is_empty()) else {
            return Ok(Vec::new());
        };
        let keys = source.reader_keys();
        let Relation::Table(name) = &keys.inputs[table].relation else { return Ok(Vec::new()) };
        if !is_name(name) {
            return Ok(Vec::new());
        }
        let mut session = route.source.session(&[]).await?;
        let mut columns = source.family.columns(&mut Probe { session: session.as_mut(), table }, name).await?;
        let items: Vec<String> = keys.columns.value.split(',').map(|item| source.family.column(item.trim())).collect();
        let is_read = |column: &ColumnFacts| items.iter().any(|item| item == "*" || *item == column.name);
        if columns.iter().any(|column| column.key_place.is_some() && !is_read(column)) {
            columns.iter_mut().for_each(|column| column.key_place = None);
        }
        columns.retain(is_read);
        Ok(columns)
    }

    async fn create(
        &self,
        target: &mut Probe<'_>,
        table: &TargetTable,
        source: &Table,
        known: &[ColumnFacts],
        key: &[&str],
    ) -> Result<String> {
        let (family, fields) = (self.target.family, source.schema.fields());
        let names: Vec<String> = match &self.keys.columns.value {
            Some(names) => names.iter().map(|name| family.column(name)).collect(),
            None => fields.iter().map(|field| field.name().clone()).collect(),
        };
        if names.len() != fields.len() {
            return Err(Error::user(format!(
                "the reader gives {} columns, but the writer takes {}",
                fields.len(),
                names.len()
            )));
        }
        let mut definitions = Vec::new();
        for (name, field) in names.iter().zip(fields) {
            let declared = known.iter().find(|column| column.name == *field.name()).map(|column| &*column.declared);
            let type_ = match (self.source.as_ref().map(|source| source.family), family, declared) {
                (Some(Family::Mysql), Family::Postgres, Some(declared)) => wide_type(declared),
                (Some(Family::Mysql), Family::Mysql, Some(declared)) => declared.to_owned(),
                (Some(Family::Postgres), Family::Postgres, _) => {
                    // The target may lack an enum, a domain or an extension's type.
                    let type_ = declared.or(source_type(field)).unwrap_or("text");
                    let found = target.value(format!("SELECT to_regtype({})::text", family.literal(type_))).await?;
                    found.map_or_else(|| postgres_type(field), |_| type_.to_owned())
                }
                (_, Family::Postgres, _) => postgres_type(field),
                (_, Family::Mysql, _) => mysql_type(field, key.contains(&field.name().as_str())),
            };
            let is_optional = family == Family::Mysql && !key.contains(&field.name().as_str());
            definitions.push(format!("{} {type_}{}", family.quote(name), if is_optional { " NULL" } else { "" }));
        }
        let key = key.iter().map(|part| Some(&names[fields.iter().position(|field| field.name() == part)?]));
        if let Some(key) = key.collect::<Option<Vec<_>>>().filter(|key| !key.is_empty()) {
            definitions.push(format!("PRIMARY KEY ({})", family.quote_all(key)));
        }
        // Under any other collation, keys that differ in the source could be equal.
        let options = if family == Family::Mysql { " CHARACTER SET utf8mb4 COLLATE utf8mb4_bin" } else { "" };
        Ok(format!("CREATE TABLE IF NOT EXISTS {} ({}){options}", family.table(&table.name), definitions.join(", ")))
    }
}

fn postgres_type(field: &Field) -> String {
    use DataType::*;
    match field.data_type() {
        Boolean => "boolean",
        Int8 | Int16 | UInt8 => "smallint",
        Int32 | UInt16 => "integer",
        Int64 | UInt32 => "bigint",
        UInt64 => "numeric(20)",
        Float32 => "real",
        Float64 => "double precision",
        Decimal128(precision, scale) | Decimal256(precision, scale) => return format!("numeric({precision},{scale})"),
        Date32 => "date",
        Time64(_) => "time",
        Timestamp(_, None) => "timestamp",
        Timestamp(_, Some(_)) => "timestamptz",
        FixedSizeBinary(16) => "uuid",
        Binary => "bytea",
        List(item) => return format!("{}[]", postgres_type(item)),
        _ if holds_numbers(field) => "numeric",
        _ => "text",
    }
    .to_owned()
}

fn mysql_type(field: &Field, is_key: bool) -> String {
    use DataType::*;
    let length = source_type(field).and_then(|name| name.split_once("char(")?.1.strip_suffix(')')?.parse::<u32>().ok());
    match field.data_type() {
        Boolean => "boolean",
        Int8 => "tinyint",
        Int16 | UInt8 => "smallint",
        Int32 | UInt16 => "int",
        Int64 | UInt32 => "bigint",
        UInt64 => "bigint unsigned",
        Float32 => "float",
        Float64 => "double",
        Decimal128(precision, scale @ ..=30) | Decimal256(precision @ ..=65, scale @ ..=30) => {
            return format!("decimal({precision},{scale})");
        }
        Date32 => "date",
        Time64(_) => "time(6)",
        // MySQL's own type for an instant ends in 2038.
        Timestamp(..) => "datetime(6)",
        FixedSizeBinary(16) => "char(36)",
        Binary if is_key => return format!("varbinary({KEY_LENGTH})"),
        Binary => "longblob",
        _ if is_key || length.is_some_and(|length| length <= KEY_LENGTH) => {
            return format!("varchar({})", length.unwrap_or(KEY_LENGTH));
        }
        _ => "longtext",
    }
    .to_owned()
}
