//! The statements that make a table equal to what is staged for it, by writing only the rows that differ.

use super::{Contents, StagedTable};

/// Aliases. The target has none, since not every system takes one in a `DELETE`.
pub(super) const NEW: &str = "drover_new";
pub(super) const STALE: &str = "drover_stale";
const OTHER: &str = "drover_other";

type Pairs = [(String, String)];

/// What systems write differently.
pub struct MergeSyntax {
    pub quote: fn(&str) -> String,
    /// From a table, joined with another, where a condition holds.
    pub delete_joined: fn(table: &str, other: &str, condition: &str) -> String,
    /// Sets each quoted column to the value beside it.
    pub update_joined: fn(table: &str, other: &str, values: &Pairs, condition: &str) -> String,
    /// Whether any two values differ at all, whatever their collation says. It is never NULL.
    pub any_differs: fn(pairs: &Pairs) -> String,
}

impl MergeSyntax {
    pub(super) fn columns(&self, table: &str, names: &[String]) -> Vec<String> {
        names.iter().map(|name| format!("{table}.{}", (self.quote)(name))).collect()
    }

    pub(super) fn equal(&self, (one, ours): (&str, &[String]), (other, theirs): (&str, &[String])) -> String {
        let pairs = self.columns(one, ours).into_iter().zip(self.columns(other, theirs));
        pairs.map(|(one, other)| format!("{one} = {other}")).collect::<Vec<_>>().join(" AND ")
    }
}

pub struct Merge<'a> {
    pub syntax: &'a MergeSyntax,
    pub table: &'a StagedTable,
    /// Whether a row may be deleted and inserted again. It may not if a foreign key would act on that.
    pub may_reinsert: bool,
}

impl Merge<'_> {
    /// In the order in which they must take effect. They may also be the parts of one statement, in which each sees
    /// the table as it was.
    pub fn statements(&self) -> Vec<String> {
        let Self { syntax, table, .. } = *self;
        let StagedTable { target, rows, .. } = table;
        let staged = format!("{rows} {NEW}");
        let overriding = if table.fixed.is_empty() { "" } else { " OVERRIDING SYSTEM VALUE" };
        let names: Vec<String> = table.columns.iter().map(|name| (syntax.quote)(name)).collect();
        let values = syntax.columns(NEW, &table.columns);
        let insert = format!(
            "INSERT INTO {target} ({}){overriding} SELECT {} FROM {staged}",
            names.join(", "),
            values.join(", ")
        );
        if table.key.is_empty() {
            return vec![format!("DELETE FROM {target}"), insert];
        }

        let is_paired = self.same_key(NEW, target);
        let mut statements = vec![match table.contents {
            Contents::AllRows => format!("DELETE FROM {target} WHERE NOT {}", self.is_staged(target)),
            Contents::Differences | Contents::Keys => {
                let is_gone = format!("{} AND NOT {}", self.same_key(STALE, target), self.is_staged(STALE));
                (syntax.delete_joined)(target, &format!("{} {STALE}", table.stale), &is_gone)
            }
        }];
        if table.contents == Contents::Keys {
            return statements;
        }
        let reasons = self.reasons_to_reinsert();
        let delete = |reason: &String| (syntax.delete_joined)(target, &staged, &format!("{is_paired} AND {reason}"));
        statements.extend(reasons.iter().map(delete));

        // A key is set too, since 'ann' finds 'Ann' where case is ignored.
        let is_set = |name: &&String| !(table.fixed.contains(name) && (self.may_reinsert || table.key.contains(name)));
        let set: Vec<String> = table.columns.iter().filter(is_set).cloned().collect();
        let mut values: Vec<_> = set.iter().map(|name| (syntax.quote)(name)).zip(syntax.columns(NEW, &set)).collect();
        values.extend(table.reset.iter().map(|(name, default)| ((syntax.quote)(name), default.clone())));
        if !values.is_empty() {
            let is_changed =
                if table.reset.is_empty() { format!(" AND {}", self.differs(&set)) } else { String::new() };
            statements.push((syntax.update_joined)(target, &staged, &values, &format!("{is_paired}{is_changed}")));
        }
        let stays: String = reasons.iter().map(|reason| format!(" AND NOT {reason}")).collect();
        statements.push(format!("{insert} WHERE NOT EXISTS (SELECT 1 FROM {target} WHERE {is_paired}{stays})"));
        statements
    }

    /// Conditions on a row of the target, under which an update will not do.
    fn reasons_to_reinsert(&self) -> Vec<String> {
        let StagedTable { target, rows, key, other_keys, fixed, loosely_updated, .. } = self.table;
        if !self.may_reinsert {
            return Vec::new();
        }
        // Servers check a unique key row by row, so two rows could not exchange their values.
        let is_in_the_way = |unique: &Vec<String>| {
            let takes_value = self.syntax.equal((OTHER, unique), (target, unique));
            format!(
                "EXISTS (SELECT 1 FROM {rows} {OTHER} WHERE {takes_value} AND NOT ({}))",
                self.same_key(OTHER, target)
            )
        };
        let fixed: Vec<String> = fixed.iter().filter(|name| !key.contains(name)).cloned().collect();
        let is_respelled = |name: &String| {
            let column = std::slice::from_ref(name);
            format!("(({}) IS TRUE AND {})", self.syntax.equal((NEW, column), (target, column)), self.differs(column))
        };
        let reasons = other_keys.iter().map(is_in_the_way).chain(loosely_updated.iter().map(is_respelled));
        reasons.chain((!fixed.is_empty()).then(|| self.differs(&fixed))).collect()
    }

    fn differs(&self, columns: &[String]) -> String {
        let (old, new) = (self.syntax.columns(&self.table.target, columns), self.syntax.columns(NEW, columns));
        format!("({})", (self.syntax.any_differs)(&old.into_iter().zip(new).collect::<Vec<_>>()))
    }

    pub(super) fn same_key(&self, one: &str, other: &str) -> String {
        self.syntax.equal((other, &self.table.key), (one, &self.table.key))
    }

    /// Whether `rows` has the key of that row.
    pub(super) fn is_staged(&self, row: &str) -> String {
        format!("EXISTS (SELECT 1 FROM {} {NEW} WHERE {})", self.table.rows, self.same_key(NEW, row))
    }

    pub(super) fn is_stale(&self, row: &str) -> String {
        format!("EXISTS (SELECT 1 FROM {} {STALE} WHERE {})", self.table.stale, self.same_key(STALE, row))
    }
}
