//! The keys of a relational writer, and its `preSql` and `postSql` as steps.

use std::collections::HashSet;
use std::sync::LazyLock;

use drover_common::work::{Spec, Split, Stage, Step};
use drover_common::{Error, Params, Result};
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::login::{self, Located, Login};
use super::tables::{self, name_parts, pattern, split_list, unquote};
use crate::Moment;

/// In place of a writer's table: each split's spec has a [`NamedTarget`] as its field `into`.
pub const NAMED_BY_SPLITS: &str = "*";

#[derive(Serialize, Deserialize)]
pub struct NamedTarget {
    pub table: String,
    pub columns: Vec<String>,
}

/// `None` is `*`.
type Columns = Located<Option<Vec<String>>>;

/// `A` is the connector's own reading of a `jdbcUrl`.
#[derive(Clone, Debug)]
pub struct WriterKeys<A> {
    pub login: Login,
    /// Each connection's address. It has no alternatives: a receipt means something to one server only.
    pub connections: Vec<Located<A>>,
    pub tables: Vec<TargetTable>,
    /// Names as written, matched with the source's columns by position. `None` is `*`: the table's own order.
    pub columns: Located<Option<Vec<String>>>,
    pub write_mode: Option<Located<String>>,
    pub batch_size: Option<usize>,
    /// Whether empty text is NULL in a column of numbers.
    pub empty_as_null: bool,
    /// Whether a missing table is made before `preSql`.
    pub create_table: bool,
    pre_sql: Vec<Located<String>>,
    post_sql: Vec<Located<String>>,
}

#[derive(Clone, Debug)]
pub struct TargetTable {
    /// Its place in `connections`.
    pub connection: usize,
    /// As written.
    pub name: String,
    pub place: String,
}

/// One statement of `preSql` or `postSql`, for one table.
#[derive(Debug, PartialEq, Eq)]
pub struct Statement {
    pub connection: usize,
    /// The earlier statements of its list that only set up their session, such as `SET foreign_key_checks = 0`.
    /// A step may run on any worker, so run these first, on a connection that is not used again.
    pub setup: Vec<String>,
    pub sql: String,
    pub place: String,
}

/// Points into the job, since SQL may hold a password and steps are stored in clear.
#[derive(Serialize, Deserialize)]
struct StepSpec {
    post: bool,
    table: usize,
    statement: usize,
}

impl<A> WriterKeys<A> {
    /// Problems are noted in `params`. The errors of `parse_url` must not quote the URL.
    pub fn read(params: &Params, parse_url: impl Fn(&str) -> Result<A>) -> Self {
        let (mut connections, mut targets) = (Vec::new(), Vec::new());
        for (index, connection) in login::connections(params).iter().enumerate() {
            let Located { value: addresses, place } = login::addresses(connection, &parse_url);
            if addresses.len() > 1 {
                connection.refuse("jdbcUrl", "a writer takes one URL for each connection");
            }
            connections.extend(addresses.into_iter().next().map(|value| Located { value, place }));
            let names = tables::read(connection, targets.len());
            if names.is_empty() {
                connection.refuse("table", "is required");
            }
            let place = connection.place("table");
            targets.extend(names.into_iter().map(|name| TargetTable { connection: index, name, place: place.clone() }));
        }
        params.accept(&["batchByteSize", "encoding"]);
        Self {
            login: Login::read(params),
            connections,
            tables: targets,
            columns: Located { value: read_columns(params), place: params.place("column") },
            write_mode: Located::text(params, "writeMode"),
            batch_size: params.number("batchSize").filter(|rows| *rows > 0),
            empty_as_null: params.flag("emptyAsNull").unwrap_or(true),
            create_table: params.flag("createTable").unwrap_or(false),
            pre_sql: Located::statements(params, "preSql"),
            post_sql: Located::statements(params, "postSql"),
        }
    }

    /// One target takes every source table; several are paired with as many, in order.
    /// No source tables means that the source failed its own check.
    pub fn check_pairing(&self, source_tables: usize) -> Result<()> {
        match &self.tables[..] {
            [first, _, ..] if source_tables != 0 && source_tables != self.tables.len() => Err(Error::user(format!(
                "the writer has {} tables and the reader {source_tables}; give one target table, or one for each",
                self.tables.len()
            ))
            .context(&first.place)),
            _ => Ok(()),
        }
    }

    /// The table that a split is written to, and its columns.
    pub fn target_for(&self, split: &Split) -> Result<(TargetTable, Columns)> {
        #[derive(Deserialize)]
        struct Named {
            into: NamedTarget,
        }
        let table =
            self.tables.get(self.target_of(split.table)).ok_or_else(|| Error::internal("a split has no target"))?;
        if table.name != NAMED_BY_SPLITS {
            return Ok((table.clone(), self.columns.clone()));
        }
        let NamedTarget { table: name, columns } = split.spec.decode::<Named>()?.into;
        let columns = Located { value: Some(columns), place: name.clone() };
        Ok((TargetTable { connection: table.connection, place: name.clone(), name }, columns))
    }

    /// The place in `tables` of the target for `Split::table`.
    pub fn target_of(&self, source_table: usize) -> usize {
        if self.tables.len() == 1 { 0 } else { source_table }
    }

    /// Whether a missing table or column is to be excused for now, since `preSql` may yet make it.
    pub fn may_be_created(&self, table: &TargetTable, moment: Moment) -> bool {
        static DEFINES: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"(?is)\b(create|alter|rename)\b|\bselect\b.*\binto\b"));
        static CALLS: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"(?i)(^|;)\s*(call|do|exec|execute|begin|declare|select\s+[\w.]+\s*\()"));
        let bare_name = name_parts(&table.name).and_then(|parts| parts.last().map(|part| unquote(part)));
        let bare_name = bare_name.unwrap_or_default().to_lowercase();
        let mut statements = self.pre_sql.iter().map(|sql| sql.value.replace("@table", &table.name).to_lowercase());
        moment == Moment::BeforePreparing
            && (self.create_table
                || statements.any(|sql| CALLS.is_match(&sql) || DEFINES.is_match(&sql) && sql.contains(&bare_name)))
    }

    /// For `Target::before`.
    pub fn pre_stages(&self) -> Result<Vec<Stage>> {
        self.stages(false)
    }

    /// For `Target::after`.
    pub fn post_stages(&self) -> Result<Vec<Stage>> {
        self.stages(true)
    }

    /// What a step of those stages is to run.
    pub fn statement(&self, step: &Step) -> Result<Statement> {
        static SETS_SESSION: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"(?i)^\s*(set|use|alter\s+session)\s[^;]*;?\s*$"));
        static LASTS: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"(?i)\b(global|persist|persist_only|password|default\s+role|statement)\b"));
        let spec: StepSpec = step.spec.decode()?;
        let list = self.list(spec.post).1;
        let found = self.tables.get(spec.table).zip(list.get(spec.statement));
        let (table, statement) = found.ok_or_else(|| Error::internal(format!("the job has no {}", step.label)))?;
        let for_table = |sql: &Located<String>| sql.value.replace("@table", &table.name);
        let earlier = list[..spec.statement].iter().map(for_table);
        Ok(Statement {
            connection: table.connection,
            setup: earlier.filter(|sql| SETS_SESSION.is_match(sql) && !LASTS.is_match(sql)).collect(),
            sql: for_table(statement),
            place: statement.place.clone(),
        })
    }

    fn list(&self, post: bool) -> (&'static str, &[Located<String>]) {
        if post { ("postSql", &self.post_sql) } else { ("preSql", &self.pre_sql) }
    }

    /// A stage for each statement, so that they run in order. As in DataX, the list runs once for each table.
    fn stages(&self, post: bool) -> Result<Vec<Stage>> {
        let (key, list) = self.list(post);
        let mut stages = Vec::new();
        for (table, target) in self.tables.iter().enumerate() {
            let suffix = if self.tables.len() > 1 { format!(" for {}", target.name) } else { String::new() };
            for statement in 0..list.len() {
                let spec = Spec::new(&StepSpec { post, table, statement })?;
                let step = Step { label: format!("{key}[{statement}]{suffix}"), wants_receipts: false, spec };
                stages.push(Stage::of_steps(key, [step]));
            }
        }
        Ok(stages)
    }
}

fn read_columns(params: &Params) -> Option<Vec<String>> {
    let entries = params.texts("column");
    let names: Vec<&str> = entries.iter().flat_map(|entry| split_list(entry, ',')).collect();
    let mut seen = HashSet::new();
    if names == ["*"] {
        return None;
    } else if names.is_empty() {
        params.refuse("column", "is required; [\"*\"] writes every column, in the table's order");
    } else if names.contains(&"*") {
        params.refuse("column", "* must stand alone");
    } else if let Some(repeated) = names.iter().find(|name| !seen.insert(**name)) {
        params.refuse("column", format!("{repeated} is listed twice"));
    }
    Some(names.into_iter().map(str::to_owned).collect())
}

#[cfg(test)]
mod tests {
    use drover_common::work::Work;
    use serde_json::{Value, json};

    use super::*;
    use crate::sql::read_keys;

    fn read(table: &str, column: Value, pre_sql: Value) -> Result<WriterKeys<()>> {
        let connection = json!([{"jdbcUrl": "a", "table": [table]}]);
        let parameter = json!({"username": "u", "column": column, "preSql": pre_sql, "connection": connection});
        Ok(read_keys(parameter, |params| WriterKeys::read(params, |_| Ok(())))?.0)
    }

    #[test]
    fn statements_run_in_order_for_each_table_and_keep_their_session_settings() {
        let keys =
            read("t[0-1]", json!("*"), json!(["set a = 0", " ", "set global b = 0", "truncate @table"])).unwrap();
        let stages = keys.pre_stages().unwrap();
        assert_eq!(stages.len(), 6);
        let [Work::Step(last)] = &stages[5].tasks[..] else { panic!("not one step") };
        assert_eq!((stages[5].name.as_str(), last.label.as_str()), ("preSql", "preSql[2] for t1"));
        let statement = keys.statement(last).unwrap();
        assert_eq!((statement.setup, statement.sql), (vec!["set a = 0".to_owned()], "truncate t1".to_owned()));
    }

    #[test]
    fn several_targets_need_as_many_sources() {
        let keys = read("a,b", json!("*"), json!([])).unwrap();
        assert_eq!((keys.check_pairing(2), keys.target_of(1)), (Ok(()), 1));
        assert!(keys.check_pairing(3).unwrap_err().to_string().contains("has 2 tables and the reader 3"));
        assert_eq!(read("a", json!("*"), json!([])).unwrap().target_of(7), 0);
    }

    #[test]
    fn a_missing_table_is_excused_only_while_pre_sql_may_create_it() {
        let excused = |sql: &str, moment| {
            let keys = read("shop.`Orders`", json!("*"), json!([sql])).unwrap();
            keys.may_be_created(&keys.tables[0], moment)
        };
        for sql in ["CREATE TABLE orders (a int)", "create table @table (a int)", "call make()"] {
            assert!(excused(sql, Moment::BeforePreparing) && !excused(sql, Moment::AfterPreparing), "{sql}");
        }
        for sql in ["truncate @table", "create table other (a int)", "delete from orders where create_time > 0"] {
            assert!(!excused(sql, Moment::BeforePreparing), "{sql}");
        }
    }

    #[test]
    fn columns_are_names_given_once() {
        assert_eq!(read("t", json!(["a,b", "c"]), json!([])).unwrap().columns.value.unwrap(), ["a", "b", "c"]);
        for columns in [json!([]), json!(["*", "a"]), json!(["a", "a"])] {
            assert!(read("t", columns, json!([])).unwrap_err().to_string().starts_with("parameter.column: "));
        }
    }
}
