//! Cuts a table into ranges of a key.

use drover_common::work::{Spec, Split};
use drover_common::{Error, Result};
use drover_connector_api::PlanRequest;
use drover_connector_api::sql::{Input, KeyRange, Relation, Size, Splitting, name_parts, unquote};
use oracledb::{OracleTimestamp, Row, enquote_literal};
use serde::{Deserialize, Serialize};

use super::Keys;
use super::connection::{Connection, error};
use super::decode::{Kind, clock_text};

/// Boundaries come from about this many rows of a larger table.
const SAMPLE_ROWS: u64 = 200_000;
/// For a table without statistics.
pub const GUESSED_ROW_BYTES: u64 = 100;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SplitSpec {
    pub condition: Option<String>,
    /// Whether the table is read as of the job's SCN.
    pub flashback: bool,
}

pub struct TablePlan {
    pub splits: Vec<Split>,
    pub flashback: bool,
    pub rows_stay_put: bool,
    pub note: String,
}

pub struct Planner<'a> {
    pub keys: &'a Keys,
    pub connection: &'a Connection,
    pub index: usize,
    pub input: &'a Input,
}

/// The database's current SCN, if the account may ask for it in either way.
pub async fn current_scn(connection: &Connection) -> Result<Option<u64>> {
    for sql in ["SELECT DBMS_FLASHBACK.GET_SYSTEM_CHANGE_NUMBER FROM dual", "SELECT current_scn FROM v$database"] {
        if let Some(row) = connection.rows_if_allowed(sql.to_owned()).await?.first() {
            return row.get(0).map_err(error);
        }
    }
    Ok(None)
}

/// The condition that finds a table in the data dictionary, whose view is called `t`.
fn dictionary_entry(table: &str) -> Option<String> {
    let stored = |part: &str| enquote_literal(&if part.starts_with('"') { unquote(part) } else { part.to_uppercase() });
    let (owner, name) = match name_parts(table)?[..] {
        [name] => ("SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA')".to_owned(), name),
        [owner, name] => (stored(owner), name),
        _ => return None,
    };
    Some(format!("t.owner = {owner} AND t.table_name = {}", stored(name)))
}

/// Lists the columns of a table's primary key, in order.
pub fn primary_key_query(table: &str) -> Option<String> {
    Some(format!(
        "SELECT c.column_name FROM all_constraints t \
         JOIN all_cons_columns c ON c.owner = t.owner AND c.constraint_name = t.constraint_name \
         WHERE t.constraint_type = 'P' AND {} ORDER BY c.position",
        dictionary_entry(table)?
    ))
}

impl Planner<'_> {
    pub async fn plan(&self, request: &PlanRequest<'_>, scn: Option<u64>) -> Result<TablePlan> {
        let Relation::Table(table) = &self.input.relation else { return self.whole("it is a query", false, 0) };
        let flashback = self.can_flash_back(table, scn).await?;
        let asked = match self.keys.splitting(self.input, request, flashback) {
            Splitting::Whole(reason) => return self.whole(reason, flashback, 0),
            Splitting::OnKey(key) => Some(key),
            Splitting::Free => None,
        };
        let primary = self.primary_key(table).await?;
        let Some(key) = asked.clone().or_else(|| primary.clone()) else {
            return self.whole("it has no primary key, and the job sets no splitPk", flashback, 0);
        };
        let key = if name_parts(&key).is_some() { key } else { format!("({key})") };
        if let Some(reason) = self.unfit_key(table, &key).await? {
            return self.whole(reason, flashback, 0);
        }
        let size = self.size(table).await?;
        let count = self.keys.split_count(size, request.channels);
        let boundaries = if count > 1 { self.boundaries(table, &key, size, count).await? } else { Vec::new() };
        if boundaries.is_empty() {
            return self.whole("it is small", flashback, size.rows);
        }
        let is_primary = primary.is_some_and(|primary| primary == key || unquote(&primary) == key.to_uppercase());
        let ranges = KeyRange::cover(boundaries, !is_primary);
        let estimated_rows = size.rows / ranges.len() as u64;
        let split = |range: &KeyRange| {
            let spec = Spec::new(&SplitSpec { condition: range.condition(&key), flashback })?;
            Ok(Split { table: self.index, label: range.label(table, &key), estimated_rows, spec })
        };
        let consistency = match flashback {
            true => "as of one SCN",
            false => "each as of its own start, since the account cannot read it AS OF SCN",
        };
        let note = format!("{table} is read in {} splits on {key}, {consistency}", ranges.len());
        Ok(TablePlan {
            splits: ranges.iter().map(split).collect::<Result<_>>()?,
            flashback,
            rows_stay_put: is_primary,
            note,
        })
    }

    fn whole(&self, reason: &str, flashback: bool, estimated_rows: u64) -> Result<TablePlan> {
        let name = &self.input.name;
        let spec = Spec::new(&SplitSpec { condition: None, flashback })?;
        let splits = vec![Split { table: self.index, label: name.clone(), estimated_rows, spec }];
        Ok(TablePlan {
            splits,
            flashback,
            rows_stay_put: true,
            note: format!("{name} is read as one split, since {reason}"),
        })
    }

    /// It takes the FLASHBACK right, and a table that was not altered in the last seconds.
    async fn can_flash_back(&self, table: &str, scn: Option<u64>) -> Result<bool> {
        let Some(scn) = scn.filter(|_| name_parts(table).is_some()) else { return Ok(false) };
        let probe = format!("SELECT 1 FROM {table} AS OF SCN {scn} WHERE ROWNUM <= 1");
        match self.connection.rows(probe).await {
            Err(error) if error.is_retryable() => Err(error),
            answer => Ok(answer.is_ok()),
        }
    }

    /// Its first column, quoted.
    async fn primary_key(&self, table: &str) -> Result<Option<String>> {
        let Some(sql) = primary_key_query(table) else { return Ok(None) };
        let rows = self.connection.rows_if_allowed(sql).await?;
        rows.first().map(|row| Ok(format!("\"{}\"", row.get::<&str>(0).map_err(error)?))).transpose()
    }

    async fn unfit_key(&self, table: &str, key: &str) -> Result<Option<&'static str>> {
        let columns = self.connection.describe(self.keys.select_from(key, table, None)).await?;
        let mut session = self.keys.login.session.iter().map(|sql| sql.value.to_uppercase());
        let sorts_its_own_way = session.any(|sql| sql.contains("NLS_SORT") || sql.contains("NLS_LANGUAGE"));
        Ok(match Kind::of(&columns[0])? {
            Kind::Text if sorts_its_own_way => Some("its key is text, and session changes how text is sorted"),
            Kind::Number | Kind::Text | Kind::RowId | Kind::Bytes | Kind::WallClock | Kind::Instant => None,
            _ => Some("Drover has no ranges for its key's type"),
        })
    }

    async fn size(&self, table: &str) -> Result<Size> {
        let mut statistics = Vec::new();
        if let Some(entry) = dictionary_entry(table) {
            let sql = format!("SELECT t.num_rows, t.avg_row_len FROM all_tables t WHERE {entry} AND t.num_rows > 0");
            statistics = self.connection.rows_if_allowed(sql).await?;
        }
        let statistic = |index: usize| statistics.first().and_then(|row| row.get::<u64>(index).ok());
        let rows = match statistic(0).filter(|_| self.keys.filter.is_none()) {
            Some(rows) => rows,
            None => {
                let counted = self.connection.rows(self.keys.select_from("COUNT(*)", table, None)).await?;
                counted.first().map_or(Ok(0), |row| row.get(0)).map_err(error)?
            }
        };
        Ok(Size { rows, bytes: rows.saturating_mul(statistic(1).unwrap_or(GUESSED_ROW_BYTES)) })
    }

    async fn boundaries(&self, table: &str, key: &str, size: Size, count: usize) -> Result<Vec<String>> {
        let query = |from: &str| {
            let columns = format!("{key} AS k, NTILE({count}) OVER (ORDER BY {key}) AS tile");
            let tiles = self.keys.select_from(&columns, from, Some(&format!("{key} IS NOT NULL")));
            format!("SELECT MIN(k) FROM ({tiles}) tiles GROUP BY tile ORDER BY tile")
        };
        let mut lowest = Vec::new();
        if size.rows > 2 * SAMPLE_ROWS && name_parts(table).is_some() {
            let percent = (100.0 * SAMPLE_ROWS as f64 / size.rows as f64).max(0.000_001);
            // Most views cannot be sampled.
            lowest = self.connection.rows_if_allowed(query(&format!("{table} SAMPLE ({percent:.6})"))).await?;
        }
        if lowest.is_empty() {
            lowest = self.connection.rows(query(table)).await?;
        }
        lowest.iter().skip(1).filter_map(|row| literal(row).transpose()).collect()
    }
}

/// `None` for a value that a literal might not give back exactly. Its two ranges are then one.
fn literal(row: &Row) -> Result<Option<String>> {
    let column = row.columns().first().ok_or_else(|| Error::internal("a row without columns"))?;
    let text = || row.get::<String>(0).map_err(error);
    let clock = || row.get::<OracleTimestamp>(0).map_err(error).map(|at| (at.year() > 0).then(|| clock_text(&at)));
    let type_name = column.db_type().name();
    Ok(match Kind::of(column)? {
        Kind::Number => Some(text()?),
        Kind::RowId => Some(enquote_literal(&text()?)),
        Kind::Text => {
            // A statement is read in the database's character set, which may lack what a national column holds.
            let is_national = type_name.starts_with("DB_TYPE_N");
            let survives = |text: &String| !text.contains(char::is_control) && (!is_national || text.is_ascii());
            Some(text()?).filter(survives).map(|text| enquote_literal(&text))
        }
        Kind::Bytes => Some(format!("HEXTORAW('{}')", hex::encode(row.get::<&[u8]>(0).map_err(error)?))),
        // Beside a TIMESTAMP, a DATE column's index would go unused.
        Kind::WallClock if type_name == "DB_TYPE_DATE" => clock()?.map(|at| date_literal(&at)),
        Kind::WallClock => clock()?.map(|at| format!("TIMESTAMP '{at}'")),
        Kind::Instant => clock()?.map(|at| format!("TIMESTAMP '{at} +00:00'")),
        _ => None,
    })
}

pub fn date_literal(clock: &str) -> String {
    format!("TO_DATE('{clock}', 'YYYY-MM-DD HH24:MI:SS')")
}
