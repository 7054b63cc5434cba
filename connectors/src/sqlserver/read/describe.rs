//! Learns the types of a query's columns, which the driver tells without their sizes, and works around its decoding.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use drover_common::Result;
use tiberius::{Column, ColumnType, Row};

use crate::sqlserver::connection::Connection;
use crate::sqlserver::failure::{DriverError, error};
use crate::sqlserver::types::{self, SqlType};
use crate::sqlserver::{quote, values};

pub struct ResultColumn {
    pub name: String,
    declared: String,
    pub type_: SqlType,
    /// It is a `varchar` in a code page that the driver lacks.
    pub has_unknown_encoding: bool,
}

impl ResultColumn {
    fn new(place: usize, name: &str, declared: &str, collation: &str) -> Self {
        let (type_, collation) = (SqlType::parse(declared), collation.to_uppercase());
        Self {
            name: if name.is_empty() { format!("column{}", place + 1) } else { name.to_owned() },
            declared: declared.to_owned(),
            type_,
            has_unknown_encoding: matches!(type_, SqlType::Text { is_unicode: false, .. })
                && ["_UTF8", "_CP437", "_CP850"].iter().any(|page| collation.contains(page)),
        }
    }

    /// From the result itself.
    pub fn of((place, column): (usize, &Column)) -> Self {
        use ColumnType::*;
        let declared = match column.column_type() {
            Bit | Bitn => "bit",
            Int1 => "tinyint",
            Int2 => "smallint",
            Int4 | Null => "int",
            Int8 | Intn => "bigint",
            Float4 => "real",
            Float8 | Floatn => "float",
            Decimaln | Numericn => "decimal",
            Money | Money4 => "money",
            Daten => "date",
            Timen => "time",
            Datetime | Datetimen | Datetime4 => "datetime",
            Datetime2 => "datetime2",
            DatetimeOffsetn => "datetimeoffset",
            Guid => "uniqueidentifier",
            BigVarChar | BigChar | Text => "varchar",
            NVarchar | NChar | NText => "nvarchar",
            BigVarBin | BigBinary | Image | Udt => "varbinary",
            Xml => "xml",
            SSVariant => "sql_variant",
        };
        Self::new(place, column.name(), declared, "")
    }

    /// SQL to read it by, if the driver would change its values. It reads `money` as a float.
    fn cast(&self, name: &str) -> Option<String> {
        let as_decimal = format!("CAST({name} AS decimal(19,4))");
        match self.type_ {
            SqlType::Money => Some(as_decimal),
            SqlType::Variant => Some(format!(
                "CASE WHEN CAST(SQL_VARIANT_PROPERTY({name}, 'BaseType') AS sysname) = N'money' \
                 THEN CAST({as_decimal} AS sql_variant) ELSE {name} END"
            )),
            _ => self.has_unknown_encoding.then(|| format!("CAST({name} AS nvarchar(max))")),
        }
    }
}

pub fn schema(columns: &[ResultColumn]) -> SchemaRef {
    let fields = columns.iter().map(|column| column.type_.field(&column.name, &column.declared));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// Runs nothing. `None` if the server cannot tell: it is older than 2012, or the query has a temporary table or a mistake.
pub async fn ask(connection: &mut Connection, sql: &str) -> Result<Option<Vec<ResultColumn>>> {
    let call = format!("EXEC sp_describe_first_result_set {}", quote::text(sql));
    let rows = async { connection.client.simple_query(call).await?.into_first_result().await };
    let answer: Result<Vec<Row>, DriverError> = rows.await;
    let rows = match answer.map_err(error) {
        Err(error) if error.is_retryable() => return Err(error),
        rows => rows.unwrap_or_default(),
    };
    let column = |(place, row): (usize, &Row)| {
        let text = |name: &str| values::text(row.cells().find(|(column, _)| column.name() == name)?.1);
        let [name, collation] = ["name", "collation_name"].map(|name| text(name).unwrap_or_default());
        // A CLR type has no system type.
        let type_ = text("system_type_name").or_else(|| text("user_type_name"))?;
        let (bytes, precision, scale) = (text("max_length")?.parse().ok()?, text("precision")?, text("scale")?);
        let declared = types::unless_made_up(types::declared(type_.split('(').next()?, bytes, &precision, &scale));
        Some(ResultColumn::new(place, &name, &declared, &collation))
    };
    Ok(rows.iter().enumerate().map(column).collect::<Option<Vec<_>>>().filter(|columns| !columns.is_empty()))
}

/// A query around `sql` that casts the columns which need it. `None` if none does, or if `sql` cannot be a subquery.
pub async fn with_casts(connection: &mut Connection, sql: &str, columns: &[ResultColumn]) -> Result<Option<String>> {
    if columns.iter().all(|column| column.cast("").is_none()) {
        return Ok(None);
    }
    let names: Vec<String> = (1..=columns.len()).map(|number| format!("[c{number}]")).collect();
    let item = |(column, name): (&ResultColumn, &String)| match column.cast(name) {
        Some(cast) => format!("{cast} AS {name}"),
        None => name.clone(),
    };
    let list = columns.iter().zip(&names).map(item).collect::<Vec<_>>().join(", ");
    let around = format!("SELECT {list} FROM ({sql}\n) AS drover ({})", names.join(", "));
    Ok(ask(connection, &around).await?.map(|_| around))
}
