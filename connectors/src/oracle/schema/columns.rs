//! The columns of tables, with their types, defaults and comments.

use std::collections::HashMap;

use drover_common::Result;
use drover_connector_api::database::Database;
use drover_connector_api::migration::{Losses, SourceTable};
use drover_connector_api::schema::decimals::MICROSECONDS;
use drover_connector_api::schema::{Column, Type};

use super::Tables;
use super::dictionary::Dictionary;
use crate::oracle::abilities::OracleSql;

/// The names of the columns of each view, by its owner's name and its own.
pub type OfViews = HashMap<(String, String), Vec<String>>;

pub async fn add(dictionary: &mut Dictionary<'_>, tables: &mut Tables, losses: &mut Losses) -> Result<OfViews> {
    let mut of_views = OfViews::new();
    // A LONG must come last.
    let query = "c.owner, c.table_name, c.column_name, c.data_type, c.data_precision, c.data_scale, c.char_length, \
        c.nullable, c.virtual_column, c.identity_column, c.data_default FROM all_tab_cols c";
    let rows = dictionary.rows(query, "c.owner", "AND c.user_generated = 'YES' ORDER BY 1, 2, c.column_id").await?;
    for [owner, table, name, declared, precision, scale, length, nullable, is_virtual, is_identity, default] in rows {
        let key = (owner, table);
        let Some(SourceTable { schema, .. }) = tables.get_mut(&key) else {
            of_views.entry(key).or_default().push(name);
            continue;
        };
        let (is_generated, is_identity) = (is_virtual == "YES", is_identity == "YES");
        let sql = Some(default.trim().to_owned())
            .filter(|sql| !is_identity && !sql.is_empty() && !sql.eq_ignore_ascii_case("null"));
        let type_ = neutral_type(&declared, [&precision, &scale, &length].map(|number| number.parse().ok()));
        if declared.ends_with(" WITH TIME ZONE") {
            losses.add("each value's own offset, though its instant is kept", &schema.name, &name);
        }
        if type_ == Type::Other {
            losses.add("types that other systems lack, whose values are copied as text", &schema.name, &name);
        }
        let is_padded = declared == "CHAR" || declared == "NCHAR";
        schema.columns.push(Column {
            name,
            // A counter is an integer elsewhere. A row that is none is dirty.
            type_: if is_identity && !type_.is_integer() { Type::Int64 } else { type_ },
            declared,
            is_nullable: nullable == "Y",
            counter: is_identity.then_some(1),
            is_padded,
            ignores_trailing_spaces: is_padded,
            is_generated,
            generation: sql.clone().filter(|_| is_generated),
            default_sql: sql.filter(|_| !is_generated),
            ..Column::default()
        });
    }
    for table in tables.values_mut() {
        keep_nanoseconds(dictionary, table, losses).await?;
    }
    add_comments(dictionary, tables).await?;
    Ok(of_views)
}

pub fn neutral_type(declared: &str, [precision, scale, length]: [Option<u32>; 3]) -> Type {
    match (declared.split('(').next().unwrap_or_default(), precision, scale) {
        ("NUMBER", Some(..=4), Some(0)) => Type::Int16,
        ("NUMBER", Some(..=9), Some(0)) => Type::Int32,
        ("NUMBER", Some(..=18), Some(0)) => Type::Int64,
        ("NUMBER", _, Some(scale)) => {
            Type::Decimal(Some((precision.unwrap_or(38), scale)).filter(|(all, _)| scale <= *all))
        }
        ("NUMBER" | "FLOAT", ..) => Type::Decimal(None),
        ("BINARY_FLOAT", ..) => Type::Float32,
        ("BINARY_DOUBLE", ..) => Type::Float64,
        ("BOOLEAN", ..) => Type::Boolean,
        ("DATE", ..) => Type::Timestamp(Some(0)),
        ("TIMESTAMP", ..) if declared.ends_with("ZONE") => Type::Instant(scale),
        ("TIMESTAMP", ..) => Type::Timestamp(scale),
        ("VARCHAR2" | "NVARCHAR2" | "CHAR" | "NCHAR", ..) => Type::Text(length),
        ("CLOB" | "NCLOB" | "LONG", ..) => Type::Text(None),
        ("RAW" | "LONG RAW" | "BLOB", ..) => Type::Bytes,
        _ => Type::Other,
    }
}

/// A column in which a row has more than six decimals becomes text.
async fn keep_nanoseconds(dictionary: &mut Dictionary<'_>, table: &mut SourceTable, losses: &mut Losses) -> Result<()> {
    for column in &mut table.schema.columns {
        let (Type::Timestamp(Some(digits)) | Type::Instant(Some(digits))) = &mut column.type_ else { continue };
        if *digits <= MICROSECONDS {
            continue;
        }
        *digits = MICROSECONDS;
        let is_finer = format!("SUBSTR(TO_CHAR({}, 'FF9'), 7) <> '000'", OracleSql.quote(&column.name));
        let sql = format!("SELECT 1 FROM {} WHERE {is_finer} AND ROWNUM <= 1", table.from);
        column.is_cut_to_microseconds = dictionary.probe.value(sql).await?.is_none();
        if !column.is_cut_to_microseconds {
            (column.type_, column.is_retyped) = (Type::Text(None), true);
            losses.add("times with nanoseconds, which are copied as text", &table.schema.name, &column.name);
        }
    }
    Ok(())
}

async fn add_comments(dictionary: &mut Dictionary<'_>, tables: &mut Tables) -> Result<()> {
    const ANY: &str = "AND comments IS NOT NULL";
    for [owner, name, comment] in
        dictionary.rows("owner, table_name, comments FROM all_tab_comments", "owner", ANY).await?
    {
        if let Some(table) = tables.get_mut(&(owner, name)) {
            table.schema.comment = comment;
        }
    }
    for [owner, table, name, comment] in
        dictionary.rows("owner, table_name, column_name, comments FROM all_col_comments", "owner", ANY).await?
    {
        if let Some(column) = find(tables, (owner, table), &name) {
            column.comment = comment;
        }
    }
    Ok(())
}

pub fn find<'a>(tables: &'a mut Tables, table: (String, String), name: &str) -> Option<&'a mut Column> {
    tables.get_mut(&table)?.schema.columns.iter_mut().find(|column| column.name == name)
}
