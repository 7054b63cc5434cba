//! Keeps a follower from copying a masked table in the clear, once that has another name.
//!
//! A log tells of a new name as a new table. If the old name was left to a sync file's other job, it tells of no more.

use drover_common::{Error, Result};
use drover_connector_api::changes::{Alteration, AlterationKind};
use drover_connector_api::database::Probe;
use drover_connector_api::database::tables::ListedTable;
use drover_connector_api::migration::SourceTable;

use super::{Division, Follower};
use crate::entries::full_name;
use crate::lineage::resembles;
use crate::mask::names_column;

impl Follower {
    pub(super) async fn refuse_to_uncover(&self, Alteration { table, kind, .. }: &Alteration) -> Result<()> {
        if !matches!(kind, AlterationKind::NewTable) {
            return Ok(());
        }
        let checked = self.check_new_table(table).await;
        checked.map_err(|error| error.context(format!("making the new table {}", table.name)))
    }

    async fn check_new_table(&self, table: &SourceTable) -> Result<()> {
        let (source, mut hidden) = (&self.ends.source, self.ends.masks.of_named_tables());
        hidden.extend(self.division.iter().flat_map(Division::hidden_columns));
        if hidden.is_empty() {
            return Ok(());
        }
        let catalog = source.connector.table_catalog.ok_or_else(|| Error::internal("a log without a catalog"))?;
        let mut session = source.session(&[])?;
        let mut probe = Probe::new(&mut session, 0);
        let listing = catalog.list(&mut probe).await?;
        self.division.iter().try_for_each(|division| division.refuse_masks_without_table(&listing))?;
        let is_child = |listed: &ListedTable| listing.parents.get(&listed.id).is_some_and(|ids| !ids.is_empty());
        // A partition has the columns of its parent, whose masks it is held to.
        if listing.tables.iter().any(|listed| is_child(listed) && full_name(listed) == table.name) {
            return Ok(());
        }
        let masked = self.ends.masks.of_columns(table, table.schema.columns.iter());
        let columns = || table.schema.columns.iter().map(|column| &column.name);
        for (owner, column) in &hidden {
            let is_it = |name: &String| names_column(column, name);
            if !columns().any(|name| is_it(name) && !masked.contains_key(name)) {
                continue;
            }
            let is_owner = |listed: &&ListedTable| {
                [listed.name.clone(), full_name(listed)].iter().any(|name| name.to_lowercase() == owner.to_lowercase())
            };
            let owners: Vec<&ListedTable> = listing.tables.iter().filter(is_owner).collect();
            let described = if owners.is_empty() { Vec::new() } else { catalog.describe(&mut probe, &owners).await? };
            let mut models: Vec<Vec<String>> = described
                .into_iter()
                .map(|found| found.schema.columns.into_iter().map(|column| column.name).collect())
                .collect();
            models.retain(|model| model.iter().any(is_it));
            // There is none for a pattern, and none once the table has gone or lost the column.
            if models.is_empty() || models.iter().any(|model| resembles(columns(), model)) {
                return Err(Error::user(format!(
                    "it may be {owner} under a new name, or a copy of it, and has no mask for {column}, which is hidden \
                     there. {}",
                    self.ends.masks.way_to_start_over()
                )));
            }
        }
        Ok(())
    }
}
