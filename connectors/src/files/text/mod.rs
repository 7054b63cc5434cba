//! Delimited text and CSV.

mod compression;
mod cut;
mod decoder;
mod dialect;
mod encoder;
mod file;
mod head;
mod packer;
mod read;
mod records;
mod shape;
mod signatures;
#[cfg(test)]
mod tests;
mod write;
mod zip;

use drover_common::Params;
use encoding_rs::Encoding;

pub use self::compression::Compression;
pub use self::dialect::Dialect;
pub use self::file::{Storage, TextFile};
pub use self::packer::Packer;
pub use self::read::TextIn;
pub use self::records::Records;
pub use self::write::TextOut;
pub use self::zip::ZipEntry;

fn encoding(params: &Params) -> &'static Encoding {
    let Some(label) = params.text("encoding") else { return encoding_rs::UTF_8 };
    Encoding::for_label_no_replacement(label.as_bytes()).unwrap_or_else(|| {
        params.refuse("encoding", format!("{label:?} is not an encoding like UTF-8 or GBK"));
        encoding_rs::UTF_8
    })
}

/// Job generators often escape twice, so that a tab arrives as a backslash and a `t`.
fn delimiter(params: &Params, key: &str) -> Option<String> {
    let text = params.exact_text(key)?;
    let code = |digits: &str, radix| u32::from_str_radix(digits, radix).ok().and_then(char::from_u32).map(String::from);
    let unescaped = match text.strip_prefix('\\') {
        Some("t") => Some("\t".to_owned()),
        Some("n") => Some("\n".to_owned()),
        Some("r\\n") => Some("\r\n".to_owned()),
        Some(rest) => rest.strip_prefix(['u', 'x']).map_or_else(|| code(rest, 8), |digits| code(digits, 16)),
        None => None,
    };
    if text.is_empty() {
        params.refuse(key, "must not be empty");
        return None;
    }
    Some(unescaped.unwrap_or(text))
}

fn field_delimiter(params: &Params) -> Option<String> {
    let delimiter = delimiter(params, "fieldDelimiter")?;
    if delimiter.contains(['\n', '\r']) {
        params.refuse("fieldDelimiter", "must not hold a line end");
    }
    Some(delimiter)
}
