//! Reads a table's partitions as ranges, lists or hashes of plain columns.

use std::sync::LazyLock;

use drover_common::{Result, pattern};
use drover_connector_api::migration::Losses;
use drover_connector_api::schema::{Partitioning, PartitioningKind, TableSchema};
use drover_connector_api::sql::unquote;
use jiff::Timestamp;
use regex::Regex;

use crate::mysql::database::shown::{NAME, TEXT, Unquoted};
use crate::mysql::database::{Catalog, Row, TableDefinition, constants, rows};
use crate::mysql::quote;

const DAY_SECONDS: i64 = 86_400;
/// What `TO_DAYS` gives for 1970-01-01.
const DAYS_BEFORE_1970: i64 = 719_528;
const YEAR_ONE: &str = "0001-01-01";

/// MySQL 8's catalog does not call a table partitioned that is so by `KEY ()`.
pub fn clause(table: &TableDefinition) -> Option<&str> {
    static START: LazyLock<Unquoted> = LazyLock::new(|| Unquoted::new("PARTITION BY "));
    let options = &table.shown.options;
    Some(options[START.find(options)?.get(1)?.start()..].trim_end_matches(" */"))
}

pub async fn add(source: &mut Catalog, schema: &mut TableSchema, losses: &mut Losses) -> Result<()> {
    let sql = format!(
        "SELECT PARTITION_NAME, PARTITION_METHOD, PARTITION_EXPRESSION, PARTITION_DESCRIPTION, SUBPARTITION_METHOD \
         FROM information_schema.PARTITIONS WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = {} \
           AND COALESCE(SUBPARTITION_ORDINAL_POSITION, 1) = 1 ORDER BY PARTITION_ORDINAL_POSITION",
        quote::text(&schema.name)
    );
    let partitions = rows(&mut source.connection, &sql).await?;
    let original = clause(&source.tables[&schema.name]).unwrap_or_default();
    schema.partitioning = read(&partitions, schema, original);
    if schema.partitioning.is_none() {
        losses.leave("partitioning", (&schema.name, ""), original, "it cannot be said in plain values of the columns");
    } else if partitions.iter().any(|row| !row.text(4).is_empty()) {
        losses.leave("subpartitions", (&schema.name, ""), original, "each partition is one table");
    }
    Ok(())
}

fn read(partitions: &[Row], schema: &TableSchema, original: &str) -> Option<Partitioning> {
    static CALL: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?s)^(\w+)\s*\((.*)\)$"));
    static COLUMNS: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r"{NAME}|[^,`\s][^,]*")));
    static VALUES: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("{TEXT}|[^,]+")));
    let (method, expression) = (partitions.first()?.text(1), partitions.first()?.text(2));
    let call = CALL.captures(expression.trim()).map(|found| found.extract().1);
    let [function, listed] = call.unwrap_or(["", expression.trim()]);
    let defined = |name: regex::Match| {
        let name = unquote(name.as_str().trim()).to_lowercase();
        Some(schema.columns.iter().find(|column| column.name.to_lowercase() == name)?.name.clone())
    };
    let columns: Vec<String> = COLUMNS.find_iter(listed).map(defined).collect::<Option<_>>()?;
    let kind = match method.trim_end_matches(" COLUMNS").trim_start_matches("LINEAR ") {
        "RANGE" => PartitioningKind::Range,
        "LIST" if function.is_empty() && columns.len() == 1 => PartitioningKind::List,
        "HASH" | "KEY" => PartitioningKind::Hash,
        _ => return None,
    };
    let value = |written: regex::Match| match written.as_str() {
        "MAXVALUE" | "NULL" => Some(None),
        text if text.starts_with('\'') => {
            let text = constants::quoted_texts(text).concat();
            (!text.contains('?')).then_some(Some(text))
        }
        number => first_value_at(&function.to_lowercase(), number.parse().ok()?).map(Some),
    };
    let partition = |row: &Row| Some((row.text(0), VALUES.find_iter(&row.text(3)).map(value).collect::<Option<_>>()?));
    Some(Partitioning {
        kind,
        // `KEY ()` stands for the primary key.
        columns: Some(if columns.is_empty() { schema.key.clone() } else { columns })
            .filter(|columns| !columns.is_empty())?,
        partitions: partitions.iter().map(partition).collect::<Option<_>>()?,
        original: original.to_owned(),
    })
}

/// The least value for which a function gives this number.
fn first_value_at(function: &str, number: i64) -> Option<String> {
    let time = |seconds: i64| Some(Timestamp::from_second(seconds).ok()?.strftime("%Y-%m-%d %H:%M:%S").to_string());
    let first = match function {
        "" => return Some(number.to_string()),
        "year" => format!("{:04}-01-01", number.max(0)),
        "to_days" => time(number.checked_sub(DAYS_BEFORE_1970)?.checked_mul(DAY_SECONDS)?)?.replace(" 00:00:00", ""),
        "unix_timestamp" => time(number)?,
        _ => return None,
    };
    // A partition below all dates is a usual place for zero dates.
    Some(if first.as_str() < YEAR_ONE { YEAR_ONE.to_owned() } else { first })
}
