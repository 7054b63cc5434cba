//! Lists, describes and alters a database's tables.

use async_trait::async_trait;
use drover_common::{Error, Result};
use drover_connector_api::database::tables::{Changes, Description, ListedTable, Listing, TableCatalog};
use drover_connector_api::database::{Access, Probe};
use drover_connector_api::schema::Column;

use super::ddl;
use crate::clickhouse::address::Address;
use crate::clickhouse::definition::Definition;
use crate::clickhouse::link::Link;
use crate::clickhouse::settings::Purpose;
use crate::clickhouse::types::{Type, TypedColumn};
use crate::clickhouse::{ClickHouse, quote};

#[async_trait]
impl TableCatalog for ClickHouse {
    async fn list(&self, probe: &mut Probe<'_>) -> Result<Listing> {
        let listed = |table: Definition| ListedTable {
            id: table.name.table.clone(),
            schema: None,
            is_visible: true,
            is_derived: !table.stores_rows(),
            name: table.name.table,
        };
        Ok(Listing { tables: Definition::all(probe).await?.into_iter().map(listed).collect(), ..Listing::default() })
    }

    async fn describe(&self, probe: &mut Probe<'_>, tables: &[&ListedTable]) -> Result<Vec<Description>> {
        let all = Definition::all(probe).await?;
        let describe = |listed: &&ListedTable| {
            let gone = |_| Error::transient(format!("{} was dropped while the job started", listed.name));
            let table = &all[all.binary_search_by(|table| table.name.table.cmp(&listed.name)).map_err(gone)?];
            let mut schema = table.schema();
            schema.columns.retain(|column| !column.is_invisible);
            let defaulted = table.columns.iter().filter(|column| !column.default_sql.is_empty());
            Ok(Description {
                schema,
                size: table.stores_rows().then(|| table.size()),
                from: table.sql_for_reading(),
                is_plain: table.why_not_staged().is_none() && !table.may_keep_old_rows(),
                merge_key: table.merge_key(),
                defaulted: defaulted.map(|column| column.typed.name.clone()).collect(),
                ..Description::default()
            })
        };
        tables.iter().map(describe).collect()
    }

    fn has_decimal(&self, size: Option<(u32, u32)>) -> bool {
        matches!(size, Some((..=76, _)))
    }

    async fn alter_statements(&self, target: &Access, table: &str, changes: &Changes) -> Result<Vec<String>> {
        let added = changes.added.iter().map(|column| ddl::add_column(table, column, changes.dialect));
        let added = added.collect::<Result<Vec<_>>>()?;
        let widened: Vec<&Column> = changes.widened.iter().map(|(_, wider)| wider).collect();
        Ok([added, widen_columns(target, table, &widened, changes.dialect).await?].concat())
    }
}

/// The statements for those of the columns whose types change. Each keeps its default, its codec and its time zone.
pub async fn widen_columns(target: &Access, table: &str, columns: &[&Column], dialect: &str) -> Result<Vec<String>> {
    let mut link = Link::open(&Address::of(target, 0)?, Purpose::Write).await?;
    let found = Definition::read(&mut link.probe(), table).await?;
    let found = found.ok_or_else(|| Error::user(format!("the target has no table {table}")))?;
    let mut statements = Vec::new();
    for &column in columns {
        let lacking = || Error::user(format!("{table} lacks the column {}", column.name));
        let old = &found.column(&column.name).ok_or_else(lacking)?.typed;
        let wider = Column { is_nullable: column.is_nullable || old.type_.is_nullable(), ..column.clone() };
        let new = TypedColumn::new(column.name.clone(), &ddl::type_sql(&wider, dialect), false);
        if new.type_.bare().to_string() == old.type_.bare().to_string()
            && new.type_.is_nullable() == old.type_.is_nullable()
        {
            continue;
        }
        let declared = match old.type_.bare() {
            Type::DateTime { zone, .. } => {
                new.declared.replace("'UTC'", &quote::text(zone.as_ref().unwrap_or(&link.server.zone)))
            }
            _ => new.declared,
        };
        if found.sorting_columns().contains(&Some(column.name.clone())) {
            return Err(Error::user(format!(
                "{} needs the type {declared}, but ClickHouse cannot change a column that {table} is ordered by; make \
                 the table anew",
                column.name
            )));
        }
        statements.push(format!("ALTER TABLE {table} MODIFY COLUMN {} {declared}", quote::name(&column.name)));
    }
    Ok(statements)
}
