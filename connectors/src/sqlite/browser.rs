//! Lists a file's tables and columns, and shows a few rows.

use arrow::datatypes::Field;
use async_trait::async_trait;
use drover_common::{Error, Params, Result};
use drover_connector_api::Context;
use drover_connector_api::browser::{
    Browser, Browsing, Index, ListedColumn, MOST_TABLES, Opening, Row, SAMPLE_CHARS, SAMPLE_ROWS,
};
use drover_connector_api::sql::{self, Located, Login, first_reachable};
use futures::FutureExt;

use super::address::Address;
use super::catalog::{ColumnDefinition, Definition, IndexDefinition, Object};
use super::connection::Purpose;
use super::read::{Depth, File};
use super::{Sqlite, quote};

pub const BROWSING: Browsing = Browsing { example_url: "jdbc:sqlite:/folder/file.db", open };

fn open(params: &Params, context: &Context) -> Result<Opening> {
    let login = Login::of(&Sqlite, params);
    let addresses = sql::addresses(params, &|url| Address::parse(url, &login, &context.files));
    let opening = async move {
        let file = first_reachable(&addresses.value, |address| File::open(address, Purpose::Read, Depth::Sample));
        Ok(Box::new(file.await?) as Box<dyn Browser>)
    };
    Ok(opening.boxed())
}

#[async_trait]
impl Browser for File {
    async fn tables(&mut self) -> Result<Vec<String>> {
        let mut objects = Object::all(&mut self.probe()).await?;
        objects.retain(|object| matches!(&*object.kind, "table" | "view" | "virtual"));
        objects.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(objects.iter().take(MOST_TABLES).map(|object| quote::name(&object.name)).collect())
    }

    async fn columns(&mut self, table: &str) -> Result<Vec<ListedColumn>> {
        let definition = Definition::read(&mut self.probe(), table).await?;
        let definition = definition.ok_or_else(|| Error::user(format!("there is no table {table}")))?;
        let schema = self.probe().schema(format!("SELECT * FROM {} LIMIT 0", quote::name(&definition.name))).await?;
        let listed = |column: &ColumnDefinition| {
            Some(ListedColumn {
                field: schema.field_with_name(&column.name).ok()?.clone(),
                sql: quote::name(&column.name),
                leads: best_index(&definition, column),
                is_required: definition.requires(column),
                is_generated: column.is_generated,
            })
        };
        Ok(definition.columns.iter().filter_map(listed).collect())
    }

    async fn expression(&mut self, table: &str, sql: &str) -> Result<Field> {
        let schema = self.probe().schema(format!("SELECT {sql}\nFROM {table}\nLIMIT {SAMPLE_ROWS}")).await?;
        match &schema.fields()[..] {
            [field] => Ok((**field).clone()),
            _ => Err(Error::user("the expression must give one column")),
        }
    }

    async fn sample(&mut self, table: &str, columns: &[ListedColumn], filter: &str) -> Result<Vec<Row>> {
        let value = |ListedColumn { sql, .. }: &ListedColumn| {
            let start = format!("substr({sql}, 1, {SAMPLE_CHARS})");
            format!("iif(typeof({sql}) = 'blob', substr(quote({start}), 1, {SAMPLE_CHARS}), {start})")
        };
        let values = columns.iter().map(value).collect::<Vec<_>>().join(", ");
        let filter = if filter.is_empty() { "1" } else { filter };
        self.probe().rows(format!("SELECT {values} FROM {table}\nWHERE ({filter}\n) LIMIT {SAMPLE_ROWS}")).await
    }

    fn constant(&self, text: &str) -> String {
        quote::text(text)
    }

    async fn check_syntax(&mut self, entries: &[Located<String>]) -> Result<()> {
        for entry in entries {
            let sql = entry.value.clone();
            let refusal = self.connection.call(move |sqlite| Ok(sqlite.prepare(&sql).err().map(|why| why.to_string())));
            if let Some(refusal) = refusal.await?.filter(|refusal| refusal.contains(": syntax error")) {
                return Err(Error::user(refusal).context(&entry.place));
            }
        }
        Ok(())
    }
}

fn best_index(table: &Definition, column: &ColumnDefinition) -> Option<Index> {
    if table.key().first() == Some(&column.name) {
        return Some(Index::Primary);
    }
    let leads = |index: &&IndexDefinition| index.is_plain && index.parts[0].column == column.name;
    table.indexes.iter().filter(leads).map(|index| if index.is_unique { Index::Unique } else { Index::Other }).min()
}
