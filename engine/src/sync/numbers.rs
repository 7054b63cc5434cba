//! Finds the columns whose values a writer would round to the decimals of its target's column.

use drover_connector_api::database::Database;
use drover_connector_api::schema::Type;
use drover_connector_api::schema::decimals::MICROSECONDS;

use super::reading::ReadTable;
use super::survey::Pair;
use crate::rounding::Scales;

/// Those of a file's text, and of numbers for which the target has no column that is wide enough.
pub fn scales(table: &ReadTable, pair: &Pair, target: &dyn Database) -> Scales {
    // Such a target's column may have more decimals than its type tells.
    let usual_time_decimals = Some(MICROSECONDS).filter(|_| !target.keeps_time_decimals(MICROSECONDS + 1));
    let scale = |read: &String| {
        let (ours, theirs) = (&table.schema().column(read)?.type_, &pair.found_for(read)?.type_);
        let is_text = table.is_untyped(read) || matches!(ours, Type::Text(_));
        let scale = match (ours, theirs) {
            (_, Type::Decimal(size)) if is_text => size.map_or(u32::MAX, |(_, scale)| scale),
            (Type::Decimal(size), Type::Decimal(Some((_, kept)))) if size.is_none_or(|(_, own)| own > *kept) => *kept,
            // A writer refuses a fraction there.
            (_, integer) if is_text && integer.is_integer() => u32::MAX,
            (_, Type::Time(kept) | Type::Duration(kept) | Type::Timestamp(kept) | Type::Instant(kept)) if is_text => {
                kept.or(usual_time_decimals)?
            }
            _ => return None,
        };
        Some((read.clone(), scale))
    };
    pair.read.iter().filter_map(scale).collect()
}
