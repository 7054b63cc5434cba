//! What PostgreSQL and GaussDB tell of a table, and how they sum its rows.

use arrow::datatypes::Field;
use async_trait::async_trait;
use drover_common::Result;
use drover_connector_api::convert::source_type;
use drover_connector_api::database::{Catalog, Checksum, Habits, Probe, TypedName, read_columns};
use drover_connector_api::migration::TableList;
use drover_connector_api::schema::{TableSchema, Type};
use drover_connector_api::sql::name_parts;

use super::database::types::{DIALECT, neutral_type};
use super::{Dialect, column_name, identifier, identifiers, literal};

/// Types whose binary form and number are the same on every server. All others are summed as text.
const BUILT_IN: &str = "bool int2 int4 int8 float4 float8 numeric text bytea uuid date time timetz timestamp \
    timestamptz interval jsonb inet tstzrange";
/// Times are counted from then, and a tie is rounded away from it.
const YEAR_2000: i64 = 946_684_800_000_000;

pub const GAUSS_TABLES: TableList = TableList {
    // What came with the server has an oid below 16384. A materialized view keeps books in tables of its own.
    tables: "SELECT nspname::text, relname::text, CASE WHEN relhassubclass THEN 'ONLY'::text END \
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
        WHERE relkind = 'r' AND relpersistence IN ('p', 'u') AND c.oid >= 16384 \
          AND (n.oid >= 16384 OR nspname = 'public') \
          AND NOT EXISTS (SELECT 1 FROM gs_matview WHERE mapid = c.oid) \
          AND NOT EXISTS (SELECT 1 FROM gs_matview_dependency WHERE mlogid = c.oid) ORDER BY 1, 2",
    others: Some(
        "SELECT CASE relkind WHEN 'v' THEN 'view ' WHEN 'm' THEN 'materialized view ' ELSE 'foreign table ' END \
           || nspname || '.' || relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
         WHERE relkind IN ('v', 'm', 'f') AND c.oid >= 16384 AND (n.oid >= 16384 OR nspname = 'public') ORDER BY 1",
    ),
    unseen: None,
};

#[async_trait]
impl Catalog for Dialect {
    fn dialect(&self) -> &'static str {
        DIALECT
    }

    async fn describe(&self, probe: &mut Probe<'_>, table: &str) -> Result<TableSchema> {
        let mut parts = name_parts(table).unwrap_or_default();
        let (Some(name), schema) = (parts.pop(), parts.pop()) else { return Ok(TableSchema::default()) };
        let read = read_columns(probe, columns_query(*self, schema, name), neutral_type).await?;
        Ok(TableSchema { name: column_name(name), dialect: DIALECT, ..read })
    }

    fn declared_type<'a>(&self, field: &'a Field) -> Option<&'a str> {
        source_type(field)
    }

    fn has_usual_order(&self, type_: &Type) -> bool {
        !matches!(type_, Type::Text(_) | Type::Json | Type::Other)
    }

    /// A locale's order may change with the library that gives it, so its version counts, or else the server's build.
    async fn collation(&self, probe: &mut Probe<'_>, table: &str, column: &str) -> Result<Option<String>> {
        let details = match self {
            Self::Postgres => {
                "to_jsonb(d) ->> 'datlocprovider', to_jsonb(d) ->> 'daticulocale', to_jsonb(d) ->> 'datlocale', \
                 to_jsonb(d) ->> 'daticurules', to_jsonb(c) - 'oid' - 'collowner' - 'collnamespace', \
                 coalesce(to_jsonb(d) ->> 'datcollversion', version())"
            }
            Self::Gauss => "collname, collcollate, version()",
        };
        let (table, column) = (literal(table), literal(column));
        let sql = format!(
            "SELECT concat_ws(' ', atttypid, encoding, datcollate, {details}) \
             FROM pg_attribute, pg_collation c, pg_database d WHERE attrelid = {table}::regclass AND attname = {column} \
               AND c.oid = attcollation AND datname = current_database() AND atttypid < 16384"
        );
        probe.value(sql).await
    }

    fn bytes_of_text(&self, column: &str) -> String {
        format!("textsend({column}::text)")
    }

    fn bytes_literal(&self, bytes: &[u8]) -> String {
        format!("decode('{}', 'hex')", hex::encode(bytes))
    }

    fn compares_rows_by_index(&self) -> bool {
        true
    }

    async fn checksum(&self, probe: &mut Probe<'_>) -> Result<Option<Checksum>> {
        const HAS_WIDE_HASHES: &str = "current_setting('server_version_num')::int >= 110000";
        Ok(match self {
            Self::Postgres => {
                probe.whether(HAS_WIDE_HASHES).await?.then_some(Checksum { name: "postgresql", sums: binary_sums })
            }
            Self::Gauss => Some(Checksum { name: "gaussdb", sums: text_sums }),
        })
    }

    async fn habits(&self, probe: &mut Probe<'_>) -> Result<Habits> {
        // As GaussDB does in A mode.
        let empty_is_null = *self == Self::Gauss && probe.whether("''::text IS NULL").await?;
        Ok(Habits { ties_fall_before: Some(YEAR_2000), empty_is_null, keeps_number_forms: true, ..Habits::default() })
    }
}

/// GaussDB's catalog is that of PostgreSQL 9.2, with no `to_regclass`. A unique key stands in for a missing primary one.
fn columns_query(dialect: Dialect, schema: Option<&str>, name: &str) -> String {
    let as_name = |part| format!("{}::name", literal(&column_name(part)));
    let in_schema =
        schema.map_or("pg_table_is_visible(c.oid)".to_owned(), |part| format!("nspname = {}", as_name(part)));
    let is_generated = match dialect {
        // Releases before 12 lack the column.
        Dialect::Postgres => "to_jsonb(a) ->> 'attgenerated' <> ''",
        Dialect::Gauss => {
            "attname IN (SELECT column_name FROM information_schema.columns \
             WHERE table_schema = nspname AND table_name = relname AND is_generated = 'ALWAYS')"
        }
    };
    format!(
        "SELECT attname::text, format_type(atttypid, atttypmod), (NOT attnotnull)::int, ({is_generated})::int, 0, \
           (SELECT min(place) FROM pg_index, generate_series(0, 31) AS places(place) \
            WHERE indkey[place] = attnum AND indclass[place] IS NOT NULL AND indexrelid = ( \
              SELECT indexrelid FROM pg_index WHERE indrelid = attrelid AND indisunique AND indisvalid \
                AND indpred IS NULL AND indexprs IS NULL ORDER BY indisprimary DESC, indexrelid LIMIT 1)) \
         FROM pg_attribute a JOIN pg_class c ON c.oid = attrelid JOIN pg_namespace n ON n.oid = relnamespace \
         WHERE relname = {} AND {in_schema} AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
        as_name(name)
    )
}

/// The binary form is exact, and much cheaper than text. Only an array's hash takes bytes on every version.
fn binary_sums(columns: &[TypedName]) -> String {
    let value = |(name, type_name): &TypedName| {
        let base = type_name.split(['(', '[', ' ']).next().unwrap_or_default();
        match BUILT_IN.split_whitespace().any(|built_in| built_in == base) {
            // The cast turns a domain into its base type.
            true => format!("{}::{base}{}", identifier(name), if type_name.ends_with("[]") { "[]" } else { "" }),
            false => format!("{}::text", identifier(name)),
        }
    };
    let values = columns.iter().map(value).collect::<Vec<_>>().join(", ");
    format!("count(*), sum(hash_array_extended(ARRAY[record_send(ROW({values}))], 0))")
}

fn text_sums(columns: &[TypedName]) -> String {
    let values = identifiers(columns.iter().map(|(name, _)| name));
    format!("count(*), sum(('x' || substr(md5(textin(record_out(ROW({values})))), 1, 15))::bit(60)::int8)")
}
