//! What must be known of a table in order to read its changes, and to notice that it was altered.

use std::collections::{BTreeMap, HashMap};

use drover_common::{Error, Result};
use drover_connector_api::migration::{Destination, Migration, Patterns, SourceTable};
use drover_connector_api::schema::{self, TableSchema};
use serde::{Deserialize, Serialize};

use super::site::Site;
use super::slot::Slot;
use crate::postgres::database::types::DIALECT;
use crate::postgres::database::{Catalog, oid_array};
use crate::postgres::net::{Connection, Record};

const MOST_NAMED_PROBLEMS: usize = 12;

/// By their oids.
pub type Tables = BTreeMap<u32, Table>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Table {
    /// With its schema, and without quotes.
    pub name: String,
    pub sql: String,
    /// In a system without schemas.
    pub target_name: String,
    pub is_partitioned: bool,
    /// The table that it is a partition or an heir of, or 0.
    pub parent: u32,
    /// A digest of a partition's bounds. Empty for any other table.
    pub bounds: String,
    /// Changes when its rows are written anew, as by TRUNCATE, VACUUM FULL or a change of type.
    pub file: u32,
    /// Changes whenever a column's definition is touched.
    pub stamp: u64,
    /// The highest number that a column ever had.
    pub last_column: i16,
    /// The oid of its entry in the publication, or 0. Under another one, some of its changes went unlogged.
    pub membership: u32,
    pub columns: Vec<Column>,
    /// The numbers of the columns by which the log names a row. Empty if it gives all the row's values.
    pub key: Vec<i16>,
    /// In openGauss: the target's copy of it has the transactions whose commit sequence numbers are below this.
    pub copied_before: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Column {
    pub number: i16,
    pub name: String,
    pub type_oid: u32,
    pub modifier: i32,
    pub collation: u32,
    /// Its type as SQL.
    pub declared: String,
    pub is_generated: bool,
    pub is_inherited: bool,
    /// Its value in the rows from before it was added, unless that is NULL.
    pub filler: Option<String>,
    /// Sorted: a digest for each label of an enum and each composite type within its type. If one goes, its values read otherwise.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub spellings: Vec<String>,
}

impl Table {
    pub fn is_partition(&self) -> bool {
        !self.bounds.is_empty()
    }

    pub fn lacks_publishing(&self) -> bool {
        !self.is_partitioned && self.membership == 0
    }

    /// The log leaves out generated columns.
    pub fn logged_columns(&self) -> impl Iterator<Item = &Column> + Clone {
        self.columns.iter().filter(|column| !column.is_generated)
    }

    pub fn column(&self, number: i16) -> Option<&Column> {
        self.columns.iter().find(|column| column.number == number)
    }

    fn key_names(&self) -> Vec<String> {
        self.key.iter().filter_map(|number| Some(self.column(*number)?.name.clone())).collect()
    }

    /// Its logged columns and its key.
    pub fn source_table(&self) -> SourceTable {
        self.as_part_of(self)
    }

    /// The same, under the names of the table that takes its rows.
    pub fn as_part_of(&self, owner: &Self) -> SourceTable {
        let column = |column: &Column| schema::Column { name: column.name.clone(), ..schema::Column::default() };
        let schema = TableSchema {
            name: owner.target_name.clone(),
            dialect: DIALECT,
            columns: self.logged_columns().map(column).collect(),
            key: self.key_names(),
            ..TableSchema::default()
        };
        SourceTable { name: owner.name.clone(), sql: owner.sql.clone(), schema, ..SourceTable::default() }
    }
}

pub fn name_for_target(tables: &mut Tables, described: &[SourceTable]) {
    let names: HashMap<&str, &String> =
        described.iter().map(|table| (table.sql.as_str(), &table.schema.name)).collect();
    for table in tables.values_mut() {
        if let Some(name) = names.get(table.sql.as_str()) {
            table.target_name.clone_from(name);
        }
    }
}

/// Which tables are followed, and how the target has them.
pub struct Scope {
    pub patterns: Patterns,
    /// The target is PostgreSQL too, and has each partition as a table of its own.
    pub is_same_system: bool,
}

/// The tables as the catalog has them.
pub struct Survey {
    pub catalog: Catalog,
    pub tables: Tables,
    /// Why a table cannot be followed, and what to do.
    pub problems: BTreeMap<u32, String>,
}

impl Survey {
    pub fn refuse_problems(&self) -> Result<()> {
        refuse(&self.problems)
    }

    pub fn refuse_unpublished(&self) -> Result<()> {
        let unpublished = self.tables.values().find(|table| table.lacks_publishing());
        unpublished.map_or(Ok(()), |table| Err(Error::transient(format!("the table {} has just been made", table.sql))))
    }
}

pub fn refuse(problems: &BTreeMap<u32, String>) -> Result<()> {
    let more = problems.len().checked_sub(MOST_NAMED_PROBLEMS + 1).map(|more| format!("and {} more tables", more + 1));
    Error::join(problems.values().take(MOST_NAMED_PROBLEMS).chain(&more).map(Error::user))
}

impl Scope {
    pub fn of(migration: &Migration<'_>) -> Self {
        let is_same_system = matches!(migration.destination, Destination::SameSystem(_));
        Self { patterns: migration.patterns.clone(), is_same_system }
    }

    /// The table of the source that stands for the one which takes this table's rows.
    pub fn owner(&self, tables: &Tables, oid: u32) -> u32 {
        let parent = |oid: &u32| {
            tables.get(oid).filter(|table| table.is_partition() && !self.is_same_system).map(|table| table.parent)
        };
        std::iter::successors(Some(oid), parent).last().unwrap_or(oid)
    }

    /// The tables that have one of their own in the target.
    pub fn owners(&self, tables: &Tables) -> Vec<SourceTable> {
        // In PostgreSQL, the target's table shows the rows of its heirs too.
        let only = |table: &Table| if table.is_partitioned || self.is_same_system { "" } else { "ONLY " };
        let owners = tables.iter().filter(|(oid, _)| self.owner(tables, **oid) == **oid);
        owners
            .map(|(_, table)| SourceTable { from: format!("{}{}", only(table), table.sql), ..table.source_table() })
            .collect()
    }

    pub async fn survey_now(&self, site: &Site, connection: &mut Connection, slot: &Slot) -> Result<Survey> {
        site.begin_reading(connection);
        let survey = self.survey(connection, slot).await;
        connection.roll_back();
        survey
    }

    /// In an open transaction. It locks no table, so DDL does not hold it up.
    pub async fn survey(&self, connection: &mut Connection, slot: &Slot) -> Result<Survey> {
        let catalog = Catalog::list(connection, &self.patterns).await?;
        let listed = |(oid, relation): (&u32, &crate::postgres::database::Relation)| {
            let (name, sql) = (format!("{}.{}", relation.schema, relation.name), relation.sql.clone());
            (*oid, Table { name, sql, is_partitioned: relation.is_partitioned, ..Table::default() })
        };
        let mut tables: Tables = catalog.taken.iter().map(listed).collect();
        let answer = connection.query(&survey_query(&oid_array(tables.keys()), slot, connection)).await?;
        let (mut facts, mut spellings) = (Vec::new(), HashMap::<u32, Vec<String>>::new());
        for row in answer.rows.iter().filter(|row| row.text(1) == "type") {
            spellings.entry(row.number(2)).or_default().push(row.text(3).to_owned());
        }
        spellings.values_mut().for_each(|digests| digests.sort_unstable());
        for row in &answer.rows {
            let Some(table) = tables.get_mut(&row.number(0)) else { continue };
            match row.text(1) {
                "table" => {
                    (table.parent, table.bounds) = (row.number(2), row.text(3).to_owned());
                    (table.file, table.last_column, table.membership) = (row.number(4), row.number(5), row.number(6));
                    facts.push(row);
                }
                "column" => {
                    table.stamp += row.number::<u64>(2);
                    table.columns.extend((!row.flag(3)).then(|| column(row, &spellings)));
                }
                _ => table.key.push(row.number(2)),
            }
        }
        let mut problems = BTreeMap::new();
        for row in facts {
            let oid = row.number(0);
            let owner_key = tables.get(&self.owner(&tables, oid)).map(Table::key_names);
            let Some(table) = tables.get_mut(&oid) else { continue };
            let is_logged = |number: &i16| table.column(*number).is_some_and(|column| !column.is_generated);
            // A key of one partition does not tell the rows of all apart.
            if !table.key.iter().all(is_logged) || owner_key != Some(table.key_names()) {
                table.key.clear();
            }
            let problem = self.problem(table, row, connection.is_at_least(18));
            problems.extend(problem.map(|problem| (oid, format!("{} {problem}", table.sql))));
        }
        Ok(Survey { catalog, tables, problems })
    }

    fn problem(&self, table: &Table, facts: &Record, minds_generated_identity: bool) -> Option<String> {
        let [is_full, is_unlogged, is_secured, is_owned, hashes_enum] =
            [7, 8, 9, 10, 11].map(|place| facts.flag(place));
        let (sql, has_generated) = (&table.sql, table.columns.iter().any(|column| column.is_generated));
        Some(match () {
            () if hashes_enum && self.is_same_system => {
                "is partitioned by the hash of an enum, which differs between databases".to_owned()
            }
            () if table.is_partitioned => return None,
            () if is_unlogged => format!("is UNLOGGED, so its changes are in no log. Run ALTER TABLE {sql} SET LOGGED"),
            () if !is_owned => {
                "is another role's, and only its owner may publish it. Grant that role to this user".to_owned()
            }
            () if is_secured => "has row-level security, which the log ignores. Use a role with BYPASSRLS".to_owned(),
            () if table.logged_columns().next().is_none() => "has no column that is logged".to_owned(),
            () if has_generated && !self.is_same_system => {
                "has a generated column, whose values are not in the log, and which the target would not compute"
                    .to_owned()
            }
            () if has_generated && is_full && minds_generated_identity => format!(
                "has a generated column and REPLICA IDENTITY FULL, so publishing it would make its updates fail. Give \
                 it a primary key, and run ALTER TABLE {sql} REPLICA IDENTITY DEFAULT"
            ),
            () if table.key.is_empty() && !is_full => format!(
                "has no replica identity by which to find its rows, so publishing it would make its updates and deletes \
                 fail. Give it a primary key that is not deferrable, or run ALTER TABLE {sql} REPLICA IDENTITY FULL"
            ),
            () => return None,
        })
    }
}

fn column(row: &Record, spellings: &HashMap<u32, Vec<String>>) -> Column {
    Column {
        number: row.number(4),
        name: row.text(5).to_owned(),
        type_oid: row.number(6),
        modifier: row.number(7),
        collation: row.number(8),
        declared: row.text(9).to_owned(),
        is_generated: row.flag(10),
        is_inherited: row.flag(11),
        filler: row.get(12).map(str::to_owned),
        spellings: spellings.get(&row.number(6)).cloned().unwrap_or_default(),
    }
}

/// For `WITH RECURSIVE`: each type of a user that a column of the `tables` has, with itself and every type within it.
pub fn types_within(tables: &str) -> String {
    format!(
        "within(outermost, type) AS ( \
           SELECT atttypid, atttypid FROM pg_attribute WHERE attrelid IN ({tables}) AND atttypid >= 16384 \
           UNION SELECT outermost, part FROM within JOIN pg_type t ON t.oid = type, LATERAL ( \
             SELECT typelem UNION ALL SELECT typbasetype UNION ALL SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid \
             UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid) AS parts(part) WHERE part >= 16384)"
    )
}

fn survey_query(oids: &str, slot: &Slot, connection: &Connection) -> String {
    let is_generated = if connection.is_at_least(12) { "attgenerated <> ''" } else { "false" };
    let within = types_within(&format!("SELECT unnest({oids})"));
    // A label's `xmin` shows one that was renamed and renamed back.
    format!(
        "SELECT c.oid, 'table', (SELECT min(inhparent::int8) FROM pg_inherits WHERE inhrelid = c.oid), md5(relpartbound::text), \
           relfilenode, relnatts, (SELECT r.oid FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid \
             WHERE prrelid = c.oid AND pubname = '{slot}'), \
           relreplident = 'f', relpersistence = 'u', row_security_active(c.oid), pg_has_role(relowner, 'usage'), \
           relkind = 'p' AND EXISTS (SELECT FROM pg_partitioned_table JOIN pg_opclass o ON o.oid = ANY (partclass) \
             WHERE partrelid = c.oid AND partstrat = 'h' AND opcname = 'enum_ops') \
         FROM pg_class c WHERE c.oid IN (SELECT unnest({oids})); \
         SELECT attrelid, 'column', xmin, attisdropped, attnum, attname, atttypid, atttypmod, attcollation, \
           format_type(atttypid, atttypmod), {is_generated}, attinhcount > 0, \
           CASE WHEN atthasmissing THEN array_to_string(attmissingval, '') END \
         FROM pg_attribute WHERE attrelid IN (SELECT unnest({oids})) AND attnum > 0 ORDER BY attrelid, attnum; \
         SELECT indrelid, 'key', indkey[place] FROM pg_index JOIN pg_class c ON c.oid = indrelid, \
           generate_series(0, indnkeyatts - 1) AS place \
         WHERE indrelid IN (SELECT unnest({oids})) AND indisvalid AND indimmediate AND NOT indisexclusion \
           AND CASE relreplident WHEN 'i' THEN indisreplident WHEN 'n' THEN false ELSE indisprimary END \
         ORDER BY indrelid, place; \
         WITH RECURSIVE {within} SELECT 0, 'type', outermost, left(md5(spelling), 8) FROM within, LATERAL ( \
           SELECT concat(e.oid, ' ', e.xmin, ' ', enumlabel) FROM pg_enum e WHERE enumtypid = type \
           UNION ALL SELECT string_agg(concat(attnum, ' ', atttypid), ' ' ORDER BY attnum) FROM pg_type t \
             JOIN pg_attribute ON attrelid = typrelid WHERE t.oid = type AND attnum > 0) AS spellings(spelling) \
         WHERE spelling IS NOT NULL"
    )
}
