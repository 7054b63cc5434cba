//! The checks, generated columns and computed defaults of a table, as far as MySQL takes them.

use drover_connector_api::migration::Losses;
use drover_connector_api::schema::translation::{Formula, Translator};
use drover_connector_api::schema::{Column, TableSchema};

use super::names::usable;
use crate::mysql::database::target::Flavor;

pub struct Formulas<'a> {
    pub table: &'a TableSchema,
    pub translator: &'a Translator<'a>,
    pub flavor: Flavor,
}

impl Formulas<'_> {
    /// The name of each, and its SQL from `CHECK` on.
    pub fn checks(&self, losses: &mut Losses) -> Vec<(String, String)> {
        let mut checks = Vec::new();
        for (check, formula) in self.translator.checks(self.table, losses) {
            match self.obstacle(&formula).or((self.flavor == Flavor::Mysql5).then_some("MySQL 5.7 has none")) {
                Some(why) => Translator::leave_check(self.table, check, why, losses),
                None => checks.push((usable(&check.name), format!("CHECK ({})", formula.sql))),
            }
        }
        checks
    }

    /// The expression, if the server is sure to compute the source's values by it.
    pub fn generation(&self, column: &Column, losses: &mut Losses) -> Option<String> {
        let is_referring = self.table.foreign_keys.iter().any(|key| key.columns.contains(&column.name));
        let checked = self.translator.generation(self.table, column, "").and_then(|formula| {
            let inputs = || formula.inputs.iter().filter_map(|name| self.table.column(name));
            let may_differ = !formula.is_exact || inputs().chain([column]).any(|one| one.has_replaced_values);
            let obstacle = match self.obstacle(&formula) {
                _ if may_differ => Some("the target might compute other values"),
                _ if is_referring || self.table.key.contains(&column.name) => Some("it is in a primary or foreign key"),
                _ if formula.inputs.is_empty() || inputs().any(|input| input.is_generated) => {
                    Some("it reads no ordinary column")
                }
                obstacle => obstacle,
            };
            obstacle.map_or(Ok(formula.sql), |why| Err(why.to_owned()))
        });
        checked.map_err(|why| Translator::leave_generation(self.table, column, &why, losses)).ok()
    }

    pub fn default(&self, column: &Column, losses: &mut Losses) -> Option<String> {
        let sql = self.translator.default(self.table, column, losses)?;
        if self.flavor == Flavor::Mysql5 {
            Translator::leave_default(self.table, column, "MySQL 5.7 has no expressions as defaults", losses);
            return None;
        }
        Some(format!("({sql})"))
    }

    fn obstacle(&self, formula: &Formula) -> Option<&'static str> {
        let is_counter = |name: &String| self.table.column(name).is_some_and(|column| column.counter.is_some());
        let changing = self.table.foreign_keys.iter().filter(|key| {
            key.rules.contains("SET")
                || key.rules.contains("UPDATE CASCADE")
                || self.flavor != Flavor::MariaDb && key.rules.contains("CASCADE")
        });
        let is_changed_by_parent = changing.flat_map(|key| &key.columns).any(|column| formula.inputs.contains(column));
        let obstacles = [
            (!formula.is_immutable, "it depends on the clock or the session"),
            (formula.inputs.iter().any(is_counter), "it reads a counter"),
            (is_changed_by_parent, "it reads a column that a foreign key changes"),
        ];
        obstacles.into_iter().find_map(|(is_there, why)| is_there.then_some(why))
    }
}
