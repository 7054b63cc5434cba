//! Finds the columns whose text a writer would round to the decimals of its target's column.

use drover_connector_api::schema::Type;

use super::reading::ReadTable;
use super::survey::Pair;
use crate::rounding::Scales;

/// Those of the columns that are read as text, and written as numbers.
pub fn scales(table: &ReadTable, pair: &Pair) -> Scales {
    let scale = |(read, written): (&String, &String)| {
        let theirs = &pair.found.as_ref()?.schema.column(written)?.type_;
        let is_text = table.is_untyped(read) || matches!(table.schema().column(read)?.type_, Type::Text(_));
        let scale = match theirs {
            Type::Decimal(size) if is_text => size.map_or(u32::MAX, |(_, scale)| scale),
            // A writer refuses a fraction there.
            integer if is_text && integer.is_integer() => u32::MAX,
            _ => return None,
        };
        Some((read.clone(), scale))
    };
    pair.read.iter().zip(&pair.written).filter_map(scale).collect()
}
