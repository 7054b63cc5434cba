//! Columns that the server computes: generated ones, and those that are stamped on update.
//!
//! A generated column stays one if the target is sure to compute the source's values. Any other keeps the source's
//! values, and a trigger computes it for the rows that are written later.

use std::collections::HashMap;

use drover_connector_api::migration::Losses;
use drover_connector_api::schema::translation::Translator;
use drover_connector_api::schema::{Column, TableSchema, Type};

use super::server::Server;
use super::spelling::now;
use crate::postgres::{Dialect, identifier, literal};

/// By the columns' names.
#[derive(Default)]
pub struct ComputedColumns {
    pub generated: HashMap<String, String>,
    /// A trigger's statements, in the order of the columns.
    assignments: Vec<String>,
}

impl ComputedColumns {
    pub fn of(table: &TableSchema, server: &Server, translator: &Translator, losses: &mut Losses) -> Self {
        let mut translated = Vec::new();
        for column in table.columns.iter().filter(|column| column.is_generated) {
            let both = |formula| Ok((column, formula, translator.generation(table, column, "NEW.")?.sql));
            match translator.generation(table, column, "").and_then(both) {
                Ok(both) => translated.push(both),
                Err(why) => Translator::leave_generation(table, column, &why, losses),
            }
        }
        let is_any =
            |names: &[String], test: fn(&Column) -> bool| names.iter().filter_map(|name| table.column(name)).any(test);
        // Neither a generated column nor a trigger can read a generated column.
        let is_chained = translated.iter().any(|(_, formula, _)| is_any(&formula.inputs, |input| input.is_generated));
        let mut computed = Self::default();
        for (column, formula, in_trigger) in translated {
            let is_referring = table.foreign_keys.iter().any(|key| key.columns.contains(&column.name));
            let is_partition_key = table.partitioning.as_ref().is_some_and(|by| by.columns.contains(&column.name));
            let may_differ = column.has_replaced_values || is_any(&formula.inputs, |input| input.has_replaced_values);
            let is_alone = table.columns.iter().all(|column| column.is_generated);
            if server.release >= 12
                && formula.is_exact
                && !(is_chained || is_referring || is_partition_key || may_differ || is_alone)
            {
                computed.generated.insert(column.name.clone(), formula.sql);
            } else {
                computed.assignments.push(format!("NEW.{} := {in_trigger};", identifier(&column.name)));
            }
        }
        computed
    }

    /// The statements that make the trigger function `function`, and its triggers on the `relations`. All are quoted.
    pub fn triggers(&self, table: &TableSchema, server: &Server, function: &str, relations: &[String]) -> Vec<String> {
        let stamped: Vec<&Column> = table.columns.iter().filter(|column| column.is_stamped_on_update).collect();
        if stamped.is_empty() && self.assignments.is_empty() {
            return Vec::new();
        }
        // An UPDATE that names the column keeps the value that it gives, even the old one. Only a trigger on that
        // column can tell, so one runs first and leaves a mark in a setting. GaussDB has no settings of a user's own.
        let marks = server.dialect == Dialect::Postgres && !stamped.is_empty();
        let mut body = vec!["BEGIN".to_owned()];
        if marks {
            body.push(
                "IF TG_NARGS > 0 THEN PERFORM set_config(TG_ARGV[0], 'on', true); RETURN NEW; END IF;".to_owned(),
            );
        }
        if !stamped.is_empty() {
            body.push(format!("IF TG_OP = 'UPDATE' THEN changed := {};", self.has_changed(server)));
            body.extend(stamped.iter().enumerate().map(|(place, column)| stamp(column, marks.then(|| mark(place)))));
            body.push("END IF;".to_owned());
        }
        body.extend(self.assignments.iter().cloned());
        let body = literal(&format!("DECLARE changed boolean;\n{}\nRETURN NEW;\nEND", body.join("\n")));
        let mut statements =
            vec![format!("CREATE OR REPLACE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql AS {body}")];
        if server.dialect == Dialect::Gauss {
            // openGauss would log in to itself to keep a copy of the function's text, and may be refused.
            let skip = "SELECT set_config(name, 'skip_insert_gs_source', true) FROM pg_settings \
                        WHERE name = 'behavior_compat_options'";
            statements.insert(0, skip.to_owned());
        }
        let events = if self.assignments.is_empty() { "UPDATE" } else { "INSERT OR UPDATE" };
        for relation in relations {
            // Triggers run in the order of their names.
            for (place, column) in stamped.iter().enumerate().filter(|_| marks) {
                let (column, mark) = (identifier(&column.name), mark(place));
                statements.push(format!(
                    "CREATE TRIGGER drover_assigned_{place} BEFORE UPDATE OF {column} ON {relation} FOR EACH ROW \
                     EXECUTE PROCEDURE {function}({mark})"
                ));
            }
            statements.push(format!(
                "CREATE TRIGGER drover_compute BEFORE {events} ON {relation} FOR EACH ROW EXECUTE PROCEDURE {function}()"
            ));
        }
        statements
    }

    /// Byte for byte, so that a change of case counts. Generated columns have no new value yet.
    fn has_changed(&self, server: &Server) -> String {
        let mut generated: Vec<String> = self.generated.keys().map(|name| format!(" - {}", literal(name))).collect();
        generated.sort();
        match (server.dialect, generated.concat()) {
            (Dialect::Gauss, _) => "textin(record_out(NEW)) <> textin(record_out(OLD))".to_owned(),
            (_, without) if without.is_empty() => "NEW *<> OLD".to_owned(),
            (_, without) => format!("to_jsonb(NEW){without} <> to_jsonb(OLD){without}"),
        }
    }
}

fn mark(place: usize) -> String {
    format!("'drover.assigned_{place}'")
}

fn stamp(column: &Column, mark: Option<String>) -> String {
    let (name, clock) = (identifier(&column.name), clock(column));
    let stamp = format!("changed AND NEW.{name} IS NOT DISTINCT FROM OLD.{name} THEN NEW.{name} := {clock}; END IF;");
    match mark {
        Some(mark) => {
            format!("IF current_setting({mark}, true) = 'on' THEN PERFORM set_config({mark}, '', true); ELSIF {stamp}")
        }
        None => format!("IF {stamp}"),
    }
}

pub fn clock(column: &Column) -> String {
    match column.type_ {
        Type::Timestamp(Some(digits)) | Type::Instant(Some(digits)) => now(digits),
        _ => now(6),
    }
}
