//! Lists and describes tables, for verify, `createTable` and sync files.

use async_trait::async_trait;
use drover_common::Result;
use drover_connector_api::database::tables::{Changes, Description, ListedTable, Listing, TableCatalog, cells};
use drover_connector_api::database::{Access, Catalog, Checksum, Habits, Probe};
use drover_connector_api::schema::{Column, Index, TableSchema, Type};

use super::abilities::{OracleSql, TABLES};
use super::names::{self, Stored, rows_about};
use super::new_table;
use super::schema::neutral_type;
use super::write::COMMITS;

pub const DIALECT: &str = "oracle";

/// A LONG must come last.
const COLUMNS: &str = "SELECT c.owner, c.table_name, c.column_name, c.data_type, c.data_precision, c.data_scale, \
    c.char_length, c.data_length, c.nullable, c.virtual_column, c.hidden_column, c.identity_column, c.data_default \
    FROM all_tab_cols c WHERE c.user_generated = 'YES' AND (c.owner, c.table_name) IN {names} ORDER BY c.column_id";
const KEYS: &str = "SELECT t.owner, t.table_name, t.constraint_name, t.constraint_type, c.column_name \
    FROM all_constraints t JOIN all_cons_columns c ON c.owner = t.owner AND c.constraint_name = t.constraint_name \
    WHERE t.constraint_type IN ('P', 'U') AND t.status = 'ENABLED' AND (t.owner, t.table_name) IN {names} \
    ORDER BY t.constraint_name, c.position";
const UNIQUE_INDEXES: &str = "SELECT i.table_owner, i.table_name, i.index_name, 'U', c.column_name \
    FROM all_indexes i JOIN all_ind_columns c ON c.index_owner = i.owner AND c.index_name = i.index_name \
    WHERE i.uniqueness = 'UNIQUE' AND (i.table_owner, i.table_name) IN {names} ORDER BY i.index_name, c.column_position";
const PARENTS: &str = "SELECT t.owner, t.table_name, p.owner, p.table_name FROM all_constraints t \
    JOIN all_constraints p ON p.owner = t.r_owner AND p.constraint_name = t.r_constraint_name \
    WHERE t.constraint_type = 'R' AND t.status = 'ENABLED' AND (t.owner, t.table_name) IN {names}";
const TRIGGERS: &str = "SELECT table_owner, table_name FROM all_triggers \
    WHERE status = 'ENABLED' AND (table_owner, table_name) IN {names}";
const VIEWS: &str = "SELECT v.owner, v.view_name FROM all_views v JOIN all_users u ON u.username = v.owner \
    WHERE u.oracle_maintained = 'N'";

#[async_trait]
impl Catalog for OracleSql {
    fn dialect(&self) -> &'static str {
        DIALECT
    }

    async fn describe(&self, probe: &mut Probe<'_>, table: &str) -> Result<TableSchema> {
        let Some(name) = names::stored(table, &names::current_schema(probe).await?) else {
            return Ok(TableSchema::default());
        };
        let meant = names::synonyms(probe, std::slice::from_ref(&name)).await?.into_values().flatten().next();
        Ok(definitions(probe, &[meant.unwrap_or(name)]).await?.pop().unwrap_or_default().schema)
    }

    fn declared_type<'a>(&self, _: &'a arrow::datatypes::Field) -> Option<&'a str> {
        None
    }

    /// No table is cut into ranges, since a constant in a query means what the session's NLS settings make of it.
    fn has_usual_order(&self, _: &Type) -> bool {
        false
    }

    async fn collation(&self, _: &mut Probe<'_>, _: &str, _: &str) -> Result<Option<String>> {
        Ok(None)
    }

    fn bytes_of_text(&self, column: &str) -> String {
        format!("UTL_I18N.STRING_TO_RAW({column}, 'AL32UTF8')")
    }

    fn has_bytes_of_text(&self) -> bool {
        false
    }

    fn bytes_literal(&self, bytes: &[u8]) -> String {
        format!("HEXTORAW('{}')", hex::encode(bytes))
    }

    fn compares_rows_by_index(&self) -> bool {
        false
    }

    async fn checksum(&self, _: &mut Probe<'_>) -> Result<Option<Checksum>> {
        Ok(None)
    }

    async fn habits(&self, _: &mut Probe<'_>) -> Result<Habits> {
        Ok(Habits { empty_is_null: true, ..Habits::default() })
    }
}

#[async_trait]
impl TableCatalog for OracleSql {
    async fn list(&self, probe: &mut Probe<'_>) -> Result<Listing> {
        let current = names::current_schema(probe).await?;
        let mut tables = Vec::new();
        for (query, are_views) in [(TABLES.tables, false), (VIEWS, true)] {
            tables.extend(probe.rows(query.to_owned()).await?.iter().map(cells).map(|[owner, name]| ListedTable {
                id: id_of(&owner, &name),
                is_visible: owner == current,
                // No pattern is to take Drover's own table.
                is_derived: are_views || name == COMMITS,
                schema: Some(owner),
                name,
            }));
        }
        let schemas = probe.column("SELECT username FROM all_users".to_owned()).await?;
        Ok(Listing { current_schema: Some(current), schemas, tables, ..Listing::default() })
    }

    /// It gives no size: only a table with splits of its own is read as of the job's SCN.
    async fn describe(&self, probe: &mut Probe<'_>, tables: &[&ListedTable]) -> Result<Vec<Description>> {
        let names: Vec<Stored> =
            tables.iter().map(|table| [table.schema.clone().unwrap_or_default(), table.name.clone()]).collect();
        let (parents, triggers) =
            (rows_about(probe, &names, PARENTS).await?, rows_about::<0>(probe, &names, TRIGGERS).await?);
        let mut descriptions = definitions(probe, &names).await?;
        for ((description, table), name) in descriptions.iter_mut().zip(tables).zip(&names) {
            description.schema.columns.retain(|column| !column.is_invisible);
            description.from.clone_from(&table.id);
            description.is_plain = !table.is_derived && !triggers.contains_key(name);
            description.parents =
                parents.get(name).into_iter().flatten().map(|[owner, name]| id_of(owner, name)).collect();
        }
        Ok(descriptions)
    }

    fn has_decimal(&self, _: Option<(u32, u32)>) -> bool {
        true
    }

    async fn alter_statements(&self, _: &Access, table: &str, changes: &Changes) -> Result<Vec<String>> {
        new_table::alter_statements(table, changes)
    }

    fn alter_preamble(&self) -> Vec<String> {
        vec!["ALTER SESSION SET DDL_LOCK_TIMEOUT = 5".to_owned()]
    }
}

fn id_of(owner: &str, name: &str) -> String {
    format!("\"{owner}\".\"{name}\"")
}

/// Each table's columns, keys and defaults. One that does not exist has no columns.
async fn definitions(probe: &mut Probe<'_>, tables: &[Stored]) -> Result<Vec<Description>> {
    let columns = rows_about::<11>(probe, tables, COLUMNS).await?;
    let keys = [rows_about::<3>(probe, tables, KEYS).await?, rows_about(probe, tables, UNIQUE_INDEXES).await?];
    let describe = |table: &Stored| {
        let mut found = Description::default();
        found.schema.dialect = DIALECT;
        for row in columns.get(table).into_iter().flatten() {
            let [name, .., is_identity, default] = row;
            if is_identity == "YES" || !["", "NULL"].contains(&default.trim().to_uppercase().as_str()) {
                found.defaulted.push(name.clone());
            }
            found.schema.columns.push(column(row));
        }
        let rows = keys.iter().filter_map(|rows| rows.get(table));
        for key in rows.flat_map(|rows| rows.chunk_by(|one, next| one[0] == next[0])) {
            let parts: Vec<String> = key.iter().map(|[.., column]| column.clone()).collect();
            if key[0][1] == "P" {
                found.schema.key = parts;
            } else if !found.schema.is_unique_on(&parts) && parts.iter().all(|part| found.schema.column(part).is_some())
            {
                found.schema.indexes.push(Index::unique(parts));
            }
        }
        found
    };
    Ok(tables.iter().map(describe).collect())
}

fn column(row: &[String; 11]) -> Column {
    let [name, type_name, precision, scale, chars, bytes, nullable, is_virtual, is_hidden, ..] = row;
    let declared = match type_name.as_str() {
        "NUMBER" if precision.is_empty() && !scale.is_empty() => format!("NUMBER(*,{scale})"),
        "NUMBER" if !precision.is_empty() => format!("NUMBER({precision},{scale})"),
        "FLOAT" => format!("FLOAT({precision})"),
        "VARCHAR2" | "CHAR" => format!("{type_name}({chars} CHAR)"),
        "NVARCHAR2" | "NCHAR" => format!("{type_name}({chars})"),
        "RAW" => format!("RAW({bytes})"),
        _ => type_name.clone(),
    };
    let type_ = match neutral_type(type_name, [precision, scale, chars].map(|number| number.parse().ok())) {
        Type::Timestamp(Some(7..)) | Type::Instant(Some(7..)) => Type::Other,
        type_ => type_,
    };
    Column {
        name: name.clone(),
        type_,
        declared,
        is_nullable: nullable == "Y",
        is_generated: is_virtual == "YES",
        is_invisible: is_hidden == "YES",
        ..Column::default()
    }
}
