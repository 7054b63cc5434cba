//! Delta Lake. `delta_kernel` reads and writes a table's log. The rows go through Drover's own Parquet.

mod commit;
mod design;
mod kernel;
mod log;
mod read;
mod write;

use drover_common::{Params, Result};
use drover_connector_api::{Connector, Context, Sink, Source};

pub use self::read::{Deleted, Logged, list};
pub use self::write::sink_at;
use super::sink;
use super::source::FileSource;
use super::store::{Location, join};

pub const DELTA: Connector =
    Connector { reader: Some(reader), writer: Some(writer), ..Connector::named("delta", "Delta Lake") };

/// The folder of a table's log.
pub const LOG: &str = "_delta_log";

/// `None` is the latest.
pub type Version = Option<u64>;

fn reader(params: &Params, context: &Context) -> Result<Box<dyn Source>> {
    Ok(Box::new(FileSource::of_delta_table(params, context, params.number("version"))?))
}

fn writer(params: &Params, context: &Context) -> Result<Box<dyn Sink>> {
    let (location, mode) = (sink::location(params, None, context), sink::write_mode(params));
    sink_at(params, context, location, mode, params.texts("partitionBy"), Default::default())
}

/// Whether a path is a folder that has a log. What keeps it from being looked at is reported when it is listed.
pub async fn is_table(location: &Location) -> Result<bool> {
    if location.path.contains(['*', '?']) {
        return Ok(false);
    }
    match location.connect()?.stat(&join(&location.path, LOG)).await {
        Err(error) if error.is_retryable() => Err(error),
        found => Ok(found.is_ok_and(|log| log.is_some_and(|log| log.is_folder))),
    }
}
