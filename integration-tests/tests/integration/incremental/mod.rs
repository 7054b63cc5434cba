//! Incremental runs. Targets have no key unless a test merges, so a row that is copied twice shows.

mod continuity;
mod looking_back;
mod sources;
mod unchanged;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use drover_integration_tests::cluster::Cluster;
use drover_integration_tests::process::Daemon;
use drover_integration_tests::servers::dolphindb::DolphinTable;
use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::oracle::Oracle;
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Drover, Finished, job};
use serde_json::{Value, json};

const TABLE: &str = "create table t (id int8 primary key, at timestamptz, v text)";
const COPY: &str = "create table t (id int8, at timestamptz, v text)";

/// A job between two fresh databases.
struct Sync {
    drover: Drover,
    source: Database,
    target: Database,
    job: Value,
}

impl Sync {
    fn on(incremental: Value) -> Self {
        Self::between(TABLE, COPY, json!({"incremental": incremental}), json!({}))
    }

    fn between(source: &str, target: &str, reader: Value, writer: Value) -> Self {
        Self::of(Database::with(source), Database::with(target), reader, writer)
    }

    fn of(source: Database, target: Database, reader: Value, writer: Value) -> Self {
        let job = job(source.reader("t", reader), target.writer("t", writer), json!({}));
        Self { drover: Drover::default(), source, target, job }
    }

    fn reader(&mut self) -> &mut Value {
        &mut self.job["job"]["content"][0]["reader"]["parameter"]
    }

    /// Changes the source, runs the job, and returns how many rows it wrote.
    #[track_caller]
    fn after(&self, change: &str) -> u64 {
        self.source.as_superuser().sql(change);
        self.drover.run(&self.job).succeeded().count("rowsWritten")
    }

    fn ids(&self) -> String {
        self.target.sql("select string_agg(id::text, ' ' order by id) from t")
    }

    #[track_caller]
    fn assert_equal(&self) {
        assert_eq!(self.target.checksum("t"), self.source.checksum("t"));
    }

    fn watermark(&self, action: &str, value: &[&str]) -> Finished {
        self.drover.call(&[&["watermark", action, self.drover.save(&self.job), "--json"], value].concat())
    }

    fn killed_at(&self, failpoint: &str) {
        let mut run = self.drover.command(&["run", self.drover.save(&self.job)]);
        assert_eq!(run.env("DROVER_FAILPOINT", failpoint).output().unwrap().status.code(), None);
    }
}

/// A session that stays inside its transaction.
pub struct Open(Child);

impl Open {
    pub fn begin(mut client: Command, sql: &str) -> Self {
        let mut psql = client.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        writeln!(psql.stdin.as_mut().unwrap(), "begin; {sql}; select 'open';").unwrap();
        BufReader::new(psql.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        Self(psql)
    }

    pub fn commit_after(mut self, sql: &str) {
        writeln!(self.0.stdin.take().unwrap(), "{sql}; commit;").unwrap();
        assert!(self.0.wait().unwrap().success());
    }
}

#[test]
fn each_run_copies_the_new_rows_that_pass_the_users_filter() {
    let sync =
        Sync::between(TABLE, COPY, json!({"incremental": {"column": "id"}, "where": "v = 'a' or v = 'b'"}), json!({}));
    assert_eq!(sync.after("select"), 0);
    assert_eq!(sync.after("insert into t (id, v) values (1, 'a'), (2, 'x'), (3, 'b')"), 2);
    assert_eq!(sync.after("update t set at = now()"), 0);
    assert_eq!(sync.after("insert into t (id, v) values (4, 'x'), (5, 'a')"), 1);
    assert_eq!(sync.ids(), "1 3 5");
    assert_eq!(sync.watermark("show", &[]).succeeded().report()["value"], "5");
}

#[test]
fn rows_that_tie_with_the_watermark_are_neither_missed_nor_doubled() {
    for (source, column) in [(TABLE, "at"), (COPY, "at"), (COPY, "at::date"), (COPY, "at::timestamp")] {
        let sync = Sync::between(source, COPY, json!({"incremental": {"column": column}}), json!({}));
        assert_eq!(
            sync.after("insert into t values (0, null), (1, '2024-01-01'), (2, '2024-01-02 00:00:00.000001')"),
            3
        );
        // Without a primary key, the very same row may come twice.
        let id = if source == TABLE { 3 } else { 2 };
        assert_eq!(sync.after(&format!("insert into t values ({id}, '2024-01-02 00:00:00.000001')")), 1);
        assert_eq!(sync.after("insert into t values (4, '2024-01-02 00:00:00.000001'), (5, '2024-01-03')"), 2);
        sync.assert_equal();
    }
}

#[test]
fn a_target_that_merges_gets_a_row_that_changes_within_one_tick() {
    let sync = Sync::between(TABLE, TABLE, json!({"incremental": {"column": "at"}}), json!({"writeMode": "update"}));
    assert_eq!(
        sync.after("insert into t values (1, '2024-01-01', 'a'), (2, '2024-01-02', 'a'), (3, '2024-01-02', 'a')"),
        3
    );
    assert_eq!(sync.after("update t set v = 'b' where id = 2"), 1);
    assert_eq!(sync.after("update t set v = 'c', at = '2024-01-03' where id = 1"), 1);
    sync.assert_equal();
}

#[test]
fn a_row_dated_ahead_is_copied_once_and_hides_no_later_row() {
    let sync = Sync::on(json!({"column": "at"}));
    assert_eq!(sync.after("insert into t values (1, now()), (2, '2999-01-01'), (3, 'infinity')"), 3);
    assert_eq!(sync.after("insert into t values (4, now())"), 1);
    assert_eq!(sync.after("insert into t values (5, now())"), 1);
    sync.assert_equal();
}

#[test]
fn a_run_waits_for_a_transaction_that_commits_an_earlier_row_and_no_other_run_starts_meanwhile() {
    let sync = Sync::on(json!({"column": "at"}));
    // It has written nothing yet, but its now() is fixed.
    let late = Open::begin(sync.source.psql(), "select");
    sync.source.sql("insert into t values (2, now())");
    let mut run =
        Daemon::start(&mut sync.drover.command(&["run", sync.drover.save(&sync.job)]), &sync.drover.home.join("log"));
    run.wait_for_log("waiting for open transactions");
    sync.drover.run(&sync.job).failed_with(&["another run", "under way"]);
    late.commit_after("insert into t values (1, now())");
    assert!(run.wait_for_exit().success());
    assert_eq!(sync.after("select"), 0);
    assert_eq!(sync.ids(), "1 2");
}

#[test]
fn a_transaction_that_stays_open_fails_the_run_and_loses_nothing() {
    let sync = Sync::on(json!({"column": "id", "maxWait": "100ms"}));
    let late = Open::begin(sync.source.psql(), "insert into t values (1)");
    sync.source.sql("insert into t values (2)");
    sync.drover.run(&sync.job).failed_with(&["still open", "process ", "incremental.maxWait"]);
    late.commit_after("select");
    assert_eq!(sync.after("select"), 2);
}

#[test]
fn a_row_that_comes_within_the_lag_is_copied_once() {
    for column in ["id", "at"] {
        let sync = Sync::on(json!({"column": column, "lag": "1h", "lookBack": false}));
        assert_eq!(sync.after("insert into t values (1, '2024-01-01 08:00'), (9, '2024-01-01 12:00')"), 2);
        assert_eq!(sync.after("insert into t values (5, '2024-01-01 11:30'), (10, '2024-01-01 12:45')"), 2);
        assert_eq!(sync.after("insert into t values (8, '2024-01-01 11:50')"), 1);
        sync.assert_equal();
    }
}

#[test]
fn with_too_many_rows_to_remember_a_run_waits_for_the_lag() {
    let mut sync = Sync::on(json!({"column": "id", "lag": "1h"}));
    sync.source.sql("insert into t select generate_series(1, 4001)");
    sync.drover.run(&sync.job).failed_with(&["too many rows lie within incremental.lag"]);
    sync.reader()["incremental"]["lag"] = json!(0.1);
    assert_eq!(sync.after("select"), 4001);
    assert_eq!(sync.after("insert into t values (4002)"), 1);
}

#[test]
fn more_ties_than_can_be_remembered_are_copied_once_and_a_late_one_is_reported() {
    let sync = Sync::on(json!({"column": "at"}));
    assert_eq!(sync.after("insert into t select generate_series(1, 40001), '2024-01-01'"), 40_001);
    assert_eq!(sync.after("select"), 0);
    sync.source.sql("insert into t values (0, '2024-01-01')");
    sync.drover.run(&sync.job).failed_with(&["40002 rows have the value", "drover watermark set"]);
}

#[test]
fn a_test_run_copies_and_leaves_the_watermark() {
    let mut sync = Sync::on(json!({"column": "id"}));
    assert_eq!(sync.after("insert into t values (1)"), 1);
    sync.reader()["incremental"]["mode"] = json!("test");
    assert_eq!(sync.after("insert into t values (2)"), 1);
    sync.reader()["incremental"]["mode"] = json!("prod");
    assert_eq!(sync.after("select"), 1);
    assert_eq!(sync.ids(), "1 2 2");
}

#[test]
fn a_failed_run_is_finished_by_the_next_and_doubles_nothing() {
    for column in ["id", "at"] {
        let mut sync =
            Sync::between(TABLE, COPY, json!({"incremental": {"column": column}, "splitFactor": 4}), json!({}));
        sync.job["job"]["setting"]["speed"]["channel"] = json!(1);
        let add = |ids: &str| {
            format!(
                "insert into t select n, timestamptz '2024-01-01' + n * interval '1 hour' from generate_series({ids}) n"
            )
        };
        assert_eq!(sync.after(&add("1, 100")), 100);
        sync.target.sql("alter table t add constraint refuse check (id <> 190)");
        sync.source.sql(&add("101, 200"));
        sync.drover.run(&sync.job).failed_with(&["190"]);
        assert_ne!(sync.target.sql("select count(*) from t"), "100");
        sync.drover.run(&sync.job).failed_with(&["must finish first", "190"]);
        let shown = sync.watermark("show", &[]).succeeded().report();
        assert!(shown["value"] == "100" || shown["value"] == "2024-01-05 04:00:00+00:00", "{shown}");
        assert_ne!(shown["unfinishedJobId"], "");

        sync.target.sql("alter table t drop constraint refuse");
        assert_eq!(sync.after(&add("201, 210")), 10);
        sync.assert_equal();
    }
}

#[test]
fn a_killed_run_doubles_nothing_wherever_it_dies() {
    let sync = Sync::between(TABLE, COPY, json!({"incremental": {"column": "id"}, "splitFactor": 2}), json!({}));
    for (round, failpoint) in ["after-commit=kill@2", "after-grant=kill", "before-grant=kill"].into_iter().enumerate() {
        sync.source.sql(&format!("insert into t select {round} * 100 + generate_series(1, 100)"));
        sync.killed_at(failpoint);
        sync.after("select");
        sync.assert_equal();
    }
}

#[test]
fn a_watermark_can_be_set_and_reset() {
    let sync = Sync::on(json!({"column": "at", "name": "orders", "start": "2024-01-02 00:00:00+00"}));
    sync.watermark("show", &[]).failed_with(&["there is no watermark orders"]);
    assert_eq!(
        sync.after(
            "insert into t select n, timestamptz '2023-12-31+00' + n * interval '1 day' from generate_series(1, 4) n"
        ),
        2
    );
    assert_eq!(
        sync.drover.call(&["watermark", "show"]).succeeded().stdout,
        "orders: at of t is at 2024-01-04 00:00:00+00:00\n"
    );
    sync.watermark("set", &["yesterday"]).failed_with(&["neither a whole number nor a time"]);
    sync.watermark("set", &["17"]).succeeded();
    sync.drover.run(&sync.job).failed_with(&["\"17\" is no value for at"]);
    sync.watermark("set", &["2024-01-03 08:00:00+08:00"]).succeeded();
    assert_eq!(sync.after("select"), 1);
    sync.drover.call(&["watermark", "reset", "orders"]).succeeded();
    assert_eq!(sync.after("select"), 2);
    assert_eq!(sync.ids(), "3 3 4 4 4");
}

#[test]
fn the_watermark_follows_the_rows_and_not_the_way_to_them() {
    let mut sync = Sync::on(json!({"column": "id"}));
    assert_eq!(sync.after("insert into t values (1), (2)"), 2);
    sync.reader()["connection"][0]["jdbcUrl"] = json!(format!("{}?sslmode=disable", sync.source.jdbc_url()));
    sync.reader()["column"] = json!(["id", "now()", "v"]);
    assert_eq!(sync.after("select"), 0);
    sync.reader()["where"] = json!("id > 1");
    assert_eq!(sync.after("select"), 1);
}

#[test]
fn each_table_and_query_has_a_position_of_its_own() {
    let mut sync = Sync::between(
        &format!("{TABLE}; create table u (like t)"),
        COPY,
        json!({"incremental": {"column": "id"}}),
        json!({}),
    );
    let url = sync.source.jdbc_url();
    sync.reader()["connection"] =
        json!([{"jdbcUrl": [url], "table": ["t"]}, {"jdbcUrl": [url], "querySql": ["select * from u -- all"]}]);
    assert_eq!(sync.after("insert into t values (100); insert into u values (1)"), 2);
    assert_eq!(sync.after("insert into t values (101); insert into u values (2)"), 2);
    assert_eq!(sync.ids(), "1 2 100 101");
}

#[test]
fn a_column_that_cannot_carry_a_watermark_is_refused_before_pre_sql() {
    for (column, phrase) in [("v", "neither a timestamp"), ("nope", "nope")] {
        let sync =
            Sync::between(TABLE, COPY, json!({"incremental": {"column": column}}), json!({"preSql": ["drop table t"]}));
        sync.drover.run(&sync.job).failed_with(&["incremental.column", phrase]);
        assert_eq!(sync.ids(), "");
    }
}

#[test]
fn a_cluster_runs_one_watermarks_jobs_in_turn_and_keeps_it_past_its_jobs_and_its_leader() {
    let sync = Sync::on(json!({"column": "id", "name": "orders"}));
    sync.source.sql("insert into t select generate_series(1, 50)");
    let mut cluster = Cluster::start_with(1, &["--keep-jobs", "1s", "--keep-history", "1s", "--lease-ttl", "3s"]);
    let jobs = [cluster.submit(&sync.job), cluster.submit(&sync.job), cluster.submit(&sync.job)];
    cluster.call(&["watermark", "reset", "orders"]).failed_with(&["no watermark"]);
    cluster.call(&["watermark", "set", "orders", "7"]).failed_with(&["is using the watermark"]);
    cluster.add_worker(4, None);
    drover_integration_tests::wait_for("all jobs to end and expire", || {
        cluster
            .call(&["jobs", "--json"])
            .succeeded()
            .stdout
            .lines()
            .all(|line| jobs.iter().all(|id| !line.contains(id)))
            .then_some(())
    });
    sync.assert_equal();

    cluster.start_coordinator(0, None);
    assert_eq!(cluster.call(&["watermark", "show", "orders", "--json"]).succeeded().report()["value"], "50");
    cluster.call(&["watermark", "set", "orders", "48"]).succeeded();
    cluster.run(&sync.job).succeeded();
    assert_eq!(sync.target.sql("select count(*) from t"), "52");
}

#[test]
fn oracle_rows_are_appended_or_merged_into_dolphindb_by_their_opmode() {
    let oracle = Oracle::shared();
    oracle.create("quotes", "object_id VARCHAR2(10) PRIMARY KEY, price NUMBER(10,2), opdate DATE, opmode VARCHAR2(1)");
    let table = DolphinTable::with("OBJECT_ID STRING, PRICE DOUBLE, OPDATE DATETIME, OPMODE STRING");
    let fields = json!([
        {"name": "OBJECT_ID", "type": "DT_STRING", "isKeyField": true}, {"name": "PRICE", "type": "DT_DOUBLE"},
        {"name": "OPDATE", "type": "DT_DATETIME"}, {"name": "OPMODE", "type": "DT_STRING"},
    ]);
    let drover = Drover::default();
    let sync = || {
        [("OPMODE = '0'", ""), ("OPMODE IN ('1', '2')", "savePartitionedData")].map(|(filter, save)| {
            let reader = oracle.reader("quotes", json!({"where": filter, "incremental": {"column": "OPDATE"}}));
            let writer = table.writer(json!({"table": fields, "saveFunctionName": save}));
            drover.run(&job(reader, writer, json!({}))).succeeded().count("rowsWritten")
        })
    };
    let at = |time: &str| format!("TO_DATE('2024-01-01 {time}', 'YYYY-MM-DD HH24:MI:SS')");
    let add = |id: &str, time: &str| oracle.sql(&format!("INSERT INTO quotes VALUES ('{id}', 1.5, {}, '0')", at(time)));
    add("a", "08:00:00");
    add("b", "09:00:00");
    assert_eq!(sync(), [2, 0]);
    add("tie", "09:00:00");
    add("late", "08:59:30");
    oracle.sql(&format!(
        "UPDATE quotes SET price = 2.5, opmode = '1', opdate = {} WHERE object_id = 'a'",
        at("10:00:00")
    ));
    oracle.sql(&format!("UPDATE quotes SET opmode = '2', opdate = {} WHERE object_id = 'b'", at("10:00:00")));
    assert_eq!(sync(), [2, 2]);
    assert_eq!(sync(), [0, 0]);
    assert_eq!(
        table.rows(),
        [
            "a|2.5|2024-01-01 10:00:00|1",
            "b|1.5|2024-01-01 10:00:00|2",
            "late|1.5|2024-01-01 08:59:30|0",
            "tie|1.5|2024-01-01 09:00:00|0"
        ]
    );
}

#[test]
fn oracle_ids_and_instants_carry_a_watermark() {
    let oracle = Oracle::shared();
    oracle.create("events", "id NUMBER PRIMARY KEY, moment TIMESTAMP(6) WITH TIME ZONE");
    let (drover, target) = (Drover::default(), Database::with("create table t (id int, at timestamptz)"));
    for ids in [[1, 3], [2, 4]] {
        for id in ids {
            oracle.sql(&format!("INSERT INTO events VALUES ({id}, TIMESTAMP '2024-01-01 08:00:0{id}.5 +08:00')"));
        }
        for column in ["id", "moment"] {
            let reader = oracle.reader("events", json!({"incremental": {"column": column}}));
            assert_eq!(
                drover.run(&job(reader, target.writer("t", json!({})), json!({}))).succeeded().count("rowsWritten"),
                2
            );
        }
    }
    assert_eq!(target.sql("select count(*), count(distinct id) from t"), "8|4");
}

#[test]
fn mysql_ties_and_late_rows_are_copied_once_even_in_the_hour_that_clocks_repeat() {
    for flavor in Flavor::ALL {
        let source =
            flavor.with("create table t (id int primary key, stamp timestamp null, clock datetime(3), v text)");
        let (drover, target) = (Drover::default(), Database::with("create table t (id int, at timestamptz)"));
        // At 07:00 UTC, Chicago's clocks go from 02:00 back to 01:00.
        for rows in
            [[(1, "06:30:00"), (3, "06:59:50")], [(2, "06:59:40"), (5, "07:00:10")], [(4, "07:00:10"), (6, "07:10:00")]]
        {
            let values = rows.map(|(id, time)| format!("({id}, '2023-11-05 {time}', '2023-11-05 {time}', '')"));
            source.sql(&format!(
                "set time_zone = '+00:00'; insert into t values {}; update t set v = rand()",
                values.join(",")
            ));
            for column in ["id", "stamp", "clock"] {
                let reader = source.read_only().reader(
                    "t",
                    json!({"column": ["id", "stamp"], "incremental": {"column": column, "lookBack": false}}),
                );
                let run = drover.run(&job(reader, target.writer("t", json!({})), json!({}))).succeeded();
                assert_eq!(run.count("rowsWritten"), 2, "{column} after {rows:?}");
            }
        }
        let copied = "select count(*), count(distinct (id, at)), max(at) at time zone 'UTC' from t";
        assert_eq!(target.sql(copied), "18|6|2023-11-05 07:10:00");
    }
}
