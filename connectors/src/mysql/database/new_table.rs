//! The statement of `createTable`.

use drover_common::{Error, Result};
use drover_connector_api::database::Probe;
use drover_connector_api::migration::NewTable;
use drover_connector_api::schema::Column;

use super::collation;
use super::types::{DIALECT, type_sql};
use crate::mysql::{Mysql, quote};

pub async fn create_statements(probe: &mut Probe<'_>, tables: &[NewTable]) -> Result<Vec<String>> {
    let collation = probe.value(collation::MOST_EXACT.to_owned()).await?;
    let collation = collation.ok_or_else(|| Error::user("the target has no binary collation for utf8mb4"))?;
    Ok(tables.iter().map(|table| create_statement(table, &collation)).collect())
}

/// A table from a source of the same dialect keeps its types.
fn create_statement(NewTable { sql, schema }: &NewTable, collation: &str) -> String {
    let define = |column: &Column| {
        let (declared, is_key) = (&column.declared, schema.is_in_any_key(&column.name));
        let is_unbounded = declared.ends_with("text") || declared.ends_with("blob");
        let is_kept = schema.dialect == DIALECT && !declared.is_empty() && !(is_key && is_unbounded);
        let type_ = if is_kept { declared.clone() } else { type_sql(&column.type_, is_key) };
        // Standard SQL's char is compared without its padding.
        let is_padded =
            ["char(", "character("].iter().any(|name| declared.starts_with(name)) && declared.ends_with(')');
        let may_merge = is_key && column.has_trailing_spaces && !is_padded && collation == collation::PADDING;
        let type_ = bytes_for(&type_).filter(|_| may_merge).unwrap_or(type_);
        let padding = if is_padded { format!(" COLLATE {}", collation::PADDING) } else { String::new() };
        format!("{} {type_}{padding}{}", quote::name(&column.name), if column.is_nullable { " NULL" } else { "" })
    };
    let list = schema.with_keys(&Mysql, schema.columns.iter().map(define).collect());
    format!("CREATE TABLE IF NOT EXISTS {sql} ({list}) CHARACTER SET utf8mb4 COLLATE {collation}")
}

/// In 5.7 every collation takes `a` and `a ` for one key. Only a type of bytes keeps them apart.
fn bytes_for(type_: &str) -> Option<String> {
    const CHARACTER_BYTES: u32 = 4;
    let length: u32 = type_.strip_prefix("varchar(")?.strip_suffix(')')?.parse().ok()?;
    Some(format!("varbinary({})", length * CHARACTER_BYTES))
}
