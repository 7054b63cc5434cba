//! Runs that are killed or fail, and sources that change meanwhile.

use drover_integration_tests::process::{Daemon, Signal};
use drover_integration_tests::servers::mysql::{Flavor, PASSWORD};
use drover_integration_tests::servers::postgres::{Database, Postgres};

use super::{Sync, mysql_url};

const TABLES: &str =
    "create table a (id int primary key); create table b (id int primary key); create table c (id int);
    create table d (id int primary key); insert into a values (1), (2); insert into b table a; insert into c table a;
    insert into d table a";
const JOB: &str = "channels: 1
tables: {a: {mode: overwrite}, b: {mode: upsert}, c: {mode: overwrite}, d: {mode: incremental, column: id}}";

#[test]
fn a_run_killed_anywhere_resumes_to_every_row_once() {
    let source = Database::with(TABLES);
    let appending = JOB.replace("c: {mode: overwrite", "c: {mode: append");
    let target = Postgres::shared().database();
    Sync::between(&source.url(), &target.url()).run(&appending).failed_with(&["append its rows twice"]);
    let jobs = [
        JOB.to_owned(),
        appending.replace("overwrite", "upsert"),
        appending.replace("incremental, column: id", "upsert"),
    ];
    let failpoints = ["step-after-grant=kill", "after-grant=kill@2", "after-commit=kill@3"];
    for (job, failpoint) in jobs.iter().flat_map(|job| failpoints.map(|failpoint| (job, failpoint))) {
        let target = Postgres::shared().database();
        let sync = Sync::between(&source.url(), &target.url());
        let killed = sync.command("run", job).env("DROVER_FAILPOINT", failpoint).output().unwrap();
        assert_eq!(killed.status.code(), None, "{failpoint} was not reached: {killed:?}");
        sync.call("run", job, &["--resume"]).succeeded();
        for table in ["a", "b", "c", "d"] {
            assert_eq!(target.checksum(table), source.checksum(table), "{table} after {failpoint} in {job}");
        }
    }
}

#[test]
fn a_run_does_not_resume_with_other_masks_or_on_a_table_that_was_emptied() {
    let (source, target) = (Database::with(TABLES), Postgres::shared().database());
    let (sync, job) = (Sync::between(&source.url(), &target.url()), "channels: 1\ntables: {b: {mode: upsert}, c: }");
    let killed = sync.command("run", job).env("DROVER_FAILPOINT", "after-commit=kill").output().unwrap();
    assert_eq!(killed.status.code(), None);
    sync.call("run", &job.replace("c: ", "c: {mask: {id: null}}"), &["--resume"]).failed_with(&["masks"]);
    target.sql("truncate b, c");
    sync.call("run", job, &["--resume"]).failed_with(&["cannot resume"]);
}

#[test]
fn a_night_that_failed_does_not_stop_the_next() {
    let (source, target) = (Database::with(TABLES), Postgres::shared().database());
    let sync = Sync::between(&source.url(), &target.url());
    sync.run(JOB).succeeded();
    source.sql("delete from a; insert into d values (3)");
    sync.run(JOB).failed_with(&["a"]);
    assert_eq!(target.sql("select count(*) from a"), "2");
    source.sql("insert into a values (5), (6); insert into d values (4)");
    sync.run(JOB).succeeded();
    assert_eq!([target.checksum("a"), target.checksum("d")], [source.checksum("a"), source.checksum("d")]);
}

#[test]
fn all_tables_are_of_one_moment() {
    let (source, target) = (Database::with(TABLES), Postgres::shared().database());
    let sync = Sync::between(&source.url(), &target.url());
    let mut command = sync.command("run", JOB);
    let mut run = Daemon::start(command.env("DROVER_FAILPOINT", "after-commit=freeze"), &sync.user.home.join("log"));
    run.wait_for_log("failpoint");
    source
        .sql("insert into a values (9); insert into b values (9); insert into c values (9); insert into d values (9)");
    run.signal(Signal::CONT);
    assert!(run.wait_for_exit().success(), "{}", run.log());
    assert_eq!(target.sql("select count(*) from a, b, c, d"), "16");
}

#[test]
fn targets_of_which_one_shows_the_rows_of_another_are_refused() {
    let tables = "create table a (id int); create table b () inherits (a); create table c () inherits (b)";
    let (source, target) = (Database::with(&format!("{tables}; insert into c values (1)")), Database::with(tables));
    let sync = Sync::between(&source.url(), &target.url());
    sync.run("tables: [a, c]").failed_with(&["a shows the rows of c too"]);
    sync.run("tables: [c]").succeeded();
    assert_eq!(target.sql("select count(*) from a"), "1");
}

#[test]
fn a_mysql_account_that_sees_only_some_columns_must_name_them() {
    for flavor in Flavor::ALL {
        let source = flavor.with("create table t (id int, hidden int); insert into t values (1, 2)");
        let (system, name) = (&flavor.shared().system, &source.name);
        system.sql(&format!("create user some_columns identified by '{PASSWORD}'"));
        system.sql(&format!("grant select (id) on {name}.t to some_columns"));
        let (account, target) = (source.as_user("some_columns"), Database::with(""));
        let sync = Sync::between(&mysql_url(&account), &target.url());
        sync.run("tables: [t]").failed_with(&["every column of a table must be readable"]);
        sync.run("tables: {t: {query: select id from t}}").succeeded();
        assert_eq!(target.sql("table t"), "1");
    }
}
