//! A partitioned table is one table in another system.

use drover_common::Result;
use drover_connector_api::sql::Size;

use super::Tables;
use crate::postgres::database::catalog::{Catalog, oid_array};
use crate::postgres::net::Connection;
use crate::postgres::with_family;

/// The tables with their columns and keys. A partitioned one has the rows of all below it, which are not listed.
pub async fn whole_tables(connection: &mut Connection, catalog: &Catalog) -> Result<Tables> {
    let mut tables = catalog.describe(connection, |_| true).await?;
    // The statistics of a partitioned table may count its partitions' rows already.
    for (_, table) in tables.iter_mut().filter(|(oid, _)| catalog.taken[oid].is_partitioned) {
        table.size = Size::default();
    }
    for (oid, partition) in tables.extract_if(.., |oid, _| catalog.taken[oid].parent != 0).collect::<Vec<_>>() {
        if let Some(root) = tables.get_mut(&catalog.root_of(oid)) {
            root.size.bytes += partition.size.bytes;
            root.size.rows += partition.size.rows;
        }
    }
    for (oid, table) in tables.iter_mut().filter(|(oid, _)| catalog.taken[oid].is_partitioned) {
        let excluded = catalog.excluded.keys().filter(|other| catalog.root_of(**other) == *oid);
        // The server also reads a table that was attached after the snapshot, and that one is copied under its own
        // name. `IS TRUE` keeps the filter from becoming a join, and `ctid` is there for splits by pages.
        table.from = format!(
            "(SELECT ctid, * FROM {} WHERE (tableoid IN ({} SELECT oid FROM family WHERE oid <> ALL ({}))) IS TRUE) \
             AS partitions",
            table.sql,
            with_family(&table.sql),
            oid_array(excluded)
        );
    }
    Ok(tables)
}
