//! Finds the columns that have one value in each group, though the query does not group by them.
//!
//! In `SELECT c.name, count(*) FROM orders o JOIN customers c ON c.id = o.customer GROUP BY o.id`, the key `o.id` fixes
//! `o.customer`, that fixes `c.id`, and that fixes `c.name`. Grouping by `c.name` too changes nothing, and a target that
//! does not reason so far needs it.

use std::collections::HashSet;

use sqlparser::ast::{BinaryOperator, Expr};

use super::Outcome;
use super::expressions::without_parentheses;
use super::relations::Scope;
use super::walk::Walk;

impl Walk<'_> {
    /// For the condition of a `WHERE`, or of a join of this kind whose right side starts at the table `first_joined`.
    pub fn note_equalities(&mut self, condition: &Expr, kind: &str, first_joined: usize) -> Outcome<()> {
        let mut pending = vec![condition];
        while let Some(tree) = pending.pop() {
            match without_parentheses(tree) {
                Expr::BinaryOp { left, op: BinaryOperator::And, right } if kind == "JOIN" => {
                    pending.extend([&**left, &**right])
                }
                Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
                    let Some((left, right)) = self.column_sql(left).zip(self.column_sql(right)) else { continue };
                    let scope = self.scope()?;
                    for (from, to) in [(&left, &right), (&right, &left)] {
                        let mut joined = scope.tables[first_joined..].iter().flat_map(|table| &table.columns);
                        // All rows that find no partner get the same NULL.
                        if kind == "JOIN" || kind == "LEFT JOIN" && joined.any(|column| column.value.sql == *to) {
                            scope.implications.push((from.clone(), to.clone()));
                        }
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn column_sql(&mut self, tree: &Expr) -> Option<String> {
        let Expr::CompoundIdentifier(names) = without_parentheses(tree) else { return None };
        let value = self.column(names).ok()?;
        self.references.pop();
        Some(value.sql)
    }
}

impl Scope {
    /// The SQL of all that has one value in each group.
    pub fn fixed(&self) -> HashSet<&String> {
        let mut fixed: HashSet<&String> = self.groups.iter().collect();
        loop {
            let before = fixed.len();
            for table in &self.tables {
                let is_fixed = |place: &usize| fixed.contains(&table.columns[*place].value.sql);
                if table.keys.iter().any(|key| key.iter().all(is_fixed)) {
                    fixed.extend(table.columns.iter().map(|column| &column.value.sql));
                }
            }
            for (from, to) in &self.implications {
                if fixed.contains(from) {
                    fixed.insert(to);
                }
            }
            if fixed.len() == before {
                return fixed;
            }
        }
    }
}
