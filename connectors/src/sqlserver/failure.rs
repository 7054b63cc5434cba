//! What the driver's and the server's errors mean for a job.

use drover_common::Error;
pub use tiberius::error::Error as DriverError;

/// A deadlock, a lock's timeout, a killed session, a shutdown, a database that is recovering or failing over, a
/// snapshot that met DDL, and Azure's limits and moves.
const TRANSIENT: [u32; 28] = [
    596, 601, 921, 922, 976, 978, 983, 1204, 1205, 1222, 3906, 3960, 3961, 4221, 6005, 10053, 10054, 10060, 10928,
    10929, 18401, 40143, 40197, 40501, 40613, 49918, 49919, 49920,
];
/// One row is at fault, and only its statement ends: an overflow, a row or a key that is too long, NULL, a check or a
/// foreign key, a view's check, a repeated key, and a value that would be cut.
const OF_A_ROW: [u32; 10] = [220, 511, 515, 547, 550, 1946, 2601, 2627, 2628, 8152];
/// Errors up to this class are the user's to correct.
const HIGHEST_USER_CLASS: u8 = 16;

pub fn error(error: DriverError) -> Error {
    match error {
        DriverError::Server(told) => {
            let message = format!("{} (SQL Server error {})", told.message(), told.code());
            match told.class() {
                _ if TRANSIENT.contains(&told.code()) => Error::transient(message),
                ..=HIGHEST_USER_CLASS => Error::user(message),
                _ => Error::system(message),
            }
        }
        DriverError::Io { kind: std::io::ErrorKind::TimedOut, .. } => timed_out(),
        DriverError::Io { message, .. } => Error::transient(format!("the connection to SQL Server failed: {message}")),
        DriverError::Tls(why) => Error::user(format!("TLS failed: {why}")),
        DriverError::Encoding(_) | DriverError::Utf8 | DriverError::Utf16 => bad_text(&error),
        DriverError::Protocol(ref why) if why.contains("UTF-16") => bad_text(&error),
        // The rest is the whole value.
        DriverError::BulkInput(why) => {
            Error::internal(format!("a bulk load was refused: {}", why.split(" but found").next().unwrap_or_default()))
        }
        other => Error::system(format!("the driver for SQL Server failed: {other}")),
    }
}

pub fn timed_out() -> Error {
    Error::transient(
        "SQL Server did not answer in time; the URL's options loginTimeout and socketTimeout set the limits",
    )
}

/// The driver cannot go on past such a value, so it cannot be a dirty row.
fn bad_text(error: &DriverError) -> Error {
    Error::user(format!(
        "a text is not valid in its column's encoding ({error}). Read a varchar as CAST(name AS nvarchar(max)), \
         and an nvarchar as CAST(name AS varbinary(max)), or leave the row out with where"
    ))
}

pub fn is_of_a_row(error: &DriverError) -> bool {
    error.code().is_some_and(|code| OF_A_ROW.contains(&code))
}
