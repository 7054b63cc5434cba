//! Lists a database's tables and columns, and shows a few rows.

use arrow::datatypes::{DataType, Field};
use async_trait::async_trait;
use drover_common::{Error, Params, Result};
use drover_connector_api::Context;
use drover_connector_api::browser::{
    Browser, Index, ListedColumn, MOST_TABLES, Opening, Row, SAMPLE_CHARS, SAMPLE_ROWS,
};
use drover_connector_api::sql::{self, Located, Login, Syntax};
use futures::FutureExt;

use super::address::Address;
use super::quote;
use super::read::types::Decoding;
use super::server::{Connection, Server};
use super::wire::{Failure, optional};
use super::write::column::TargetColumn;

/// Each comment is read by only one of MySQL and MariaDB.
const LIMITS: [&str; 2] = [
    "SET SESSION TRANSACTION READ ONLY",
    "SET SESSION lock_wait_timeout = 20 /*!50708 , max_execution_time = 20000 */ /*M!100101 , max_statement_time = 20 */",
];

const PARSE_ERROR: u16 = 1064;

struct MysqlBrowser(Connection);

pub fn open(params: &Params, context: &Context) -> Result<Opening> {
    let addresses = sql::addresses(params, &|url| Address::parse(url, &context.files));
    let server = Server::new(addresses, &Login::read(params), None);
    let opening = async move {
        let mut connection = server.connect().await?;
        for limit in LIMITS {
            optional(connection.client.execute(limit).await)?;
        }
        Ok(Box::new(MysqlBrowser(connection)) as Box<dyn Browser>)
    };
    Ok(opening.boxed())
}

#[async_trait]
impl Browser for MysqlBrowser {
    /// Those of the URL's database, or of all if it names none.
    async fn tables(&mut self) -> Result<Vec<String>> {
        let query = format!(
            "SELECT IF(DATABASE() IS NULL, TABLE_SCHEMA, NULL), TABLE_NAME FROM information_schema.TABLES \
             WHERE TABLE_SCHEMA = DATABASE() OR DATABASE() IS NULL \
               AND TABLE_SCHEMA NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema') \
             ORDER BY 1, 2 LIMIT {MOST_TABLES}"
        );
        let name = |row: &Row| row.iter().flatten().map(|part| quote::name(part)).collect::<Vec<_>>().join(".");
        Ok(self.0.client.query(&query).await?.rows.iter().map(name).collect())
    }

    async fn columns(&mut self, table: &str) -> Result<Vec<ListedColumn>> {
        let shown = self.0.client.query(&format!("SHOW FULL COLUMNS FROM {table}")).await?;
        let indexes = optional(self.0.client.query(&format!("SHOW INDEX FROM {table}")).await)?.unwrap_or_default();
        let index = |row, column: &str| match ["Column_name", "Seq_in_index", "Index_type", "Key_name", "Non_unique"]
            .map(|name| indexes.get(row, name).unwrap_or_default())
        {
            [name, "1", "BTREE", "PRIMARY", _] if name == column => Some(Index::Primary),
            [name, "1", "BTREE", _, "0"] if name == column => Some(Index::Unique),
            [name, "1", "BTREE", ..] if name == column => Some(Index::Other),
            _ => None,
        };
        let listed = |row| {
            let column = TargetColumn::read(&shown, row);
            let counts_up = shown.get(row, "Extra").is_some_and(|extra| extra.contains("auto_increment"));
            ListedColumn {
                field: column.field(),
                sql: quote::name(&column.name),
                leads: (0..indexes.rows.len()).filter_map(|row| index(row, &column.name)).min(),
                is_required: !(column.nullable || column.generated || counts_up) && shown.get(row, "Default").is_none(),
                is_generated: column.generated,
            }
        };
        Ok((0..shown.rows.len()).map(listed).collect())
    }

    async fn expression(&mut self, table: &str, sql: &str) -> Result<Field> {
        let columns = self.0.client.describe(&format!("SELECT {sql}\nFROM {table}")).await?;
        let decoding = Decoding::of(&columns, &mut self.0).await?;
        match &columns[..] {
            [column] => Ok(decoding.describe(column)?.0),
            _ => Err(Error::user("the expression must give one column")),
        }
    }

    async fn sample(&mut self, table: &str, columns: &[ListedColumn], filter: &str) -> Result<Vec<Row>> {
        let value = |ListedColumn { field, sql, .. }: &ListedColumn| match field.data_type() {
            DataType::Binary => format!("CONCAT('0x', HEX(LEFT({sql}, {})))", SAMPLE_CHARS / 2 - 1),
            // A `BIT` is bytes until it is used as a number.
            DataType::UInt64 | DataType::Boolean => format!("{sql} + 0"),
            _ => format!("LEFT({sql}, {SAMPLE_CHARS})"),
        };
        let values = columns.iter().map(value).collect::<Vec<_>>().join(", ");
        let filter = if filter.is_empty() { "true" } else { filter };
        let query = format!("SELECT {values} FROM {table}\nWHERE ({filter}\n) LIMIT {SAMPLE_ROWS}");
        // Only a single statement can be described.
        self.0.client.describe(&query).await?;
        Ok(self.0.client.query(&query).await?.rows)
    }

    /// Readable, unless `sql_mode` could change its meaning.
    fn constant(&self, text: &str) -> String {
        if text.is_empty() || text.contains('\\') {
            quote::text(text)
        } else {
            format!("'{}'", text.replace('\'', "''"))
        }
    }

    async fn check_syntax(&mut self, entries: &[Located<String>]) -> Result<()> {
        // Another `sql_mode` is another grammar.
        for entry in entries.iter().take_while(|entry| !entry.value.to_lowercase().contains("sql_mode")) {
            // Only a single statement can be described.
            if self.0.address.allows_several_statements && Syntax::Mysql.statements(&entry.value).len() > 1 {
                continue;
            }
            match self.0.client.describe(&entry.value).await {
                Err(Failure::Refused(refusal)) if refusal.code == PARSE_ERROR => {
                    return Err(Error::user(refusal.message).context(&entry.place));
                }
                Err(Failure::Broken(error)) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}
