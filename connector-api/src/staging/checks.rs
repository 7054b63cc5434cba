//! What must hold of staged rows before any target is changed.

use async_trait::async_trait;
use drover_common::{Error, Result};

use super::merge::{Merge, MergeSyntax, NEW, STALE};
use super::{Columns, Contents, StagedTable};

/// A smaller table may lose any share of its rows but all.
const LEAST_ROWS_TO_GUARD: u64 = 100;
const CHILD: &str = "drover_child";
const PARENT: &str = "drover_parent";
const OLD: &str = "drover_old";

/// The session that will apply the tables.
#[async_trait]
pub trait Queries: Send {
    /// The first row as text, if there is one.
    async fn first_row(&mut self, sql: &str) -> Result<Option<Vec<String>>>;
}

/// A foreign key.
#[derive(Clone, Debug, Default)]
pub struct Reference {
    pub name: String,
    pub child: Columns,
    pub parent: Columns,
    /// It cascades, sets NULL or restricts, where others are only checked when a statement ends.
    pub acts: bool,
}

impl Reference {
    pub fn touches(&self, table: &StagedTable) -> bool {
        self.child.table == table.target || self.parent.table == table.target
    }
}

pub struct Checks<'a> {
    pub syntax: &'a MergeSyntax,
    pub session: &'a mut dyn Queries,
}

impl<'a> Checks<'a> {
    /// Refuses to take most of a table's rows. Returns whether there is anything to apply.
    pub async fn size(&mut self, table: &StagedTable) -> Result<bool> {
        let changes = match table.has_stale() {
            true => Some((self.count(&table.rows, None).await?, self.count(&table.stale, None).await?)),
            false => None,
        };
        let sizes = match changes {
            Some((0, 0)) => return Ok(false),
            _ if table.allow_shrink => None,
            Some((rows, stale)) if stale <= rows => None,
            Some((rows, stale)) => {
                let lost = stale - rows;
                let old = self.count(&table.target, Some(2 * lost + 1)).await?;
                Some((old, old.saturating_sub(lost)))
            }
            None => {
                let new = self.count(&table.rows, None).await?;
                Some((self.count(&table.target, None).await?, new))
            }
        };
        match sizes {
            Some((old, new)) if new == 0 && old > 0 || old >= LEAST_ROWS_TO_GUARD && 2 * new < old => {
                Err(Error::user(format!(
                    "{} has {old} rows and would be left with {new}, so nothing was changed. If the source is meant to \
                 have shrunk so, set allowShrink and run the job again",
                    table.name
                )))
            }
            _ => Ok(true),
        }
    }

    /// Refuses two rows with one key, of which a merge would keep either.
    pub async fn keys(&mut self, table: &StagedTable) -> Result<()> {
        if table.key.is_empty() || table.contents == Contents::Keys {
            return Ok(());
        }
        let (merge, StagedTable { target, rows, .. }) = (self.merge(table), table);
        let key = self.syntax.columns(NEW, &table.key);
        let (list, filled) = (key.join(", "), are_filled(&key));
        let mut queries =
            vec![format!("SELECT {list} FROM {rows} {NEW} WHERE {filled} GROUP BY {list} HAVING count(*) > 1")];
        // The other row of that key was equal to the target's, and so is not staged.
        queries.extend(table.has_stale().then(|| {
            let (is_paired, is_stale) = (merge.same_key(NEW, target), merge.is_stale(NEW));
            format!("SELECT {list} FROM {rows} {NEW} JOIN {target} ON {is_paired} WHERE NOT {is_stale}")
        }));
        match self.first_of(queries).await? {
            Some(values) => Err(Error::user(format!(
                "two rows would have the key ({}) = ({values}) in {}, so nothing was changed",
                table.key.join(", "),
                table.name
            ))),
            None => Ok(()),
        }
    }

    /// Refuses to leave a row without the one that it refers to. So no foreign key ever acts on a merge.
    pub async fn reference(&mut self, reference: &Reference, merged: &[&StagedTable]) -> Result<()> {
        let Reference { name, child, parent, .. } = reference;
        let [children, parents] = [child, parent]
            .map(|end| merged.iter().find(|table| table.target == end.table).map(|table| self.merge(table)));
        let syntax = self.syntax;
        let refers_to = |alias: &str| syntax.equal((alias, &parent.columns), (CHILD, &child.columns));
        let values = self.syntax.columns(CHILD, &child.columns);
        let mut is_orphan = are_filled(&values);
        for (table, condition) in final_rows(parent, parents.as_ref(), PARENT) {
            is_orphan += &format!(
                " AND NOT EXISTS (SELECT 1 FROM {table} {PARENT} WHERE {} AND {condition})",
                refers_to(PARENT)
            );
        }
        let mut queries = Vec::new();
        for (table, condition) in final_rows(child, children.as_ref(), CHILD) {
            let mut from = format!("{table} {CHILD}");
            // A row that stays as it is can only be orphaned by a change of its parent.
            if table == child.table {
                let Some(parents) = &parents else { continue };
                from += &format!(" JOIN {} {OLD} ON {}", parent.table, refers_to(OLD));
                if parents.table.has_stale() {
                    from += &format!(" JOIN {} {STALE} ON {}", parents.table.stale, parents.same_key(STALE, OLD));
                }
            }
            queries.push(format!("SELECT {} FROM {from} WHERE {condition} AND {is_orphan}", values.join(", ")));
        }
        match self.first_of(queries).await? {
            Some(values) => Err(Error::user(format!(
                "a row of {} would refer by {name} to ({}) = ({values}), which {} would lack, so nothing was changed. \
                 Refresh both tables in one job, or mend that row",
                child.table,
                parent.columns.join(", "),
                parent.table
            ))),
            None => Ok(()),
        }
    }

    /// For a server whose foreign keys act during a merge: refuses to move a value that rows refer to, from one row
    /// of its table to another. The value would stay, but those rows would be deleted or changed.
    pub async fn moved_values(&mut self, reference: &Reference, merged: &[&StagedTable]) -> Result<()> {
        let Reference { name, child, parent, .. } = reference;
        let may_move = |table: &&&StagedTable| {
            table.target == parent.table
                && table.writes(&parent.columns)
                && !table.key.is_empty()
                && table.key != parent.columns
        };
        let Some(table) = merged.iter().find(may_move) else { return Ok(()) };
        let (syntax, old) = (self.syntax, (OLD, &parent.columns[..]));
        let query = format!(
            "SELECT {} FROM {} {OLD} JOIN {} {NEW} ON {} WHERE ({}) IS NOT TRUE AND EXISTS (SELECT 1 FROM {} {CHILD} WHERE {})",
            syntax.columns(OLD, &parent.columns).join(", "),
            table.target,
            table.rows,
            syntax.equal((NEW, &parent.columns), old),
            self.merge(table).same_key(NEW, OLD),
            child.table,
            syntax.equal((CHILD, &child.columns), old)
        );
        match self.first_of(vec![query]).await? {
            Some(values) => Err(Error::user(format!(
                "({}) = ({values}) would move to a row of {} with another key, and {name} would then delete or change \
                 the rows of {} that refer to it, so nothing was changed. Match rows by those columns, as in mirror ({0})",
                parent.columns.join(", "),
                table.name,
                child.table
            ))),
            None => Ok(()),
        }
    }

    fn merge<'t>(&self, table: &'t StagedTable) -> Merge<'t>
    where
        'a: 't,
    {
        Merge { syntax: self.syntax, table, may_reinsert: false }
    }

    async fn count(&mut self, table: &str, most: Option<u64>) -> Result<u64> {
        let from = most
            .map_or_else(|| table.to_owned(), |most| format!("(SELECT 1 AS one FROM {table} LIMIT {most}) counted"));
        let row = self.session.first_row(&format!("SELECT count(*) FROM {from}")).await?;
        row.and_then(|row| row.first()?.parse().ok()).ok_or_else(|| Error::system("the server gave no count"))
    }

    async fn first_of(&mut self, queries: Vec<String>) -> Result<Option<String>> {
        for query in queries {
            // With a plain LIMIT, a server would plan for finding such a row soon, and there is seldom one.
            if self.count(&format!("({query}) found"), None).await? > 0 {
                return Ok(self.session.first_row(&format!("{query} LIMIT 1")).await?.map(|row| row.join(", ")));
            }
        }
        Ok(None)
    }
}

fn are_filled(columns: &[String]) -> String {
    columns.iter().map(|column| format!("{column} IS NOT NULL")).collect::<Vec<_>>().join(" AND ")
}

/// Where the values are now that the columns will have after the merge: tables, each with a condition on `alias`.
fn final_rows<'a>(end: &'a Columns, merge: Option<&Merge<'a>>, alias: &str) -> Vec<(&'a str, String)> {
    let all = |table: &'a str| (table, "1 = 1".to_owned());
    let Some(merge) = merge else { return vec![all(&end.table)] };
    let (table, target) = (merge.table, end.table.as_str());
    match (table.contents, table.writes(&end.columns)) {
        (Contents::AllRows, true) => vec![all(&table.rows)],
        (Contents::Differences, true) => vec![all(&table.rows), (target, format!("NOT {}", merge.is_stale(alias)))],
        (Contents::AllRows, false) if table.key.is_empty() => Vec::new(),
        (Contents::AllRows, false) => vec![(target, merge.is_staged(alias))],
        (Contents::Differences | Contents::Keys, _) => {
            vec![(target, format!("NOT {}", merge.is_stale(alias))), (target, merge.is_staged(alias))]
        }
    }
}
