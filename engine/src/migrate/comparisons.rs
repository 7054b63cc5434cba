//! The comparisons that verify a migration's tables.

use drover_common::Result;
use drover_common::work::Comparison;
use drover_connector_api::Plan;
use drover_connector_api::database::{Access, Checksum, Probe};
use drover_connector_api::migration::SourceTable;
use drover_connector_api::schema::Column;

use super::ends::{Ends, MigrationTarget};
use crate::verify::cutting::{Cutting, KeyColumn};
use crate::verify::{Comparisons, Pairing, Range, Rows, SideQuery};

impl Ends {
    pub(super) async fn comparisons(
        &self,
        tables: &[&SourceTable],
        channels: u32,
        plan: &Plan,
    ) -> Result<Vec<Comparison>> {
        let tokens = plan.snapshot_tokens();
        let mut session = self.source.session(&tokens)?;
        let mut source = Probe::new(&mut session, 0);
        let mut checksum = None;
        if let Some(target) = self.target_database()
            && let Some((ours, theirs)) = self.source.connector.catalog.zip(target.connector.catalog)
            && let Some(theirs) = theirs.checksum(&mut Probe::new(&mut target.session(&[])?, 0)).await?
        {
            checksum = ours.checksum(&mut source).await?.filter(|ours| ours.name == theirs.name);
        }
        let mut comparisons = Comparisons::default();
        for table in tables {
            comparisons.add(self.pairing(table, checksum)?.ranges(&mut source, channels).await?, table.size.bytes);
        }
        comparisons.finish()
    }

    fn pairing(&self, table: &SourceTable, checksum: Option<Checksum>) -> Result<Pairing> {
        let columns: Vec<&Column> = self.copied(table).collect();
        let key = table.schema.key.iter().map(|name| columns.iter().position(|column| column.name == *name));
        let key = key.collect::<Option<Vec<usize>>>().unwrap_or_default();
        let key_column = |&place: &usize| KeyColumn {
            name: columns[place].name.clone(),
            type_: columns[place].type_.clone(),
            is_nullable: !table.schema.has_primary_key(),
            collation: None,
        };
        let key_columns: Vec<KeyColumn> = key.iter().map(key_column).collect();
        let typed: Vec<_> = columns.iter().map(|column| (&*column.name, &*column.declared)).collect();
        let selection = |end: &Access| SideQuery {
            table: 0,
            sql: self.select(end, table),
            sums: checksum.map(|checksum| (checksum.sums)(&typed)),
            inputs: None,
        };
        let cast = (0..columns.len()).filter(|place| columns[*place].has_replaced_values).collect();
        let mut whole = Range { table: table.name.clone(), key, is_exact: true, cast, ..Range::default() };
        if let MigrationTarget::Folders(folders) = &self.target {
            whole.target.push(Rows::Files(folders.files_of(&table.name)));
        }
        let target = self.target_database();
        let cut = |target| Cutting::new((&self.source, &key_columns), (target, &key_columns), key_columns.len());
        // The rows of a table that has casts are read as the copy reads them, and a key that was cast sorts otherwise.
        whole.source.extend(self.converted_rows(table)?.map(Rows::Split));
        let is_plain = whole.source.is_empty();
        let can_cut =
            is_plain && !columns.iter().any(|column| column.is_retyped && table.schema.key.contains(&column.name));
        Ok(Pairing {
            whole,
            source: is_plain.then(|| selection(&self.source)),
            cutting: target.filter(|_| can_cut).and_then(cut),
            target: target.map(selection),
            estimated_rows: table.size.rows,
        })
    }
}
