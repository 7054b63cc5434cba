//! The SQL that moves rows from a temporary table into the target, as one upsert for each row would.

use drover_common::Result;

use super::keys::UniqueKey;
use super::mode::{Matching, Mode, OnConflict};
use super::table::{TableFacts, TargetColumn};
use crate::postgres::identifier;

pub const STAGE: &str = "drover_stage";
/// The stage's constraint that refuses a row which no unique key binds.
pub const HAS_KEY: &str = "drover_has_key";

/// The target's name in an upsert.
const PRESENT: &str = "drover_present";

/// Statements for the rows in [`STAGE`], which take them in the order in which they were copied there.
pub struct Merge {
    pub create: String,
    pub apply: String,
    /// For rows among which a key repeats, if `apply` cannot take those.
    pub apply_repeats: Option<String>,
    /// Rows may be copied straight into the target until one conflicts.
    pub may_copy_first: bool,
    /// For an update: the columns of its key, if rows have equal keys just where they have equal bytes there.
    pub exact_key: Option<Vec<String>>,
}

impl Merge {
    /// `None` if COPY does it all.
    pub fn of(mode: &Mode, table: &TableFacts) -> Result<Option<Self>> {
        if mode.is_insert() && table.takes_copy {
            return Ok(None);
        }
        let matching = mode.matching(table)?;
        let statements = Statements { table, matching: &matching, on_conflict: mode.on_conflict };
        let (apply, apply_repeats) = match mode.on_conflict {
            OnConflict::Refuse => (statements.insert(&table.column_list(), STAGE), None),
            OnConflict::Ignore if table.takes_on_conflict && mode.ignores_on_any_key() => {
                (format!("{} ON CONFLICT DO NOTHING", statements.insert(&table.column_list(), STAGE)), None)
            }
            _ if table.takes_on_conflict => (statements.on_conflict(false), Some(statements.on_conflict(true))),
            OnConflict::Update => (statements.update_and_insert(), None),
            OnConflict::Ignore => (statements.insert_missing(), None),
        };
        let exact_column =
            |name: &Option<String>| name.clone().filter(|name| table.column(name).is_some_and(TargetColumn::is_exact));
        let exact_key = match &matching.keys[..] {
            [key] if mode.updates() => key.terms.iter().map(|term| exact_column(&term.column)).collect(),
            _ => None,
        };
        let may_copy_first = table.takes_copy && matching.requirement.is_none();
        Ok(Some(Self { create: statements.create(), apply, apply_repeats, may_copy_first, exact_key }))
    }
}

struct Statements<'a> {
    table: &'a TableFacts,
    matching: &'a Matching<'a>,
    on_conflict: OnConflict,
}

impl Statements<'_> {
    fn create(&self) -> String {
        let declare = |name: &str, declared: &str| format!("{} {declared}", identifier(name));
        let written = self.table.written().map(|written| declare(&written.column.name, &written.attribute.declared));
        // A partial index may look at a column that the job leaves to its default.
        let is_looked_at = |name: &String| self.table.usable_keys().any(|key| key.predicate_columns.contains(name));
        let looked_at = self.table.left_out.iter().filter(|column| is_looked_at(&column.name)).map(|column| {
            let default = column.default.as_ref().map(|sql| format!(" DEFAULT ({sql})")).unwrap_or_default();
            declare(&column.name, &column.declared) + &default
        });
        let requirement = self.matching.requirement.iter().map(|sql| format!("CONSTRAINT {HAS_KEY} CHECK ({sql})"));
        format!("CREATE TEMPORARY TABLE {STAGE} ({})", joined(written.chain(looked_at).chain(requirement), ", "))
    }

    fn insert(&self, values: &str, from: &str) -> String {
        self.insert_into(&self.table.name, values, from)
    }

    fn insert_into(&self, target: &str, values: &str, from: &str) -> String {
        let has_identity = self.table.written().any(|written| written.attribute.is_always_identity);
        let overriding = if has_identity { "OVERRIDING SYSTEM VALUE" } else { "" };
        format!("INSERT INTO {target} ({}) {overriding} SELECT {values} FROM {from}", self.table.column_list())
    }

    /// Each key with its rows: those that it binds and no earlier key does. The last also has those that none binds.
    fn rows_by_key(&self, one_for_each_value: bool) -> impl Iterator<Item = (&UniqueKey, String)> {
        let keys = &self.matching.keys;
        keys.iter().enumerate().map(move |(place, key)| {
            let own = key.binds().filter(|_| place + 1 < keys.len());
            let others = keys[..place].iter().filter_map(|key| key.binds()).map(|binds| format!("NOT {binds}"));
            let filter = joined(["true".to_owned()].into_iter().chain(own).chain(others), " AND ");
            let rows = format!("{STAGE} WHERE {filter}");
            (*key, if one_for_each_value { self.survivors(key, &rows) } else { rows })
        })
    }

    /// One of the rows for each value of a key: the last for an update, else the first.
    fn survivors(&self, key: &UniqueKey, rows: &str) -> String {
        let order = if self.on_conflict == OnConflict::Update { "DESC" } else { "ASC" };
        let (and_binds, or_is_free) =
            key.binds().map(|binds| (format!(", {binds}"), format!("OR NOT {binds}"))).unwrap_or_default();
        format!(
            "(SELECT *, row_number() OVER (PARTITION BY {}{and_binds} ORDER BY ctid {order}) AS drover_rank \
             FROM {rows}) AS ranked WHERE drover_rank = 1 {or_is_free}",
            key.term_list()
        )
    }

    fn on_conflict(&self, with_repeats: bool) -> String {
        let upsert = |(key, rows): (&UniqueKey, String)| {
            let set = self.updated(key).map(|(_, name)| format!("{name} = excluded.{name}")).collect::<Vec<_>>();
            let action = match set.is_empty() {
                true => "NOTHING".to_owned(),
                false => format!("UPDATE SET {}{}", set.join(", "), self.unless_unchanged(key)),
            };
            let predicate = key.predicate.as_ref().map(|sql| format!("WHERE {sql}")).unwrap_or_default();
            let target = format!("{} AS {PRESENT}", self.table.name);
            let insert = self.insert_into(&target, &self.table.column_list(), &rows);
            format!("{insert} ON CONFLICT ({}) {predicate} DO {action}", key.term_list())
        };
        joined(self.rows_by_key(with_repeats).map(upsert), "; ")
    }

    /// A row that would stay the same is only locked. Stored bytes are compared, so 1.0 is not 1.00, nor 0 the same as -0.
    fn unless_unchanged(&self, key: &UniqueKey) -> String {
        let image = |row: &str| joined(self.updated(key).map(|(_, name)| format!("{row}.{name}")), ", ");
        match self.table.may_skip_updates {
            true => format!(" WHERE ROW({})::record *<> ROW({})::record", image(PRESENT), image("excluded")),
            false => String::new(),
        }
    }

    /// The columns that a conflict on `key` changes, each with its place among those written.
    fn updated(&self, key: &UniqueKey) -> impl Iterator<Item = (usize, String)> {
        // 'ann' finds 'Ann' where case is ignored, and must then replace it.
        let is_equal = |written: &TargetColumn| {
            written.is_exact() && key.terms.iter().any(|term| term.column.as_ref() == Some(&written.column.name))
        };
        let changed = self.table.written().enumerate();
        let changed = changed
            .filter(move |(_, written)| self.matching.updated.contains(&written.column.name) && !is_equal(written));
        changed.map(|(place, written)| (place, identifier(&written.column.name)))
    }

    /// For a target that has no `ON CONFLICT`.
    fn update_and_insert(&self) -> String {
        let merge = |(key, rows): (&UniqueKey, String)| {
            let (incoming, name) = (self.incoming(&[key], &rows), &self.table.name);
            let set = joined(self.updated(key).map(|(place, name)| format!("{name} = drover_{place}")), ", ");
            let update = format!("UPDATE {name} SET {set} FROM {incoming} WHERE {}", has_same_key(0, key));
            joined(
                (!set.is_empty()).then_some(update).into_iter().chain([self.insert_unless_found(&[key], &incoming)]),
                "; ",
            )
        };
        joined(self.rows_by_key(true).map(merge), "; ")
    }

    /// The same for `ignore`. Among several keys, repeats are refused, and sorted out as the rows are tried in halves.
    fn insert_missing(&self) -> String {
        let keys = &self.matching.keys;
        let rows = if let [key] = keys[..] { self.survivors(key, STAGE) } else { STAGE.to_owned() };
        self.insert_unless_found(keys, &self.incoming(keys, &rows))
    }

    /// Rows under names of Drover's own, so that the names in a key's SQL mean the target's columns.
    fn incoming(&self, keys: &[&UniqueKey], rows: &str) -> String {
        let values = self.table.written().enumerate();
        let mut list: Vec<String> =
            values.map(|(place, written)| format!("{} AS drover_{place}", identifier(&written.column.name))).collect();
        for (number, key) in keys.iter().enumerate() {
            let terms = key.terms.iter().enumerate();
            list.extend(terms.map(|(place, term)| format!("{} AS drover_key_{number}_{place}", term.sql)));
            list.extend(key.predicate.iter().map(|sql| format!("({sql}) AS drover_key_{number}")));
        }
        format!("(SELECT {} FROM {rows}) AS incoming", list.join(", "))
    }

    fn insert_unless_found(&self, keys: &[&UniqueKey], incoming: &str) -> String {
        let name = &self.table.name;
        let is_new = |(number, key): (usize, &&UniqueKey)| {
            format!("NOT EXISTS (SELECT 1 FROM {name} WHERE {})", has_same_key(number, key))
        };
        let values = joined((0..self.table.written().count()).map(|place| format!("drover_{place}")), ", ");
        format!("{} WHERE {}", self.insert(&values, incoming), joined(keys.iter().enumerate().map(is_new), " AND "))
    }
}

/// Compares a row of the target with an incoming one, by the key of that number.
fn has_same_key(number: usize, key: &UniqueKey) -> String {
    let equals = if key.matches_nulls { "IS NOT DISTINCT FROM" } else { "=" };
    let terms = key.terms.iter().enumerate();
    let terms = terms.map(|(place, term)| format!("{} {equals} drover_key_{number}_{place}", term.sql));
    joined(terms.chain(key.predicate.iter().map(|sql| format!("({sql}) AND drover_key_{number}"))), " AND ")
}

fn joined(parts: impl Iterator<Item = String>, separator: &str) -> String {
    parts.collect::<Vec<_>>().join(separator)
}
