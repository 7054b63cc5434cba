//! The table to which the rows of a migration's part count.

use drover_common::Result;
use drover_common::work::Split;
use drover_connector_api::sql::NamedTarget;
use drover_proto::TableCounts;
use serde::Deserialize;

pub fn of_migration(part: &Split) -> Result<(String, TableCounts)> {
    #[derive(Deserialize)]
    struct Named {
        /// An export's parts, and those of earlier releases, have only their target's name.
        name: Option<String>,
        into: NamedTarget,
    }
    let Named { name, into } = part.spec.decode()?;
    Ok((name.unwrap_or(into.table), TableCounts::default()))
}
