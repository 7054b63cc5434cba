//! What a text column can hold. The server would store `?` for a character that its code page lacks, without a word.

use drover_common::Result;
use encoding_rs::{Encoding, GB18030, GBK, UTF_16LE};
use tiberius::TypeInfo;

use super::destination::Destination;
use crate::sqlserver::connection::Connection;
use crate::sqlserver::dictionary::ColumnDefinition;
use crate::sqlserver::failure::error;
use crate::sqlserver::quote;
use crate::sqlserver::types::SqlType;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Charset {
    Utf16,
    Utf8,
    Page(&'static Encoding),
    /// A code page that the driver lacks.
    Ascii,
}

impl Charset {
    /// One for each column of the source.
    pub async fn of_columns(connection: &mut Connection, destination: &Destination) -> Result<Vec<Self>> {
        let is_narrow = |column: &ColumnDefinition| matches!(column.type_, SqlType::Text { is_unicode: false, .. });
        if !destination.listed.iter().any(is_narrow) {
            return Ok(vec![Self::Utf16; destination.listed.len()]);
        }
        let names: Vec<String> = destination.listed.iter().map(|column| quote::name(&column.name)).collect();
        let names: Vec<&str> = names.iter().map(String::as_str).collect();
        let sent = connection.client.column_metadata(&destination.table, &names).await.map_err(error)?;
        let charset = |(column, sent): (&ColumnDefinition, &tiberius::MetaDataColumn)| match sent.base().ty() {
            _ if !is_narrow(column) => Self::Utf16,
            _ if column.collation.to_uppercase().ends_with("_UTF8") => Self::Utf8,
            TypeInfo::VarLenSized(text) => match text.collation().and_then(|collation| collation.encoding().ok()) {
                // The driver takes code page 936 for its superset.
                Some(encoding) if encoding == GB18030 => Self::Page(GBK),
                Some(encoding) if encoding != UTF_16LE => Self::Page(encoding),
                _ => Self::Ascii,
            },
            _ => Self::Ascii,
        };
        Ok(destination.listed.iter().zip(&sent).map(charset).collect())
    }

    /// In the units that a column's length counts. `None` if it lacks one of the characters.
    pub fn length(self, text: &str) -> Option<usize> {
        match self {
            _ if text.is_ascii() => Some(text.len()),
            Self::Utf16 => Some(text.encode_utf16().count()),
            Self::Utf8 => Some(text.len()),
            // Some encoders put a similar character in the place of one that they lack.
            Self::Page(encoding) => {
                let (bytes, _, is_lacking) = encoding.encode(text);
                (!is_lacking && encoding.decode_without_bom_handling(&bytes).0 == text).then_some(bytes.len())
            }
            Self::Ascii => None,
        }
    }

    /// Whether the driver's own bytes for a text that fits are the server's.
    pub fn is_encoded_rightly(self, text: &str) -> bool {
        self != Self::Page(GBK) || !text.contains('€')
    }
}
