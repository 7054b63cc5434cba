//! What a file tells of its tables.

use arrow::datatypes::Field;
use async_trait::async_trait;
use drover_common::Result;
use drover_connector_api::database::{Catalog, Checksum, Habits, Probe, TextRow, TypedName};
use drover_connector_api::schema::{Column, IndexPart, TableSchema, Type};
use drover_connector_api::sql::Size;

use super::functions::{AS_READ, HASH, SUM};
use super::read::BY_SAMPLE;
use super::write::COMMITS;
use super::{DIALECT, SYNTAX, Sqlite, quote};

/// Well below the number of arguments that a function may take.
const COLUMNS_PER_HASH: usize = 100;
const ROWS_MEASURED: usize = 100;
/// What a value is taken to need beside its own bytes.
const VALUE_OVERHEAD_BYTES: usize = 4;

/// A table, view, index or trigger that a user made.
pub struct Object {
    /// One of those four words, or `virtual` or `shadow` for a virtual table and the tables that hold its data.
    pub kind: String,
    pub name: String,
    /// The table or view that it is, or is on.
    pub table: String,
    pub sql: String,
}

pub struct Definition {
    /// As the file spells it.
    pub name: String,
    pub sql: String,
    pub is_view: bool,
    /// It is neither a view nor a virtual table.
    pub is_stored: bool,
    /// Its key is one `INTEGER` column, in which SQLite puts a new number for NULL.
    pub has_rowid_key: bool,
    pub columns: Vec<ColumnDefinition>,
    pub indexes: Vec<IndexDefinition>,
}

pub struct ColumnDefinition {
    pub name: String,
    pub declared: String,
    pub is_not_null: bool,
    /// As SQL.
    pub default: Option<String>,
    /// From 1, or 0 if it is not in the primary key.
    key_place: u64,
    pub is_generated: bool,
    pub is_invisible: bool,
}

pub struct IndexDefinition {
    pub name: String,
    pub is_primary: bool,
    pub is_unique: bool,
    /// It has all rows, and no expression.
    pub is_plain: bool,
    pub parts: Vec<IndexPart>,
}

/// A row's first values, with NULL as the empty text.
pub fn cells<const N: usize>(row: &TextRow) -> [String; N] {
    std::array::from_fn(|place| row.get(place).cloned().flatten().unwrap_or_default())
}

impl Object {
    /// In the order in which they were made.
    pub async fn all(probe: &mut Probe<'_>) -> Result<Vec<Self>> {
        let sql = format!(
            "SELECT coalesce(l.type, s.type), s.name, tbl_name, sql FROM sqlite_schema s \
             LEFT JOIN pragma_table_list l ON s.type = 'table' AND l.schema = 'main' AND l.name = s.name \
             WHERE s.name NOT LIKE 'sqlite\\_%' ESCAPE '\\' AND tbl_name <> '{COMMITS}' ORDER BY s.rowid"
        );
        let object = |row| {
            let [kind, name, table, sql] = cells(row);
            Self { kind, name, table, sql }
        };
        Ok(probe.rows(sql).await?.iter().map(object).collect())
    }
}

impl Definition {
    /// `None` unless `written` names a table or a view.
    pub async fn read(probe: &mut Probe<'_>, written: &str) -> Result<Option<Self>> {
        let Some(table) = quote::table_name(written).map(|name| quote::text(&name)) else { return Ok(None) };
        let sql = format!(
            "SELECT name, sql, type, rootpage > 0 FROM sqlite_schema \
             WHERE type IN ('table', 'view') AND name = {table} COLLATE NOCASE"
        );
        let Some([name, sql, kind, is_stored]) = probe.rows(sql).await?.first().map(cells) else { return Ok(None) };
        let (columns, indexes) = (columns(probe, &table).await?, indexes(probe, &table).await?);
        // Any other primary key has an index.
        let has_rowid_key =
            columns.iter().any(|column| column.key_place > 0) && !indexes.iter().any(|index| index.is_primary);
        let (is_view, is_stored) = (kind == "view", is_stored == "1");
        Ok(Some(Self { name, sql, is_view, is_stored, has_rowid_key, columns, indexes }))
    }

    pub fn column(&self, name: &str) -> Option<&ColumnDefinition> {
        self.columns.iter().find(|column| column.name.eq_ignore_ascii_case(name))
    }

    pub fn key(&self) -> Vec<String> {
        let mut key: Vec<&ColumnDefinition> = self.columns.iter().filter(|column| column.key_place > 0).collect();
        key.sort_by_key(|column| column.key_place);
        key.into_iter().map(|column| column.name.clone()).collect()
    }

    pub fn is_rowid(&self, column: &ColumnDefinition) -> bool {
        self.has_rowid_key && column.key_place > 0
    }

    /// Whether a row cannot be inserted without a value for the column.
    pub fn requires(&self, column: &ColumnDefinition) -> bool {
        column.is_not_null && column.default.is_none() && !column.is_generated && !self.is_rowid(column)
    }

    /// How often its `CREATE` has a keyword, for what no pragma tells.
    pub fn count_of(&self, keyword: &str) -> usize {
        SYNTAX.tokens(&self.sql).iter().filter(|token| token.is(keyword)).count()
    }

    /// Its columns and key. Their types are what the reader finds in a query that starts with `prefix`.
    pub async fn schema(&self, probe: &mut Probe<'_>, prefix: &str) -> Result<TableSchema> {
        let (names, table) = (quote::names(self.columns.iter().map(|column| &column.name)), quote::name(&self.name));
        let fields = probe.schema(format!("{prefix}SELECT {names} FROM {table} LIMIT 0")).await?;
        let mut columns = Vec::new();
        for (column, field) in self.columns.iter().zip(fields.fields()) {
            let mut is_nullable = !column.is_not_null && !self.is_rowid(column);
            // SQLite allows NULL in a primary key, but few have one.
            if is_nullable && column.key_place > 0 {
                let name = quote::name(&column.name);
                is_nullable = probe.whether(&format!("EXISTS (SELECT 1 FROM {table} WHERE {name} IS NULL)")).await?;
            }
            columns.push(Column {
                name: column.name.clone(),
                type_: Type::of_field(field),
                declared: column.declared.clone(),
                is_nullable,
                is_generated: column.is_generated,
                is_invisible: column.is_invisible,
                ..Column::default()
            });
        }
        Ok(TableSchema {
            name: self.name.clone(),
            dialect: DIALECT,
            columns,
            key: self.key(),
            ..TableSchema::default()
        })
    }
}

async fn columns(probe: &mut Probe<'_>, table: &str) -> Result<Vec<ColumnDefinition>> {
    // In a strict table, `ANY` is what no type at all is in another.
    let sql = format!(
        "SELECT name, iif(type LIKE 'ANY' AND (SELECT max(strict) FROM pragma_table_list({table})), '', type), \
           \"notnull\", dflt_value, pk, hidden FROM pragma_table_xinfo({table}) ORDER BY cid"
    );
    let column = |row| {
        let [name, declared, not_null, default, key_place, hidden] = cells(row);
        ColumnDefinition {
            name,
            declared,
            is_not_null: not_null == "1",
            default: Some(default).filter(|sql| !sql.is_empty() && !sql.eq_ignore_ascii_case("null")),
            key_place: key_place.parse().unwrap_or_default(),
            is_generated: hidden == "2" || hidden == "3",
            is_invisible: hidden == "1",
        }
    };
    Ok(probe.rows(sql).await?.iter().map(column).collect())
}

async fn indexes(probe: &mut Probe<'_>, table: &str) -> Result<Vec<IndexDefinition>> {
    let sql = format!(
        "SELECT l.name, l.origin, l.\"unique\", l.partial OR c.name IS NULL, c.name, c.\"desc\" \
         FROM pragma_index_list({table}) l, pragma_index_xinfo(l.name) c WHERE c.key ORDER BY l.name, c.seqno"
    );
    let rows: Vec<[String; 6]> = probe.rows(sql).await?.iter().map(cells).collect();
    let part = |[.., column, descends]: &[String; 6]| IndexPart {
        column: column.clone(),
        prefix: None,
        is_descending: descends == "1",
    };
    let index = |parts: &[[String; 6]]| {
        let [name, origin, unique, ..] = &parts[0];
        IndexDefinition {
            name: name.clone(),
            is_primary: origin == "pk",
            is_unique: unique == "1",
            is_plain: parts.iter().all(|[_, _, _, is_special, ..]| is_special == "0"),
            parts: parts.iter().map(part).collect(),
        }
    };
    Ok(rows.chunk_by(|one, next| one[0] == next[0]).map(index).collect())
}

/// SQLite keeps no statistics unless it is asked to, so the rows are counted and the first are measured.
pub async fn size(probe: &mut Probe<'_>, table: &Definition) -> Result<Size> {
    let name = quote::name(&table.name);
    let length = |column: &ColumnDefinition| format!("total(octet_length({}))", quote::name(&column.name));
    let lengths = table.columns.iter().map(length).collect::<Vec<_>>().join(", ");
    let first = probe.rows(format!("SELECT {lengths} FROM (SELECT * FROM {name} LIMIT {ROWS_MEASURED})")).await?;
    let bytes: f64 = first.iter().flatten().flatten().filter_map(|bytes| bytes.parse::<f64>().ok()).sum();
    let rows = probe.value(format!("SELECT count(*) FROM {name}")).await?;
    let rows: u64 = rows.and_then(|rows| rows.parse().ok()).unwrap_or_default();
    let row_bytes = bytes as u64 / rows.clamp(1, ROWS_MEASURED as u64);
    Ok(Size { rows, bytes: rows.saturating_mul(row_bytes + (table.columns.len() * VALUE_OVERHEAD_BYTES) as u64) })
}

#[async_trait]
impl Catalog for Sqlite {
    fn dialect(&self) -> &'static str {
        DIALECT
    }

    async fn describe(&self, probe: &mut Probe<'_>, table: &str) -> Result<TableSchema> {
        match Definition::read(probe, table).await? {
            Some(table) => table.schema(probe, BY_SAMPLE).await,
            None => Ok(TableSchema::default()),
        }
    }

    fn declared_type<'a>(&self, _: &'a Field) -> Option<&'a str> {
        None
    }

    /// Times and exact decimals are kept as text.
    fn has_usual_order(&self, type_: &Type) -> bool {
        type_.is_integer() && *type_ != Type::UInt64
    }

    /// Any column may hold numbers and blobs too, which are not sorted among its texts.
    async fn collation(&self, _: &mut Probe<'_>, _: &str, _: &str) -> Result<Option<String>> {
        Ok(None)
    }

    fn bytes_of_text(&self, column: &str) -> String {
        format!("iif({column} IS NULL, NULL, {AS_READ}({column}, 0))")
    }

    fn bytes_literal(&self, bytes: &[u8]) -> String {
        format!("X'{}'", hex::encode(bytes))
    }

    fn compares_rows_by_index(&self) -> bool {
        true
    }

    async fn checksum(&self, _: &mut Probe<'_>) -> Result<Option<Checksum>> {
        Ok(Some(Checksum { name: DIALECT, sums }))
    }

    async fn habits(&self, _: &mut Probe<'_>) -> Result<Habits> {
        Ok(Habits::default())
    }
}

fn sums(columns: &[TypedName]) -> String {
    let hash = |some: &[TypedName]| format!("{HASH}({})", quote::names(some.iter().map(|(name, _)| name)));
    let hashes: Vec<String> = columns.chunks(COLUMNS_PER_HASH).map(hash).collect();
    format!("count(*), {SUM}({HASH}({}))", hashes.join(", "))
}
