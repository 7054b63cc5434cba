//! What the catalog says of the tables that are refreshed. Each query asks for all of them at once.

use drover_common::{Error, Result};
use drover_connector_api::staging::{Columns, Contents, Reference, StagedTable};

use crate::postgres::net::{Connection, Record};
use crate::postgres::{identifier, literal};

#[derive(Default)]
pub struct Facts {
    pub bytes: u64,
    pub has_triggers: bool,
    /// The columns that are NOT NULL.
    pub required: Vec<String>,
    /// The columns that can be set to `DEFAULT`, and are no counters.
    pub defaulted: Vec<String>,
    /// The definition of each `CHECK`, and its columns.
    pub checks: Vec<(String, Vec<String>)>,
    /// Staging tables of other runs, as SQL.
    pub leftovers: Vec<String>,
}

fn qualified(schema: &str, name: &str) -> String {
    format!("{}.{}", identifier(schema), identifier(name))
}

/// Rows of `(place, id)`, for a `FROM` clause.
pub fn listed<'a>(tables: impl IntoIterator<Item = &'a String>) -> String {
    let row = |(place, table): (usize, &String)| format!("({place}, {}::regclass::oid)", literal(table));
    format!("(VALUES {}) AS listed(place, id)", tables.into_iter().enumerate().map(row).collect::<Vec<_>>().join(", "))
}

/// Rows that start with a table's place, in a list for each table.
pub async fn by_table(connection: &mut Connection, count: usize, sql: &str) -> Result<Vec<Vec<Record>>> {
    let mut lists: Vec<Vec<Record>> = (0..count).map(|_| Vec::new()).collect();
    connection.query(sql).await?.rows.into_iter().for_each(|row| lists[row.number::<usize>(0)].push(row));
    Ok(lists)
}

impl Facts {
    /// Also fills in the tables' names and keys, and refuses those that the user cannot refresh.
    pub async fn read(connection: &mut Connection, tables: &mut [StagedTable]) -> Result<Vec<Self>> {
        let listed = listed(tables.iter().map(|table| &table.name));
        let is_fixed = if connection.is_at_least(10) { "attidentity = 'a'" } else { "false" };
        let is_secured = if connection.is_at_least(10) { "row_security_active(id)" } else { "false" };
        let sql = format!(
            "SELECT place, 'table', nspname, relname, relkind IN ('r', 'p'), pg_relation_size(id), \
               has_schema_privilege(n.oid, 'create'), has_table_privilege(id, 'select') AND has_table_privilege(id, 'delete'), \
               has_any_column_privilege(id, 'update'), {is_secured}, \
               EXISTS (SELECT 1 FROM pg_trigger WHERE tgrelid = id AND tgtype::int & 3 = 3) \
             FROM {listed} JOIN pg_class c ON c.oid = id JOIN pg_namespace n ON n.oid = relnamespace; \
             SELECT place, 'column', attname, attnotnull, {is_fixed} FROM {listed} JOIN pg_attribute ON attrelid = id \
             WHERE attnum > 0 AND NOT attisdropped AND attnotnull; \
             SELECT place, 'defaulted', attname FROM {listed} JOIN pg_attribute ON attrelid = id \
             LEFT JOIN pg_attrdef ON adrelid = id AND adnum = attnum WHERE attnum > 0 AND NOT attisdropped \
               AND coalesce(pg_get_expr(adbin, adrelid) !~ '^(nextval[(]|AUTO_INCREMENT)', NOT attnotnull); \
             SELECT place, 'key', indexrelid, attname FROM {listed} JOIN pg_index ON indrelid = id \
             JOIN generate_series(0, 31) AS parts(part) ON indclass[part] IS NOT NULL \
             JOIN pg_attribute ON attrelid = id AND attnum = indkey[part] \
             WHERE indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL \
             ORDER BY place, indisprimary DESC, indexrelid, part; \
             SELECT place, 'check', pg_get_constraintdef(c.oid), attname FROM {listed} JOIN pg_constraint c ON conrelid = id \
             LEFT JOIN pg_attribute ON attrelid = id AND attnum = ANY (conkey) WHERE contype = 'c' ORDER BY place, c.oid"
        );
        let lists = by_table(connection, tables.len(), &sql).await?;
        let ours = "SELECT nspname, relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace \
            WHERE relkind = 'r' AND relname ~ '^drover_(rows|stale|past)_'";
        let ours = connection.query(ours).await?.rows;
        let mut all = Vec::new();
        for (table, rows) in tables.iter_mut().zip(&lists) {
            let tagged = |tag: &'static str| rows.iter().filter(|row| row.text(1) == tag).collect::<Vec<_>>();
            let grouped = |tag: &'static str| -> Vec<(String, Vec<String>)> {
                let group = |rows: &[&Record]| {
                    (rows[0].text(2).to_owned(), rows.iter().map(|row| row.text(3).to_owned()).collect())
                };
                tagged(tag).chunk_by(|one, next| one.text(2) == next.text(2)).map(group).collect()
            };
            let own = rows.first().ok_or_else(|| Error::user(format!("there is no table {}", table.name)))?;
            let schema = own.text(2);
            table.place(own.text(3), |name| qualified(schema, name));
            refuse_unfit(table, own)?;
            table.choose_key(grouped("key").into_iter().map(|(_, columns)| columns).collect())?;
            let fixed = tagged("column").into_iter().filter(|row| row.flag(4)).map(|row| row.text(2).to_owned());
            table.fixed = fixed.filter(|name| table.columns.contains(name)).collect();
            let leftovers = ours.iter().filter(|row| row.text(0) == schema && table.is_leftover(row.text(1)));
            all.push(Self {
                bytes: own.number(5),
                has_triggers: own.flag(10),
                required: tagged("column").iter().map(|row| row.text(2).to_owned()).collect(),
                defaulted: tagged("defaulted").iter().map(|row| row.text(2).to_owned()).collect(),
                checks: grouped("check"),
                leftovers: leftovers.map(|row| qualified(schema, row.text(1))).collect(),
            });
        }
        Ok(all)
    }
}

fn refuse_unfit(table: &StagedTable, own: &Record) -> Result<()> {
    let name = &table.name;
    let problem = if !own.flag(4) {
        format!("{name} is a view or a foreign table; name the table that holds its rows")
    } else if !own.flag(6) {
        format!(
            "permission denied: rows reach {name} through a staging table, which needs CREATE on the schema {}",
            own.text(2)
        )
    } else if !own.flag(7) || !own.flag(8) && table.contents != Contents::Keys {
        format!("permission denied: refreshing {name} needs SELECT, INSERT, UPDATE and DELETE on it")
    } else if own.flag(9) {
        format!(
            "row security hides rows of {name} from the user, which would stay; log in as its owner, or with BYPASSRLS"
        )
    } else {
        return Ok(());
    };
    Err(Error::user(problem))
}

/// The foreign keys from and to the tables.
pub async fn references(connection: &mut Connection, tables: &[&StagedTable]) -> Result<Vec<Reference>> {
    let listed = listed(tables.iter().map(|table| &table.target));
    // A partition has a copy of each of its table's.
    let is_own = if connection.is_at_least(11) { "conparentid = 0" } else { "true" };
    let end = |table: &str, key: &str| {
        format!(
            "(SELECT nspname FROM pg_class r JOIN pg_namespace n ON n.oid = relnamespace WHERE r.oid = {table}), \
             (SELECT relname FROM pg_class r WHERE r.oid = {table}), \
             (SELECT attname FROM pg_attribute WHERE attrelid = {table} AND attnum = {key}[part])"
        )
    };
    let sql = format!(
        "WITH ids AS (SELECT id FROM {listed}) SELECT c.oid, conname, confdeltype <> 'a' OR confupdtype <> 'a', {}, {} \
         FROM pg_constraint c JOIN generate_series(1, 32) AS parts(part) ON conkey[part] IS NOT NULL \
         WHERE contype = 'f' AND {is_own} AND (conrelid IN (SELECT id FROM ids) OR confrelid IN (SELECT id FROM ids)) \
         ORDER BY c.oid, part",
        end("conrelid", "conkey"),
        end("confrelid", "confkey")
    );
    let reference = |rows: &[Record]| {
        let end = |at: usize| Columns {
            table: qualified(rows[0].text(at), rows[0].text(at + 1)),
            columns: rows.iter().map(|row| row.text(at + 2).to_owned()).collect(),
        };
        Reference { name: rows[0].text(1).to_owned(), acts: rows[0].flag(2), child: end(3), parent: end(6) }
    };
    Ok(connection.query(&sql).await?.rows.chunk_by(|one, next| one.text(0) == next.text(0)).map(reference).collect())
}
