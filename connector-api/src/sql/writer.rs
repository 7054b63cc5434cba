//! The keys of a relational writer, and its `preSql` and `postSql` as steps.

use std::collections::HashSet;

use drover_common::work::{Spec, Split, Stage, StageKind, Step, StepKind};
use drover_common::{Error, Params, Result};
use serde::{Deserialize, Serialize};

use super::alterations::Search;
use super::login::{self, Located, Login};
use super::steps;
use super::tables::{self, split_list};
use super::tokens::Syntax;
use crate::Moment;
use crate::database::Url;

/// In place of a writer's table: each split's spec has a [`NamedTarget`] as its field `into`.
const NAMED_BY_SPLITS: &str = "*";

#[derive(Clone, Debug, Serialize, Deserialize)]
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
    /// For a writer that no job names: a row replaces the one that has its values in these columns, or else in the
    /// table's best key if this is empty. The names are unquoted.
    pub merges_on: Option<Vec<String>>,
    /// The columns of that key whose texts the source tells apart by their bytes. Unquoted. A system whose usual
    /// collations do not must not let a row replace one that is spelt otherwise there.
    pub exact_texts: Vec<String>,
    pub batch_size: Option<usize>,
    /// Whether empty text is NULL in a column of numbers.
    pub empty_as_null: bool,
    /// Whether a missing table is made before `preSql`.
    pub create_table: bool,
    pub syntax: Syntax,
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

/// One step of `preSql` or `postSql`, for one table: an entry, or several that must share a connection.
#[derive(Debug, PartialEq, Eq)]
pub struct Statement {
    pub connection: usize,
    /// The earlier statements of its list that only set up their session, such as `SET foreign_key_checks = 0`.
    /// A step may run on any worker, so run these first, on a connection that is not used again.
    pub setup: Vec<String>,
    /// The entries, to be run in order on one connection. One at least.
    pub parts: Vec<Located<String>>,
    /// The first part is a `BEGIN` and the last its `COMMIT`, and none between them ends the transaction.
    pub is_transaction: bool,
    /// All parts as one text.
    pub sql: String,
    /// That of the first part.
    pub place: String,
}

/// Points into the job, since SQL may hold a password and steps are stored in clear.
#[derive(Serialize, Deserialize)]
struct StepSpec {
    post: bool,
    table: usize,
    statement: usize,
    /// How many of the following entries belong to the step.
    #[serde(default)]
    following: usize,
}

impl<A> WriterKeys<A> {
    /// Problems are noted in `params`. The errors of `parse_url` must not quote the URL.
    pub fn read(params: &Params, syntax: Syntax, login: Login, parse_url: impl Fn(&str) -> Result<A>) -> Self {
        let (mut connections, mut targets) = (Vec::new(), Vec::new());
        let entries = login::connections(params);
        for (index, connection) in entries.iter().enumerate() {
            let Located { value: addresses, place } = login::addresses(connection, &parse_url);
            if addresses.len() > 1 {
                connection.refuse("jdbcUrl", "a writer takes one URL for each connection");
            }
            connections.extend(addresses.into_iter().next().map(|value| Located { value, place }));
            let names = tables::read(connection, syntax, targets.len());
            if names.is_empty() {
                connection.refuse("table", "is required");
            }
            let place = connection.place("table");
            targets.extend(names.into_iter().map(|name| TargetTable { connection: index, name, place: place.clone() }));
        }
        params.accept(&["batchByteSize", "encoding"]);
        Self {
            login,
            connections,
            tables: targets,
            columns: Located { value: read_columns(params, syntax), place: params.place("column") },
            write_mode: Located::text(params, "writeMode"),
            merges_on: None,
            exact_texts: Vec::new(),
            batch_size: params.number("batchSize").filter(|rows| *rows > 0),
            empty_as_null: params.flag("emptyAsNull").unwrap_or(true),
            create_table: params.flag("createTable").unwrap_or(false),
            syntax,
            pre_sql: Located::statements(params, "preSql"),
            post_sql: Located::statements(params, "postSql"),
        }
    }

    /// Those of a writer that inserts each split into the table which the split names.
    pub fn named_by_splits(login: Login, connections: Vec<Located<A>>, syntax: Syntax) -> Self {
        let table = |(connection, url): (usize, &Located<A>)| TargetTable {
            connection,
            name: NAMED_BY_SPLITS.to_owned(),
            place: url.place.clone(),
        };
        Self {
            login,
            tables: connections.iter().enumerate().map(table).collect(),
            connections,
            columns: Located::default(),
            write_mode: None,
            merges_on: None,
            exact_texts: Vec::new(),
            batch_size: None,
            empty_as_null: true,
            create_table: false,
            syntax,
            pre_sql: Vec::new(),
            post_sql: Vec::new(),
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

    /// The table that a split is written to, and its columns. A split may name another, such as a staging table.
    pub fn target_for(&self, split: &Split) -> Result<(TargetTable, Columns)> {
        #[derive(Deserialize)]
        struct Named {
            into: NamedTarget,
        }
        let table =
            self.tables.get(self.target_of(split.table)).ok_or_else(|| Error::internal("a split has no target"))?;
        let NamedTarget { table: name, columns } = match split.spec.decode::<Named>() {
            Err(_) if table.name != NAMED_BY_SPLITS => return Ok((table.clone(), self.columns.clone())),
            named => named?.into,
        };
        let columns = Located { value: Some(columns), place: name.clone() };
        Ok((TargetTable { connection: table.connection, place: name.clone(), name }, columns))
    }

    /// The place in `tables` of the target for `Split::table`.
    pub fn target_of(&self, source_table: usize) -> usize {
        if self.tables.len() == 1 { 0 } else { source_table }
    }

    /// Whether a missing table is to be excused for now, since `createTable` or `preSql` may yet make it.
    pub fn may_be_created(&self, table: &TargetTable, moment: Moment) -> bool {
        moment == Moment::BeforePreparing
            && (self.create_table || Search::new(self.syntax, &self.pre_sql(table), &table.name).may_create())
    }

    /// Whether the faults of a table that exists are to be excused for now, since `preSql` may yet mend them.
    pub fn may_be_altered(&self, table: &TargetTable, moment: Moment) -> bool {
        moment == Moment::BeforePreparing && Search::new(self.syntax, &self.pre_sql(table), &table.name).may_alter()
    }

    /// The first table that `preSql` drops and does not make again, and the place of that list.
    pub fn dropped_for_good(&self) -> Option<(&TargetTable, &str)> {
        let is_dropped =
            |table: &&TargetTable| Search::new(self.syntax, &self.pre_sql(table), &table.name).drops_for_good();
        Some((self.tables.iter().find(is_dropped)?, &self.pre_sql.first()?.place))
    }

    /// For `Target::before`.
    pub fn pre_stages(&self) -> Result<Vec<Stage>> {
        self.stages(false)
    }

    /// For `Target::after`.
    pub fn post_stages(&self) -> Result<Vec<Stage>> {
        self.stages(true)
    }

    /// The entries of `preSql` for one table, with `@table` replaced.
    pub fn pre_sql(&self, table: &TargetTable) -> Vec<Located<String>> {
        for_table(&self.pre_sql, table)
    }

    /// The same of `postSql`.
    pub fn post_sql(&self, table: &TargetTable) -> Vec<Located<String>> {
        for_table(&self.post_sql, table)
    }

    /// What a step of those stages is to run.
    pub fn statement(&self, step: &Step) -> Result<Statement> {
        let spec: StepSpec = step.spec.decode()?;
        let missing = || Error::internal(format!("the job has no {}", step.label));
        let table = self.tables.get(spec.table).ok_or_else(missing)?;
        let list = for_table(self.list(spec.post).1, table);
        let parts = list.get(spec.statement..=spec.statement + spec.following).ok_or_else(missing)?;
        let earlier = list[..spec.statement].iter().map(|entry| entry.value.clone());
        Ok(Statement {
            connection: table.connection,
            setup: earlier.filter(|sql| steps::is_setting(self.syntax, sql)).collect(),
            is_transaction: steps::is_transaction(self.syntax, parts),
            sql: parts.iter().map(|part| part.value.as_str()).collect::<Vec<_>>().join("\n;"),
            place: parts[0].place.clone(),
            parts: parts.to_vec(),
        })
    }

    fn list(&self, post: bool) -> (StageKind, &[Located<String>]) {
        if post { (StageKind::PostSql, &self.post_sql) } else { (StageKind::PreSql, &self.pre_sql) }
    }

    /// A stage for each step, so that they run in order. As in DataX, the list runs once for each table.
    fn stages(&self, post: bool) -> Result<Vec<Stage>> {
        let (kind, list) = self.list(post);
        let key = kind.name();
        let mut stages = Vec::new();
        for (table, target) in self.tables.iter().enumerate() {
            let suffix = if self.tables.len() > 1 { format!(" for {}", target.name) } else { String::new() };
            for entries in steps::group(self.syntax, &for_table(list, target))? {
                let (statement, following) = (entries.start, entries.len() - 1);
                let last = if following > 0 { format!(" to [{}]", entries.end - 1) } else { String::new() };
                let spec = Spec::new(&StepSpec { post, table, statement, following })?;
                let step = Step {
                    kind: StepKind::JobSql,
                    label: format!("{key}[{statement}]{last}{suffix}"),
                    wants_receipts: false,
                    spec,
                };
                stages.push(Stage::of_steps(kind, [step]));
            }
        }
        Ok(stages)
    }
}

impl WriterKeys<Url> {
    /// The same keys, with each URL as the connector reads it.
    pub fn parse<A>(self, parse_url: impl Fn(&str) -> Result<A>) -> Result<WriterKeys<A>> {
        let parse = |url: Located<Url>| url.try_map(|url| parse_url(url.expose()));
        Ok(WriterKeys {
            login: self.login,
            connections: self.connections.into_iter().map(parse).collect::<Result<_>>()?,
            tables: self.tables,
            columns: self.columns,
            write_mode: self.write_mode,
            merges_on: self.merges_on,
            exact_texts: self.exact_texts,
            batch_size: self.batch_size,
            empty_as_null: self.empty_as_null,
            create_table: self.create_table,
            syntax: self.syntax,
            pre_sql: self.pre_sql,
            post_sql: self.post_sql,
        })
    }
}

fn for_table(list: &[Located<String>], table: &TargetTable) -> Vec<Located<String>> {
    let replaced = |entry: &Located<String>| entry.value.replace("@table", &table.name);
    list.iter().map(|entry| Located { value: replaced(entry), place: entry.place.clone() }).collect()
}

fn read_columns(params: &Params, syntax: Syntax) -> Option<Vec<String>> {
    let entries = tables::bare_texts(params, "column", syntax);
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
        Ok(read_keys(parameter, |params| WriterKeys::read(params, Syntax::default(), Login::read(params), |_| Ok(())))?
            .0)
    }

    #[test]
    fn statements_run_in_order_for_each_table_and_keep_their_session_settings() {
        let keys = read("t[0-1]", json!("*"), json!(["set a = 0", " ", "set local b = 0", "truncate @table"])).unwrap();
        let stages = keys.pre_stages().unwrap();
        assert_eq!(stages.len(), 6);
        let [Work::Step(last)] = &stages[5].tasks[..] else { panic!("not one step") };
        assert_eq!((stages[5].kind.name(), last.label.as_str()), ("preSql", "preSql[2] for t1"));
        let statement = keys.statement(last).unwrap();
        assert_eq!((statement.setup, statement.sql), (vec!["set a = 0".to_owned()], "truncate t1".to_owned()));
    }

    #[test]
    fn a_stored_step_of_one_entry_still_runs_alone() {
        let keys = read("t", json!("*"), json!(["set @n = 1", "begin", "delete from @table", "commit"])).unwrap();
        let spec = Spec::new(&json!({"post": false, "table": 0, "statement": 2})).unwrap();
        let statement = keys
            .statement(&Step { kind: StepKind::JobSql, label: String::new(), wants_receipts: false, spec })
            .unwrap();
        assert_eq!((statement.setup, statement.sql), (vec!["set @n = 1".to_owned()], "delete from t".to_owned()));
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
