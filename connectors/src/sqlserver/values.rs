//! Single values, as the driver hands them over.

use drover_connector_api::convert::print;
use tiberius::ColumnData;

use super::times::Point;
use super::types::{FINEST, SqlType};

pub fn is_null(cell: &ColumnData) -> bool {
    use ColumnData::*;
    matches!(
        cell,
        U8(None)
            | I16(None)
            | I32(None)
            | I64(None)
            | F32(None)
            | F64(None)
            | Bit(None)
            | String(None)
            | Guid(None)
            | Binary(None)
            | Numeric(None)
            | Xml(None)
            | DateTime(None)
            | SmallDateTime(None)
            | Time(None)
            | Date(None)
            | DateTime2(None)
            | DateTimeOffset(None)
    )
}

/// About how many bytes it takes in a batch.
pub fn size(cell: &ColumnData) -> usize {
    match cell {
        ColumnData::String(Some(text)) => text.len() + 4,
        ColumnData::Binary(Some(bytes)) => bytes.len() + 4,
        ColumnData::Xml(Some(xml)) => xml_text(xml).len() + 4,
        _ => 8,
    }
}

pub fn xml_text(xml: &tiberius::xml::XmlData) -> &str {
    xml.as_ref()
}

/// Text that loses nothing. A bit is 1 or 0, and bytes are `0x` and their hexadecimal digits.
pub fn text(cell: &ColumnData) -> Option<String> {
    fn printed(print: impl FnOnce(&mut Vec<u8>)) -> String {
        let mut text = Vec::new();
        print(&mut text);
        String::from_utf8_lossy(&text).into_owned()
    }
    let time = |type_| Point::of(cell).map(|point| point.text(type_));
    match cell {
        ColumnData::U8(number) => number.map(|number| number.to_string()),
        ColumnData::I16(number) => number.map(|number| number.to_string()),
        ColumnData::I32(number) => number.map(|number| number.to_string()),
        ColumnData::I64(number) => number.map(|number| number.to_string()),
        ColumnData::F32(number) => number.map(|number| printed(|out| print::float32(number, out))),
        ColumnData::F64(number) => number.map(|number| printed(|out| print::float64(number, out))),
        ColumnData::Bit(bit) => bit.map(|bit| u8::from(bit).to_string()),
        ColumnData::String(text) => text.as_deref().map(str::to_owned),
        ColumnData::Guid(uuid) => uuid.map(|uuid| uuid.to_string()),
        ColumnData::Binary(bytes) => bytes.as_deref().map(super::quote::bytes),
        ColumnData::Numeric(number) => {
            number.map(|number| printed(|out| print::decimal(number.value(), number.scale().cast_signed(), out)))
        }
        ColumnData::Xml(xml) => xml.as_deref().map(|xml| xml_text(xml).to_owned()),
        ColumnData::Date(_) => time(SqlType::Date),
        ColumnData::Time(_) => time(SqlType::Time(FINEST)),
        ColumnData::DateTime(_) | ColumnData::SmallDateTime(_) | ColumnData::DateTime2(_) => time(SqlType::DateTime),
        ColumnData::DateTimeOffset(_) => time(SqlType::DateTimeOffset(FINEST)),
    }
}
