//! The SQL functions that Drover adds to its connections, for incremental runs and for verifying.

use std::hash::{DefaultHasher, Hasher};

use drover_connector_api::convert::{print, refusal};
use rusqlite::functions::{Aggregate, Context, FunctionFlags};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Error, Result};

use super::times::Time;
use super::values;

/// A time's normal text, whatever its spelling.
pub const TIME: &str = "drover_time";
/// A time's seconds since 1970, as a text that is exact and sorts as the times do.
pub const SECONDS: &str = "drover_seconds";
/// The bytes that another system gets for a value. The second argument says whether its column is for times.
pub const AS_READ: &str = "drover_as_read";
/// A hash of its arguments, their types included.
pub const HASH: &str = "drover_hash";
/// A shorter hash, which stays the same from release to release.
pub const CRC: &str = "drover_crc";
/// A sum that cannot overflow, as text.
pub const SUM: &str = "drover_sum";

pub fn register(sqlite: &Connection) -> Result<()> {
    let flags = || FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC;
    sqlite.create_scalar_function(TIME, 1, flags(), |call| Ok(time(call)?.map(Time::normal_text)))?;
    sqlite.create_scalar_function(SECONDS, 1, flags(), |call| Ok(time(call)?.map(seconds)))?;
    sqlite.create_scalar_function(AS_READ, 2, flags(), |call| as_read(call))?;
    sqlite.create_scalar_function(HASH, -1, flags(), |call| Ok(hash(call)))?;
    sqlite.create_scalar_function(CRC, -1, flags(), |call| Ok(crc(call)))?;
    sqlite.create_aggregate_function(SUM, 1, flags(), Sum)
}

/// What is no time fails the query: its row would otherwise be in no range, and never be copied.
fn time(call: &Context) -> Result<Option<Time>> {
    let time = match call.get_raw(0) {
        ValueRef::Null => return Ok(None),
        ValueRef::Text(text) => Time::parse(text),
        _ => None,
    };
    time.map(Some).ok_or_else(|| {
        let value = values::show(call.get_raw(0)).unwrap_or_default();
        Error::UserFunctionError(refusal(value.as_bytes(), "is in the incremental column, but is no time").into())
    })
}

fn seconds(time: Time) -> String {
    let mut digits = Vec::new();
    print::decimal(time.nanos, 9, &mut digits);
    let digits = String::from_utf8_lossy(&digits);
    if time.nanos < 0 { digits.into_owned() } else { format!("{digits:0>22}") }
}

fn as_read(call: &Context) -> Result<Vec<u8>> {
    let (mut bytes, is_for_times) = (Vec::new(), call.get::<bool>(1)?);
    values::print_value(call.get_raw(0), &mut bytes);
    Ok(Time::parse(&bytes).filter(|_| is_for_times).map_or(bytes, |time| time.normal_text().into_bytes()))
}

fn hash(call: &Context) -> i64 {
    let (mut bytes, mut hasher) = (Vec::new(), DefaultHasher::new());
    (0..call.len()).for_each(|place| values::encode(call.get_raw(place), &mut bytes));
    hasher.write(&bytes);
    hasher.finish().cast_signed()
}

fn crc(call: &Context) -> u32 {
    let (mut bytes, mut crc) = (Vec::new(), flate2::Crc::new());
    (0..call.len()).for_each(|place| values::encode(call.get_raw(place), &mut bytes));
    crc.update(&bytes);
    crc.sum()
}

struct Sum;

impl Aggregate<i128, String> for Sum {
    fn init(&self, _: &mut Context<'_>) -> Result<i128> {
        Ok(0)
    }

    fn step(&self, call: &mut Context<'_>, sum: &mut i128) -> Result<()> {
        *sum += i128::from(call.get::<i64>(0)?);
        Ok(())
    }

    fn finalize(&self, _: &mut Context<'_>, sum: Option<i128>) -> Result<String> {
        Ok(sum.unwrap_or_default().to_string())
    }
}
