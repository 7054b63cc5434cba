//! Lists, describes and alters many tables at once.

use std::collections::HashMap;

use async_trait::async_trait;
use drover_common::{Error, Result};
use drover_connector_api::database::tables::{Changes, Description, ListedTable, Listing, TableCatalog, cells};
use drover_connector_api::database::{Access, Probe};
use drover_connector_api::schema::{Column, TableSchema, Type};

use super::alter::{cannot_widen, retyping};
use super::connect;
use super::queries::show_create_table;
use super::types::{DIALECT, neutral_type, type_sql};
use crate::mysql::catalog::estimated_size;
use crate::mysql::{Mysql, quote};

/// Each type takes all values of those before it.
const SERIES: [&[&str]; 3] = [
    &["tinyint", "smallint", "mediumint", "int", "bigint"],
    &["tinytext", "text", "mediumtext", "longtext"],
    &["binary", "varbinary", "blob", "mediumblob", "longblob"],
];

#[async_trait]
impl TableCatalog for Mysql {
    async fn list(&self, probe: &mut Probe<'_>) -> Result<Listing> {
        if probe.value("SELECT DATABASE()".to_owned()).await?.is_none() {
            return Err(Error::user("the URL names no database"));
        }
        let sql = "SELECT CAST(TABLE_NAME AS CHAR), TABLE_TYPE IN ('BASE TABLE', 'SYSTEM VERSIONED') \
            FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE()";
        let listed = |[name, is_stored]: [String; 2]| ListedTable {
            id: name.clone(),
            schema: None,
            name,
            is_visible: true,
            is_derived: is_stored != "1",
        };
        let tables = probe.rows(sql.to_owned()).await?.iter().map(cells).map(listed).collect();
        Ok(Listing { tables, ..Listing::default() })
    }

    async fn describe(&self, probe: &mut Probe<'_>, tables: &[&ListedTable]) -> Result<Vec<Description>> {
        let only = match tables {
            [] => return Ok(Vec::new()),
            [table] => format!(" AND TABLE_NAME = {}", quote::text(&table.name)),
            _ => String::new(),
        };
        let query = |columns: &str, from: &str, rest: &str| {
            let from = format!("information_schema.{from} WHERE TABLE_SCHEMA = DATABASE(){only}");
            format!("SELECT CAST(TABLE_NAME AS CHAR), {columns} FROM {from} {rest}")
        };
        let mut found = HashMap::<String, Description>::new();
        let sql = query("TABLE_ROWS, DATA_LENGTH, ENGINE = 'InnoDB'", "TABLES", "");
        for [name, rows, bytes, is_plain] in probe.rows(sql).await?.iter().map(cells) {
            let size = bytes.parse().ok().map(|bytes| estimated_size(rows.parse().unwrap_or_default(), bytes));
            found.insert(name, Description { size, is_plain: is_plain == "1", ..Description::default() });
        }
        let columns = "CAST(COLUMN_NAME AS CHAR), CAST(COLUMN_TYPE AS CHAR), IS_NULLABLE = 'YES', \
            EXTRA REGEXP 'VIRTUAL|STORED|PERSISTENT', EXTRA LIKE '%auto_increment%' OR COLUMN_DEFAULT <> 'NULL', \
            RIGHT(COLLATION_NAME, 3) = '_ci'";
        let rows = probe.rows(query(columns, "COLUMNS", "ORDER BY ORDINAL_POSITION")).await?;
        for [table, name, declared, is_nullable, is_generated, has_default, ignores_case] in rows.iter().map(cells) {
            let Some(table) = found.get_mut(&table) else { continue };
            table.defaulted.extend((has_default == "1").then(|| name.clone()));
            table.schema.columns.push(Column {
                name,
                type_: neutral_type(&declared),
                declared,
                is_nullable: is_nullable == "1",
                is_generated: is_generated == "1",
                ignores_case: ignores_case == "1",
                ..Column::default()
            });
        }
        let columns = "CONSTRAINT_NAME = 'PRIMARY', CAST(COLUMN_NAME AS CHAR), \
            IF(REFERENCED_TABLE_SCHEMA = TABLE_SCHEMA, CAST(REFERENCED_TABLE_NAME AS CHAR), NULL)";
        let rows = probe.rows(query(columns, "KEY_COLUMN_USAGE", "ORDER BY ORDINAL_POSITION")).await?;
        for [table, is_primary, column, parent] in rows.iter().map(cells) {
            let Some(table) = found.get_mut(&table) else { continue };
            table.schema.key.extend((is_primary == "1").then_some(column));
            table.parents.extend(Some(parent).filter(|parent| !parent.is_empty()));
        }
        let described = |table: &&ListedTable| {
            let gone = || Error::transient(format!("{} was dropped while the job started", table.name));
            let found: Description = found.get(&table.name).cloned().ok_or_else(gone)?;
            let schema = TableSchema { name: table.name.clone(), dialect: DIALECT, ..found.schema };
            Ok(Description { from: quote::name(&table.name), schema, ..found })
        };
        tables.iter().map(described).collect()
    }

    async fn refuse_hidden_columns(&self, probe: &mut Probe<'_>, tables: &[&ListedTable]) -> Result<()> {
        const TABLES_PER_QUERY: usize = 100;
        let all_of =
            |table: &&ListedTable| format!("SELECT 1 FROM (SELECT * FROM {} LIMIT 0) t", quote::name(&table.name));
        for tables in tables.chunks(TABLES_PER_QUERY) {
            let sql = tables.iter().map(all_of).collect::<Vec<_>>().join(" UNION ALL ");
            let advice = "every column of a table must be readable, unless a `query` says which to copy";
            probe.rows(sql).await.map_err(|error| error.context(advice))?;
        }
        Ok(())
    }

    fn has_decimal(&self, size: Option<(u32, u32)>) -> bool {
        matches!(size, Some((..=65, ..=30)))
    }

    fn outgrows(&self, source: &Column, target: &Column) -> bool {
        let (source, target) = (source.declared.as_str(), target.declared.as_str());
        if target.starts_with("enum(") || target.starts_with("set(") {
            return source.strip_prefix(target.trim_end_matches(')')).is_some_and(|rest| rest.starts_with(','));
        }
        let rank = |series: &[&str], declared: &str| {
            let mut words = declared.split(['(', ')', ' ']);
            let place = words.next().and_then(|name| series.iter().position(|known| *known == name))?;
            let length = words.next().filter(|_| declared.contains("binary")).and_then(|size| size.parse::<u32>().ok());
            Some((place, length))
        };
        // A `binary` pads its values to its length.
        let is_comparable = source.contains("unsigned") == target.contains("unsigned") && !source.starts_with("binary");
        let is_later =
            |series: &&[&str]| rank(series, source).zip(rank(series, target)).is_some_and(|(new, old)| new > old);
        is_comparable && SERIES.iter().any(is_later)
    }

    /// One statement, so that it takes effect as a whole.
    async fn alter_statements(&self, target: &Access, table: &str, changes: &Changes) -> Result<Vec<String>> {
        let type_of = |column: &Column| match changes.dialect == DIALECT && !column.declared.is_empty() {
            true => column.declared.clone(),
            false => type_sql(&column.type_, false),
        };
        let add = |column: &Column| format!("ADD COLUMN {} {} NULL", quote::name(&column.name), type_of(column));
        let mut actions: Vec<String> = changes.added.iter().map(add).collect();
        if !changes.widened.is_empty() {
            let definition = show_create_table(&mut connect(target).await?, table).await?;
            for (old, new) in &changes.widened {
                actions.extend(modification(&definition, old, type_of(new))?);
            }
        }
        Ok(Vec::from_iter((!actions.is_empty()).then(|| format!("ALTER TABLE {table} {}", actions.join(", ")))))
    }
}

/// `None` if the column is better left as it is. `definition` is its table's.
fn modification(definition: &str, old: &Column, mut type_: String) -> Result<Option<String>> {
    let name = quote::name(&old.name);
    match (&old.type_, neutral_type(&type_)) {
        (Type::Text(_), Type::Text(None)) if type_.ends_with("text") => {
            // Such a type cannot be indexed. A value that is too long makes a dirty row.
            let is_index = |line: &&str| !line.trim_start().starts_with('`') && line.contains("KEY ");
            if definition.lines().filter(is_index).any(|line| line.contains(&name)) {
                return Ok(None);
            }
        }
        (Type::Text(_), _) => {}
        (_, Type::Text(_)) => {
            return Err(cannot_widen(old, "MySQL has no number that holds every value of the source's"));
        }
        (Type::Timestamp(_) | Type::Instant(_), _) => {
            type_ = if old.declared.starts_with("timestamp") { "timestamp(6)" } else { "datetime(6)" }.to_owned();
        }
        _ => {}
    }
    retyping(definition, old, &type_).map(Some)
}
