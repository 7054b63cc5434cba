//! Incremental tables that share a watermark, while their columns change.

use drover_integration_tests::process::{Daemon, Signal};
use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres::{Database, Postgres};

use super::{Sync, mysql_url, written};

const TABLES: &str = "create table log (day date, note text); create table orders (id int primary key, cents int);
    insert into log values ('2024-01-01', 'a'), ('2024-01-02', 'b'), ('2024-01-02', 'b'), (null, 'c');
    insert into orders values (1, 150), (2, 250);";
const JOB: &str = "watermark: w
tables:
  log: {mode: incremental, column: day, lag: 0}
  orders: {mode: incremental, column: id}
";

fn after_first_run() -> (Database, Database, Sync) {
    let (source, target) = (Database::with(TABLES), Postgres::shared().database());
    let sync = Sync::between(&source.url(), &target.url());
    sync.run(JOB).succeeded();
    (source, target, sync)
}

#[test]
fn a_table_without_a_key_goes_on_when_it_gains_or_loses_a_column() {
    let (postgres, mysql) = (Database::with(TABLES), Flavor::MariaDb.with(TABLES));
    for url in [postgres.url(), mysql_url(&mysql)] {
        let change = |sql: &str| if url.starts_with("mysql") { mysql.sql(sql) } else { postgres.sql(sql) };
        let target = Postgres::shared().database();
        let sync = Sync::between(&url, &target.url());
        sync.run(JOB).succeeded();
        change("alter table log add level int default 7; insert into log values ('2024-01-03', 'd', 1)");
        assert_eq!(written(&sync.run(JOB).succeeded(), "log"), 1);
        change("alter table log drop note; insert into log values ('2024-01-04', 2)");
        assert_eq!(written(&sync.run(JOB).succeeded(), "log"), 1);
        assert_eq!(sync.run(JOB).succeeded().count("rowsWritten"), 0);
        assert_eq!(target.sql("select count(*), string_agg(note, '' order by note), sum(level) from log"), "6|abbcd|3");
    }
}

#[test]
fn the_advice_for_one_table_moves_no_other() {
    let (source, target, sync) = after_first_run();
    source.sql(
        "alter table log add level int; insert into log values ('2024-01-02', 'tie'), ('2024-01-03', 'd');
         insert into orders values (3, 350)",
    );
    sync.run(JOB).failed_with(&["cannot be told from new ones", "drover watermark set w --table 'log' '2024-01-02'"]);
    sync.user.call(&["watermark", "set", "w", "--table", "logs", "2024-01-02"]).failed_with(&["log, orders"]);
    sync.user.call(&["watermark", "set", "w", "--table", "log", "2024-01-02"]).succeeded();
    let run = sync.run(JOB).succeeded();
    assert_eq!([written(&run, "log"), written(&run, "orders")], [1, 1]);
    assert_eq!(target.checksum("orders"), source.checksum("orders"));
    sync.user.call(&["watermark", "reset", "w", "--table", "orders"]).succeeded();
    assert_eq!(sync.run(JOB).succeeded().count("rowsWritten"), 3);
    assert_eq!(target.sql("select count(*) from log"), "5");
}

#[test]
fn a_value_that_was_set_holds_for_no_table_that_is_added_or_emptied_later() {
    let (source, target) = (Database::with(TABLES), Postgres::shared().database());
    source.sql("create table lines (like orders including all); insert into lines table orders");
    let sync = Sync::between(&source.url(), &target.url());
    let job = |tables: &str| format!("watermark: w\ndefaults: {{mode: incremental, column: id}}\ntables: [{tables}]");
    sync.user.call(&["watermark", "set", "w", "1"]).succeeded();
    assert_eq!(written(&sync.run(&job("orders")).succeeded(), "orders"), 1);
    target.sql("truncate orders");
    let run = sync.run(&job("orders, lines")).succeeded();
    assert_eq!([written(&run, "orders"), written(&run, "lines")], [2, 2]);
}

#[test]
fn a_retyped_column_reaches_the_old_rows() {
    let (source, target, sync) = after_first_run();
    // More rows than a watermark remembers one by one.
    source.sql("insert into orders select n, n from generate_series(3, 5000) n");
    let job = JOB.replace("column: id", "column: id, lag: 0");
    sync.run(&job).succeeded();
    source.sql("alter table orders alter cents type numeric(12, 2) using cents / 100.0");
    assert_eq!(written(&sync.run(&job).succeeded(), "orders"), 5000);
    assert_eq!(target.checksum("orders"), source.checksum("orders"));
    assert_eq!(sync.run(&job).succeeded().count("rowsWritten"), 0);
}

#[test]
fn a_value_that_was_set_hides_no_new_mask_and_leaves_each_table_its_name() {
    let (_source, target, sync) = after_first_run();
    sync.user.call(&["watermark", "set", "w", "2"]).succeeded();
    sync.user.call(&["watermark", "set", "w", "2024-01-02", "--table", "log"]).succeeded();
    sync.run(&JOB.replace("column: id", "column: id, mask: {cents: null}")).succeeded();
    assert_eq!(target.sql("select count(*), count(cents), (select count(*) from log) from orders"), "2|0|4");
}

#[test]
fn a_table_keeps_one_position_whatever_its_filter() {
    let (source, target) = (Database::with(TABLES), Postgres::shared().database());
    let sync = Sync::between(&source.url(), &target.url());
    let job =
        |filter: &str| JOB.replace("watermark: w\n", "").replace("column: id", &format!("column: id, where: {filter}"));
    for filter in ["id > 0", "id > 1"] {
        sync.run(&job(filter)).succeeded();
    }
    sync.user.call(&["watermark", "reset", "sync.yaml", "--table", "orders"]).succeeded();
    assert_eq!(sync.run(&job("id > 1")).succeeded().count("rowsWritten"), 1);
}

#[test]
fn a_watermark_is_void_once_another_run_has_replaced_rows_of_its_target() {
    let (source, target) = (Database::with(TABLES), Postgres::shared().database());
    let sync = Sync::between(&source.url(), &target.url());
    for filter in ["id > 0", "id > 1", "id > 0"] {
        sync.run(&format!("tables: {{orders: {{mode: incremental, column: id, deletes: true, where: {filter}}}}}"))
            .succeeded();
    }
    assert_eq!(target.checksum("orders"), source.checksum("orders"));

    for target in [target.url(), "{path: lake/}".to_owned()] {
        let source = Database::with("create table keyless (id int); insert into keyless values (1)");
        let (sync, job) =
            (Sync::between(&source.url(), &target), "watermark: w\ntables: {keyless: {mode: incremental, column: id}}");
        sync.run(job).succeeded();
        source.sql("insert into keyless values (2)");
        sync.run("tables: {keyless: {mode: overwrite}}").succeeded();
        source.sql("insert into keyless values (3)");
        sync.run(job).failed_with(&["has replaced rows", "drover watermark set w VALUE"]);
        sync.user.call(&["watermark", "set", "w", "2"]).succeeded();
        assert_eq!([0, 1].map(|_| sync.run(job).succeeded().count("rowsWritten")), [1, 0]);
    }
}

#[test]
fn each_of_two_files_that_load_one_table_learns_that_it_was_emptied() {
    let target = Postgres::shared().database();
    for (table, key, to) in [("keyed", "primary key", target.url()), ("keyless", "", "{path: lake/}".to_owned())] {
        let source =
            Database::with(&format!("create table {table} (id int {key}); insert into {table} values (1), (2)"));
        let sync = Sync::between(&source.url(), &to);
        let run = |rest: u32| {
            sync.run(&format!(
                "tables: {{{table}: {{mode: incremental, column: id, start: 0, where: id % 2 = {rest}}}}}"
            ))
        };
        assert_eq!([0, 1, 0, 1].map(|rest| run(rest).succeeded().count("rowsWritten")), [1, 1, 0, 0]);
        match table {
            "keyed" => drop(target.sql("truncate keyed")),
            _ => std::fs::remove_dir_all(sync.user.home.join("lake/keyless")).unwrap(),
        }
        assert_eq!([0, 0].map(|rest| run(rest).succeeded().count("rowsWritten")), [1, 0]);
        match table {
            "keyed" => assert_eq!([1, 0, 1].map(|rest| run(rest).succeeded().count("rowsWritten")), [1, 0, 0]),
            _ => drop(run(1).failed_with(&["found it empty", "drover watermark set"])),
        }
    }
}

#[test]
fn two_first_runs_that_both_find_the_table_empty_do_not_stop_each_other() {
    let source = Database::with("create table t (id int); insert into t values (1), (2)");
    let target = Database::with("create table t (id int)");
    let sync = Sync::between(&source.url(), &target.url());
    let job = |rest: u32| format!("tables: {{t: {{mode: incremental, column: id, start: 0, where: id % 2 = {rest}}}}}");
    let mut command = sync.command("run", &job(0));
    let mut slow =
        Daemon::start(command.env("DROVER_FAILPOINT", "after-plan=freeze"), &sync.user.home.join("slow.log"));
    slow.wait_for_log("failpoint after-plan reached");
    sync.run(&job(1)).succeeded();
    slow.signal(Signal::CONT);
    assert!(slow.wait_for_exit().success(), "{}", slow.log());
    assert_eq!([1, 0].map(|rest| sync.run(&job(rest)).succeeded().count("rowsWritten")), [0, 0]);
    assert_eq!(target.checksum("t"), source.checksum("t"));
}
