//! Queries by which a server counts and sums its own rows.
//!
//! Equal sums mean equal rows. Unequal ones prove nothing, since the rows are then read and compared.

use drover_common::Result;

use crate::database::Family;
use crate::database::Probe;

/// Types whose binary form and number are the same on every server. All others are summed as text.
const BUILT_IN: &str = "bool int2 int4 int8 float4 float8 numeric text bytea uuid date time timetz timestamp \
    timestamptz interval jsonb inet tstzrange";

/// What a comparison must know of a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Release {
    pub family: Family,
    pub can_sum: bool,
    /// MariaDB drops the digits of a time that its column lacks, where the others round.
    pub cuts_times: bool,
}

impl Release {
    pub async fn ask(family: Family, probe: &mut Probe<'_>) -> Result<Self> {
        let sql = match family {
            Family::Postgres => "SELECT current_setting('server_version_num')",
            Family::Mysql => "SELECT VERSION()",
        };
        let version = probe.value(sql.to_owned()).await?.unwrap_or_default();
        let can_sum = family == Family::Mysql || version.parse().is_ok_and(|version: u32| version >= 110_000);
        Ok(Self { family, can_sum, cuts_times: version.contains("MariaDB") })
    }
}

/// The select list that gives the count and the sum. Each column has its name, and that of its type.
pub fn sums<'a>(family: Family, columns: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let value = |(name, type_name): (&str, &str)| {
        let (name, base) = (family.quote(name), type_name.split(['(', '[', ' ']).next().unwrap_or_default());
        match (family, base) {
            // The cast turns a domain into its base type.
            (Family::Postgres, _) if BUILT_IN.split_whitespace().any(|built_in| built_in == base) => {
                format!("{name}::{base}{}", if type_name.ends_with("[]") { "[]" } else { "" })
            }
            (Family::Postgres, _) => format!("{name}::text"),
            (Family::Mysql, _) => format!("IFNULL({}, 'N')", mysql_text(&name, base)),
        }
    };
    let values = columns.map(value).collect::<Vec<_>>().join(", ");
    match family {
        // The binary form is exact, and much cheaper than text. Only an array's hash takes bytes on every version.
        Family::Postgres => format!("count(*), sum(hash_array_extended(ARRAY[record_send(ROW({values}))], 0))"),
        Family::Mysql => {
            format!("COUNT(*), SUM(CAST(CONV(LEFT(MD5(CONCAT_WS(',', {values})), 15), 16, 10) AS UNSIGNED))")
        }
    }
}

/// Short, exact, and never taken for a separator or for NULL's mark.
fn mysql_text(name: &str, base: &str) -> String {
    match base {
        // Printed as it is, it has six digits.
        "float" => format!("{name} + 0e0"),
        "bit" => format!("{name} + 0"),
        "timestamp" => format!("UNIX_TIMESTAMP({name})"),
        "double" | "decimal" | "date" | "time" | "datetime" | "year" => name.to_owned(),
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" => name.to_owned(),
        "char" | "varchar" => format!("QUOTE(CONVERT({name} USING utf8mb4)) COLLATE utf8mb4_bin"),
        _ if base.ends_with("text") || ["enum", "set", "json"].contains(&base) => {
            format!("MD5(CONVERT({name} USING utf8mb4))")
        }
        _ => format!("MD5({name})"),
    }
}
