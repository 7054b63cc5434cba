//! Reads the definitions of tables and views from the catalog views, in three queries for any number of them.

use std::collections::BTreeMap;

use drover_common::Result;
use drover_connector_api::database::Probe;
use drover_connector_api::database::tables::cells;
use drover_connector_api::schema::{Column, IndexPart, TableSchema};
use drover_connector_api::sql::{Size, name_parts};

use super::read::UNDESCRIBED;
use super::types::{self, SqlType};
use super::{DIALECT, quote};

/// What follows `FROM` to list objects as `o`, with their schemas as `s`.
pub const OBJECTS: &str = "sys.objects o JOIN sys.schemas s ON s.schema_id = o.schema_id";
/// Leaves out the server's own objects, the diagrams of its tools, and Drover's list of commits.
pub const IS_USERS_OWN: &str = "o.is_ms_shipped = 0 AND o.name NOT IN ('sysdiagrams', 'drover_commits')";
/// What a value is taken to need in a column of no declared length.
const GUESSED_BYTES: u64 = 200;

#[derive(Clone, Debug, Default)]
pub struct Definition {
    pub schema: String,
    pub name: String,
    pub is_view: bool,
    pub has_triggers: bool,
    /// The server's estimate.
    pub rows: u64,
    pub columns: Vec<ColumnDefinition>,
    pub indexes: Vec<IndexDefinition>,
}

#[derive(Clone, Debug)]
pub struct ColumnDefinition {
    pub id: String,
    pub name: String,
    pub declared: String,
    pub type_: SqlType,
    /// Empty unless it holds text.
    pub collation: String,
    pub is_nullable: bool,
    pub is_identity: bool,
    pub has_default: bool,
    /// It is computed, a `rowversion`, or an end of a row's period.
    pub is_generated: bool,
    pub is_hidden: bool,
}

#[derive(Clone, Debug)]
pub struct IndexDefinition {
    pub name: String,
    pub is_primary: bool,
    pub is_unique: bool,
    /// It is enabled, and neither a columnstore nor for XML or spatial data.
    pub is_ordinary: bool,
    /// The condition of a filtered index. Empty if the account may not see it.
    pub filter: Option<String>,
    pub parts: Vec<IndexPart>,
}

/// A query's rows, with NULL as the empty text and a bit as `true` or `false`.
pub async fn ask<const N: usize>(probe: &mut Probe<'_>, sql: &str) -> Result<Vec<[String; N]>> {
    Ok(probe.rows(format!("{UNDESCRIBED}{sql}")).await?.iter().map(cells).collect())
}

/// What precedes `sys.` for the catalog of the database that a name lies in. `None` if it is no name on this server.
pub fn catalog_of(written: &str) -> Option<String> {
    match name_parts(written)?[..] {
        [database, _] if written.contains("..") => Some(format!("{database}.")),
        [_] | [_, _] => Some(String::new()),
        [database, _, _] => Some(format!("{database}.")),
        _ => None,
    }
}

impl Definition {
    /// `None` unless `written` names a table or a view that the account can see.
    pub async fn read(probe: &mut Probe<'_>, written: &str) -> Result<Option<Self>> {
        let Some(catalog) = catalog_of(written) else { return Ok(None) };
        let condition = format!("o.object_id = OBJECT_ID({})", quote::text(written));
        Ok(Self::read_all(probe, &catalog, &condition).await?.into_values().next())
    }

    /// By their ids. The condition is on their entries `o` in `sys.objects`.
    pub async fn read_all(probe: &mut Probe<'_>, catalog: &str, condition: &str) -> Result<BTreeMap<String, Self>> {
        let sql = format!(
            "SELECT o.object_id, s.name, o.name, o.type, \
               (SELECT SUM(p.rows) FROM {catalog}sys.partitions p WHERE p.object_id = o.object_id AND p.index_id < 2), \
               (SELECT COUNT(*) FROM {catalog}sys.objects t \
                WHERE t.parent_object_id = o.object_id AND t.type IN ('TR', 'TA')) \
             FROM {catalog}sys.objects o JOIN {catalog}sys.schemas s ON s.schema_id = o.schema_id \
             WHERE o.type IN ('U', 'V') AND {condition}"
        );
        let mut tables = BTreeMap::new();
        for [id, schema, name, kind, rows, triggers] in ask(probe, &sql).await? {
            let (is_view, has_triggers, rows) = (kind.trim() == "V", triggers != "0", rows.parse().unwrap_or(0));
            tables.insert(id, Self { schema, name, is_view, has_triggers, rows, ..Self::default() });
        }
        if !tables.is_empty() {
            add_columns(probe, catalog, condition, &mut tables).await?;
            add_indexes(probe, catalog, condition, &mut tables).await?;
        }
        Ok(tables)
    }

    pub fn sql(&self) -> String {
        format!("{}.{}", quote::name(&self.schema), quote::name(&self.name))
    }

    /// By its exact name, or else in any case.
    pub fn column(&self, name: &str) -> Option<&ColumnDefinition> {
        let exact = self.columns.iter().find(|column| column.name == name);
        exact.or_else(|| self.columns.iter().find(|column| column.name.to_lowercase() == name.to_lowercase()))
    }

    /// The columns of each index that keeps all rows apart, the primary key's first.
    pub fn unique_keys(&self) -> Vec<Vec<String>> {
        let is_key = |index: &&IndexDefinition| index.is_unique && index.is_ordinary && index.filter.is_none();
        let mut keys: Vec<&IndexDefinition> = self.indexes.iter().filter(is_key).collect();
        keys.sort_by_key(|index| !index.is_primary);
        keys.into_iter().map(IndexDefinition::columns).collect()
    }

    pub fn primary_key(&self) -> Vec<String> {
        let primary = self.indexes.iter().find(|index| index.is_primary && index.is_ordinary);
        primary.map(IndexDefinition::columns).unwrap_or_default()
    }

    pub fn size_of(&self, rows: u64) -> Size {
        let bytes = |column: &ColumnDefinition| match column.type_ {
            SqlType::Text { length, .. } | SqlType::Binary { length, .. } => {
                length.map_or(GUESSED_BYTES, |length| (u64::from(length) / 2).clamp(4, GUESSED_BYTES))
            }
            SqlType::Xml | SqlType::Clr => GUESSED_BYTES,
            _ => 8,
        };
        Size { rows, bytes: rows.saturating_mul(self.columns.iter().map(bytes).sum()) }
    }

    /// Its columns and its primary key.
    pub fn table_schema(&self) -> TableSchema {
        let (name, columns) = (self.name.clone(), self.columns.iter().map(ColumnDefinition::neutral).collect());
        TableSchema { name, dialect: DIALECT, columns, key: self.primary_key(), ..TableSchema::default() }
    }
}

impl ColumnDefinition {
    /// Whether a row cannot be inserted without a value for it.
    pub fn is_required(&self) -> bool {
        !(self.is_nullable || self.has_default || self.is_identity || self.is_generated)
    }

    fn neutral(&self) -> Column {
        let has = |flag: &str| self.collation.to_uppercase().split('_').any(|part| part == flag);
        Column {
            name: self.name.clone(),
            type_: self.type_.neutral(),
            declared: self.declared.clone(),
            is_unsigned: self.type_ == SqlType::TinyInt,
            is_nullable: self.is_nullable,
            ignores_case: has("CI"),
            ignores_accents: has("CI") && has("AI"),
            has_other_encoding: !self.collation.is_empty(),
            is_padded: matches!(self.type_, SqlType::Text { is_fixed: true, .. }),
            ignores_trailing_spaces: !self.collation.is_empty(),
            is_generated: self.is_generated,
            is_invisible: self.is_hidden,
            ..Column::default()
        }
    }
}

impl IndexDefinition {
    pub fn columns(&self) -> Vec<String> {
        self.parts.iter().map(|part| part.column.clone()).collect()
    }
}

type Tables = BTreeMap<String, Definition>;

async fn add_columns(probe: &mut Probe<'_>, catalog: &str, condition: &str, tables: &mut Tables) -> Result<()> {
    let query = |since_2016: &str| {
        format!(
            "SELECT c.object_id, c.column_id, c.name, COALESCE(TYPE_NAME(c.system_type_id), TYPE_NAME(c.user_type_id)), \
               c.max_length, c.precision, c.scale, c.collation_name, c.is_nullable, c.is_identity, c.default_object_id, \
               c.is_computed{since_2016} \
             FROM {catalog}sys.columns c JOIN {catalog}sys.objects o ON o.object_id = c.object_id \
             WHERE o.type IN ('U', 'V') AND {condition} ORDER BY c.object_id, c.column_id"
        )
    };
    let rows: Vec<[String; 14]> = match ask(probe, &query(", c.is_hidden, c.generated_always_type")).await {
        Err(error) if !error.is_retryable() => ask(probe, &query("")).await?,
        rows => rows?,
    };
    for [table, id, name, type_, bytes, precision, scale, collation, flags @ ..] in rows {
        let [is_nullable, is_identity, has_default, is_computed, is_hidden, is_period] =
            flags.map(|flag| is_set(&flag));
        let declared = types::declared(&type_, bytes.parse().unwrap_or(-1), &precision, &scale);
        let declared = if is_computed { types::unless_made_up(declared) } else { declared };
        let type_ = SqlType::parse(&declared);
        let is_generated = is_computed || is_period || type_ == SqlType::RowVersion;
        if let Some(table) = tables.get_mut(&table) {
            table.columns.push(ColumnDefinition {
                id,
                name,
                declared,
                type_,
                collation,
                is_nullable,
                is_identity,
                has_default,
                is_generated,
                is_hidden,
            });
        }
    }
    Ok(())
}

/// Of a bit or a number.
pub fn is_set(value: &str) -> bool {
    !matches!(value, "" | "0" | "false")
}

async fn add_indexes(probe: &mut Probe<'_>, catalog: &str, condition: &str, tables: &mut Tables) -> Result<()> {
    let sql = format!(
        "SELECT i.object_id, i.name, i.type, i.is_primary_key, i.is_unique, i.is_disabled, i.has_filter, \
           i.filter_definition, k.column_id, k.is_descending_key \
         FROM {catalog}sys.indexes i JOIN {catalog}sys.objects o ON o.object_id = i.object_id \
         LEFT JOIN {catalog}sys.index_columns k \
           ON k.object_id = i.object_id AND k.index_id = i.index_id AND k.key_ordinal > 0 \
         WHERE i.index_id > 0 AND o.type IN ('U', 'V') AND {condition} ORDER BY i.object_id, i.index_id, k.key_ordinal"
    );
    let rows: Vec<[String; 10]> = ask(probe, &sql).await?;
    for rows in rows.chunk_by(|one, next| one[..2] == next[..2]) {
        let [table, name, kind, is_primary, is_unique, is_disabled, has_filter, filter, ..] = &rows[0];
        let Some(table) = tables.get_mut(table) else { continue };
        let part = |[.., id, descends]: &[String; 10]| {
            let column = table.columns.iter().find(|column| column.id == *id)?.name.clone();
            Some(IndexPart { column, prefix: None, is_descending: is_set(descends) })
        };
        let parts: Vec<IndexPart> = rows.iter().filter_map(part).collect();
        // Clustered, nonclustered, and hash.
        let is_ordinary = ["1", "2", "7"].contains(&kind.as_str()) && !is_set(is_disabled) && !parts.is_empty();
        table.indexes.push(IndexDefinition {
            name: name.clone(),
            is_primary: is_set(is_primary),
            is_unique: is_set(is_unique),
            is_ordinary,
            filter: is_set(has_filter).then(|| filter.clone()),
            parts,
        });
    }
    Ok(())
}
