//! Pairs each table's columns with its target's by name, and finds what the target lacks.

use std::collections::HashSet;

use drover_common::job::sync::Mode;
use drover_common::{Error, Result};
use drover_connector_api::database::tables::{Changes, Description, ListedTable};
use drover_connector_api::database::{Access, Probe};
use drover_connector_api::schema::{Column, Type, decimals};
use drover_connector_api::sql::Syntax;

use super::changes::needs_key;
use super::ends::{Origin, TargetDatabase};
use super::hidden_columns::is_harmless;
use super::naming::TargetName;
use super::reading::{ReadTable, find_column, is_excluded};
use super::rehashing::short_hashed_key;
use super::widening::{Verdict, compare};
use super::{Shared, times};
use crate::mask::names_column;

const QUESTIONS_PER_QUERY: usize = 100;

/// A table and its target.
pub struct Pair {
    pub target: TargetName,
    /// `None` for a table that is yet to be made, and for files.
    pub found: Option<Description>,
    /// The source's columns that are copied, and the target's that take them.
    pub read: Vec<String>,
    pub written: Vec<String>,
    pub changes: Changes,
    /// The target's columns that the source lacks, and that nothing else fills.
    pub orphans: Vec<Column>,
    /// Known only where the table's mode depends on it.
    pub has_rows: Option<bool>,
    pub problems: Vec<String>,
}

impl Pair {
    /// The target's names for some of the source's columns.
    pub fn written_as(&self, names: &[String]) -> Vec<String> {
        let place = |name: &String| self.read.iter().position(|read| read == name);
        names.iter().map(|name| place(name).map_or(name, |place| &self.written[place]).clone()).collect()
    }

    /// The target's column for one of the source's, if it exists already.
    pub fn found_for(&self, name: &str) -> Option<&Column> {
        let place = self.read.iter().position(|read| read == name)?;
        self.found.as_ref()?.schema.column(&self.written[place])
    }

    pub fn is_plain(&self) -> bool {
        self.found.as_ref().is_none_or(|found| found.is_plain)
    }
}

impl Shared {
    /// Each table that is read, with its target.
    pub async fn pairs(&self) -> Result<Vec<(&ReadTable, &Pair)>> {
        let tables = self.read_tables().await?;
        let pairs = self.pairs.get_or_try_init(|| self.survey(tables)).await?;
        Ok(tables.iter().zip(pairs).collect())
    }

    async fn survey(&self, tables: &[ReadTable]) -> Result<Vec<Pair>> {
        let targets = &self.names().await?.targets[..tables.len()];
        let unmatched = |(table, target): (&ReadTable, &TargetName)| {
            let read: Vec<String> = table.schema().columns.iter().map(|column| column.name.clone()).collect();
            let changes = Changes { dialect: table.schema().dialect, ..Changes::default() };
            let (written, target, orphans, problems) = (read.clone(), target.clone(), Vec::new(), Vec::new());
            Pair { target, found: None, read, written, changes, orphans, has_rows: None, problems }
        };
        let mut pairs: Vec<Pair> = tables.iter().zip(targets).map(unmatched).collect();
        if let Some(target) = self.receiver.database() {
            let listed: Vec<&ListedTable> = targets.iter().filter_map(|target| target.listed.as_ref()).collect();
            let mut session = target.access.session(&[])?;
            let mut probe = Probe::new(&mut session, 0);
            let mut found = target.catalog.describe(&mut probe, &listed).await?.into_iter();
            for (table, pair) in tables.iter().zip(&mut pairs).filter(|(_, pair)| pair.target.listed.is_some()) {
                let found = found.next().ok_or_else(|| Error::internal("a table was not described"))?;
                match_columns(target, table, &found, self.origin.is_files(), pair);
                if let Origin::Files(files) = &self.origin {
                    times::fit_changes(&**files, target.access.database, table, pair).await?;
                }
                pair.problems.extend(other_key(table, pair, &found).into_iter().chain(lost_mask(table, pair)));
                pair.found = Some(found);
            }
            tables.iter().zip(&mut pairs).for_each(|(table, pair)| pair.problems.extend(short_hashed_key(table, pair)));
            let asks = |table: &ReadTable, pair: &Pair| {
                pair.found.is_some() && matches!(table.choice.mode(), Mode::None | Mode::Incremental)
            };
            let mut asked: Vec<&mut Pair> =
                tables.iter().zip(&mut pairs).filter(|(table, pair)| asks(table, pair)).map(|(_, pair)| pair).collect();
            let addresses: Vec<String> = asked.iter().map(|pair| pair.target.address.clone()).collect();
            asked.iter_mut().for_each(|pair| pair.has_rows = Some(false));
            for place in with_rows(&mut probe, target.access.database.syntax(), &addresses).await? {
                asked[place].has_rows = Some(true);
            }
        }
        let columns = tables.iter().zip(&pairs).map(|(table, pair)| {
            let theirs = pair.found.iter().flat_map(|found| &found.schema.columns).map(|column| column.name.clone());
            (&table.choice, theirs.chain(table.all_columns.clone()).collect())
        });
        self.refuse_idle_names("exclude", columns, |options| options.exclude.iter().collect())?;
        Ok(pairs)
    }
}

/// The places of those that have a row. Each is what follows `FROM`.
pub async fn with_rows(probe: &mut Probe<'_>, syntax: Syntax, relations: &[String]) -> Result<Vec<usize>> {
    let question = |(place, from): (usize, &String)| {
        format!("SELECT {place} FROM ({}) drover", syntax.first_rows(&format!("SELECT 1 AS one FROM {from}"), 1))
    };
    let (questions, mut places): (Vec<String>, Vec<usize>) =
        (relations.iter().enumerate().map(question).collect(), Vec::new());
    for questions in questions.chunks(QUESTIONS_PER_QUERY) {
        let answers = probe.column(questions.join(" UNION ALL ")).await.map_err(|error| error.context("the target"))?;
        places.extend(answers.iter().filter_map(|place| place.parse::<usize>().ok()));
    }
    Ok(places)
}

/// Refuses each column that only the target has, if it has values. `problem` completes a sentence that says so.
pub async fn refuse_filled_orphans(target: &Access, pairs: &[(&ReadTable, &Pair)], problem: &str) -> Result<()> {
    let (mut refusals, mut relations) = (Vec::new(), Vec::new());
    for (table, Pair { target: TargetName { address, shown, .. }, orphans, .. }) in pairs {
        for Column { name, .. } in orphans {
            relations.push(format!("{address} WHERE {} IS NOT NULL", target.database.quote(name)));
            refusals.push(Error::user(format!("{shown}.{name} has values{problem}")).context(&table.choice.place));
        }
    }
    let places = with_rows(&mut Probe::new(&mut target.session(&[])?, 0), target.database.syntax(), &relations).await?;
    Error::join(places.into_iter().map(|place| refusals[place].clone()))
}

/// Refuses to overwrite values that only the target has, such as those of a column that the source has dropped.
pub async fn refuse_to_erase(target: &Access, pairs: &[(&ReadTable, &Pair)]) -> Result<()> {
    let overwritten: Vec<_> =
        pairs.iter().copied().filter(|(table, _)| table.choice.mode() == Mode::Overwrite).collect();
    let problem = " that an overwrite would erase, since the source has no such column. Drop or rename it in the \
                   target, or list it in exclude to let its values go";
    refuse_filled_orphans(target, &overwritten, problem).await
}

/// Rows are matched by the target's key. A narrower one would merge rows that the source tells apart, and a wider one
/// would keep a row beside its successor.
fn other_key(table: &ReadTable, pair: &Pair, found: &Description) -> Option<String> {
    let ours = pair.written_as(&table.schema().key);
    let is_written = found.schema.key.iter().all(|name| pair.written.contains(name));
    let theirs = if found.merge_key.is_empty() && is_written { &found.schema.key } else { &found.merge_key };
    if !needs_key(table) || !table.choice.options.key.is_empty() || ours.is_empty() || theirs.is_empty() {
        return None;
    }
    let harm = if !ours.iter().all(|name| theirs.contains(name)) {
        "rows could be lost"
    } else if theirs.len() > ours.len() && table.choice.mode() != Mode::Mirror {
        "a changed row could be kept twice"
    } else {
        return None;
    };
    Some(format!(
        "its key is ({}) but the source's is ({}), so {harm}. Alter the target's key, or name it in `key`",
        theirs.join(", "),
        ours.join(", ")
    ))
}

/// A mask that is shared with other tables is not idle when one of them renames its column.
fn lost_mask(table: &ReadTable, pair: &Pair) -> Option<String> {
    let has_mask = |column: &&Column| table.choice.options.masks.keys().any(|name| names_column(name, &column.name));
    let gone = pair.orphans.iter().find(has_mask)?;
    let new = pair.changes.added.iter().find(|new| !has_mask(new) && !is_harmless(table, &new.name))?;
    Some(format!(
        "the masked column {} is gone from the source, and {} is new there and has no mask. Mask that, or list it in \
         `harmless`",
        gone.name, new.name
    ))
}

fn match_columns(target: &TargetDatabase, table: &ReadTable, found: &Description, is_file: bool, pair: &mut Pair) {
    let (ours, theirs) = (table.schema(), &found.schema);
    let is_same_dialect = ours.dialect == theirs.dialect;
    // A name that the source has too is not left to another case of it.
    let free = || theirs.columns.iter().map(|column| &column.name).filter(|name| ours.column(name).is_none());
    let mut taken = HashSet::new();
    (pair.read, pair.written) = (Vec::new(), Vec::new());
    for column in &ours.columns {
        let by_any_case = || theirs.column(find_column(&column.name, free())?);
        let counterpart = theirs.column(&column.name).or_else(by_any_case).filter(|other| taken.insert(&other.name));
        if counterpart.is_some_and(|other| other.is_generated) {
            continue;
        }
        pair.read.push(column.name.clone());
        pair.written.push(counterpart.unwrap_or(column).name.clone());
        let Some(other) = counterpart else {
            let mut added = Column { is_nullable: true, is_generated: false, ..column.clone() };
            if let Some(field) = table.table.schema.field_with_name(&column.name).ok().filter(|_| !is_file) {
                decimals::keep(&mut added, field, target.access.database);
            }
            pair.changes.added.push(added);
            continue;
        };
        // A file's text, or its number of no declared size, says nothing of what the column must hold.
        let is_untyped = is_file && (matches!(column.type_, Type::Text(_)) || table.is_untyped(&column.name));
        let type_ = match compare(&column.type_, &other.type_, is_same_dialect) {
            _ if is_untyped => continue,
            Verdict::Holds if is_same_dialect && target.catalog.outgrows(column, other) => column.type_.clone(),
            Verdict::Holds => continue,
            // A value that does not fit then makes a dirty row.
            Verdict::WidenTo(Type::Decimal(size)) if !target.catalog.has_decimal(size) => continue,
            Verdict::WidenTo(type_) => type_,
            Verdict::Loses => {
                let given = table.table.schema.field_with_name(&column.name).map(crate::inspection::type_of);
                pair.problems.push(format!(
                    "{} is {} in the source, which {} in the target cannot hold unchanged. Alter the target's column, \
                     or list it in exclude",
                    column.name,
                    given.unwrap_or_default(),
                    other.declared
                ));
                continue;
            }
        };
        let declared = if type_ == column.type_ { column.declared.clone() } else { String::new() };
        pair.changes.widened.push((other.clone(), Column { type_, declared, ..other.clone() }));
    }
    let is_left = |column: &&Column| {
        !taken.contains(&column.name) && !column.is_generated && !found.defaulted.contains(&column.name)
    };
    for column in theirs.columns.iter().filter(is_left) {
        if !column.is_nullable && found.is_plain {
            pair.problems.push(format!("{} is NOT NULL in the target, and is not copied from the source", column.name));
        } else if !is_excluded(&table.choice, &column.name) {
            pair.orphans.push(column.clone());
        }
    }
    let names = |columns: &[Column]| columns.iter().map(|column| &*column.name).collect::<Vec<_>>().join(", ");
    if taken.is_empty() || is_file && !pair.orphans.is_empty() && !pair.changes.added.is_empty() {
        pair.problems.push(format!(
            "columns go by name, and the target lacks {:.200} but has {:.200}. Rename them, or list some in exclude",
            names(&pair.changes.added),
            names(if taken.is_empty() { &theirs.columns } else { &pair.orphans })
        ));
    }
}
