//! Prints BSON values: as relaxed Extended JSON, or as plain text.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use drover_connector_api::convert::{Reason, json_string, print as text};
use mongodb::bson::spec::BinarySubtype;
use mongodb::bson::{RawBsonRef, RawDocument};

use super::parse::{PLAIN_DOLLAR, names_type};

/// The years 1970 to 9999, for which the relaxed form has a date as text.
const MILLIS_AS_TEXT: std::ops::Range<i64> = 0..253_402_300_800_000;
const MILLIS_PER_DAY: i64 = 86_400_000;

pub fn print(value: RawBsonRef, out: &mut Vec<u8>) -> Result<(), Reason> {
    let string = |text: &str| serde_json::Value::from(text);
    let (key, inner) = match value {
        RawBsonRef::Document(document) => return print_document(document, out),
        RawBsonRef::Array(items) => {
            out.push(b'[');
            for (place, item) in items.into_iter().enumerate() {
                out.extend((place > 0).then_some(b','));
                print(item.map_err(|error| error.to_string())?, out)?;
            }
            out.push(b']');
            return Ok(());
        }
        RawBsonRef::String(string) => {
            json_string(string.as_bytes(), out);
            return Ok(());
        }
        RawBsonRef::Double(number) if number.is_finite() => {
            let start = out.len();
            text::float64(number, out);
            if !out[start..].iter().any(|byte| b".e".contains(byte)) {
                out.extend_from_slice(b".0");
            }
            return Ok(());
        }
        RawBsonRef::Null | RawBsonRef::Boolean(_) | RawBsonRef::Int32(_) | RawBsonRef::Int64(_) => {
            return print_text(value, out);
        }
        RawBsonRef::Double(_) => return quoted_under("$numberDouble", value, out),
        RawBsonRef::Decimal128(_) => return quoted_under("$numberDecimal", value, out),
        RawBsonRef::ObjectId(_) => return quoted_under("$oid", value, out),
        RawBsonRef::DateTime(date) if MILLIS_AS_TEXT.contains(&date.timestamp_millis()) => {
            let millis = date.timestamp_millis();
            out.extend_from_slice(b"{\"$date\":\"");
            text::date((millis / MILLIS_PER_DAY) as i32, out);
            out.push(b'T');
            text::time(millis % MILLIS_PER_DAY * 1000, out);
            out.extend_from_slice(b"Z\"}");
            return Ok(());
        }
        RawBsonRef::DateTime(date) => ("$date", format!(r#"{{"$numberLong":"{}"}}"#, date.timestamp_millis())),
        RawBsonRef::Binary(binary) => {
            let (bytes, subtype) = (BASE64_STANDARD.encode(binary.bytes), u8::from(binary.subtype));
            ("$binary", format!(r#"{{"base64":"{bytes}","subType":"{subtype:02x}"}}"#))
        }
        RawBsonRef::RegularExpression(regex) => {
            let (pattern, options) = (string(regex.pattern.as_str()), string(regex.options.as_str()));
            ("$regularExpression", format!(r#"{{"pattern":{pattern},"options":{options}}}"#))
        }
        RawBsonRef::Timestamp(stamp) => ("$timestamp", format!(r#"{{"t":{},"i":{}}}"#, stamp.time, stamp.increment)),
        RawBsonRef::JavaScriptCode(code) => ("$code", string(code).to_string()),
        RawBsonRef::JavaScriptCodeWithScope(script) => {
            let mut scope = Vec::new();
            print_document(script.scope, &mut scope)?;
            ("$code", format!(r#"{},"$scope":{}"#, string(script.code), String::from_utf8_lossy(&scope)))
        }
        RawBsonRef::Symbol(symbol) => ("$symbol", string(symbol).to_string()),
        RawBsonRef::Undefined => ("$undefined", "true".to_owned()),
        RawBsonRef::MinKey => ("$minKey", "1".to_owned()),
        RawBsonRef::MaxKey => ("$maxKey", "1".to_owned()),
        // The library shows its parts in no other way.
        RawBsonRef::DbPointer(_) => return serde_json::to_writer(out, &value).map_err(|error| error.to_string()),
    };
    out.extend_from_slice(format!(r#"{{"{key}":{inner}}}"#).as_bytes());
    Ok(())
}

fn print_document(document: &RawDocument, out: &mut Vec<u8>) -> Result<(), Reason> {
    out.push(b'{');
    for (place, field) in document.iter().enumerate() {
        let (name, value) = field.map_err(|error| error.to_string())?;
        out.extend((place > 0).then_some(b','));
        let start = out.len();
        json_string(name.as_str().as_bytes(), out);
        if place == 0 && names_type(name.as_str()) {
            out.splice(start..start + 2, PLAIN_DOLLAR.bytes());
        }
        out.push(b':');
        print(value, out)?;
    }
    out.push(b'}');
    Ok(())
}

fn quoted_under(key: &str, value: RawBsonRef, out: &mut Vec<u8>) -> Result<(), Reason> {
    [b"{\"", key.as_bytes(), b"\":\""].iter().for_each(|part| out.extend_from_slice(part));
    print_text(value, out)?;
    out.extend_from_slice(b"\"}");
    Ok(())
}

/// A value as a column of text has it. One that has no plain form is JSON.
pub fn print_text(value: RawBsonRef, out: &mut Vec<u8>) -> Result<(), Reason> {
    match value {
        RawBsonRef::Null => out.extend_from_slice(b"null"),
        RawBsonRef::String(string) | RawBsonRef::Symbol(string) => out.extend_from_slice(string.as_bytes()),
        RawBsonRef::Boolean(flag) => out.extend_from_slice(if flag { b"true" } else { b"false" }),
        RawBsonRef::Int32(number) => text::int(number, out),
        RawBsonRef::Int64(number) => text::int(number, out),
        RawBsonRef::Double(number) => text::float64(number, out),
        RawBsonRef::Decimal128(number) => out.extend_from_slice(number.to_string().as_bytes()),
        RawBsonRef::ObjectId(id) => text::hex(&id.bytes(), out),
        RawBsonRef::Binary(binary) if binary.subtype == BinarySubtype::Uuid && binary.bytes.len() == 16 => {
            text::uuid(binary.bytes, out);
        }
        RawBsonRef::DateTime(date) if let Some(micros) = date.timestamp_millis().checked_mul(1000) => {
            text::timestamp(micros, out);
            out.extend_from_slice(b"+00");
        }
        _ => return print(value, out),
    }
    Ok(())
}

/// For people.
pub fn shown(value: RawBsonRef) -> String {
    let mut out = Vec::new();
    match print_text(value, &mut out) {
        Ok(()) => String::from_utf8_lossy(&out).into_owned(),
        Err(_) => "(unprintable)".to_owned(),
    }
}
