//! A merged table whose key is hashed, and that no stored run knows.

use std::fs;

use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres::{Database, Postgres};
use drover_integration_tests::{Drover, Finished};

use super::{MASK_KEY, Sync, finish, mysql_url};

const OTHER_KEY: &str = "another secret, long enough";
const REFUSAL: [&str; 2] = ["masks of its key (id)", "No run here wrote it"];
const UPSERT: &str = "tables: {t: {mode: upsert, mask: {id: hash}}}";

/// Each run is a new user's.
fn run(source: &str, target: &str, job: &str, secret: &str) -> Finished {
    finish(Sync::between(source, target).command("run", job).env("DROVER_MASK_KEY", secret))
}

fn table(key_type: &str, value: &str, rows: u32) -> Database {
    Database::with(&format!(
        "create table t (id {key_type} primary key, n int, at timestamptz default '2024-01-31');
         insert into t select i, {value} from generate_series(1, {rows}) i"
    ))
}

#[test]
fn another_secret_is_refused_without_any_stored_state() {
    let incremental = UPSERT.replace("upsert", "incremental, column: n");
    // Of the numbers from 256 to 999, most are keys under every secret.
    for (key_type, value, job) in [("text", "i", UPSERT), ("int", "i", &incremental), ("text", "i % 2", UPSERT)] {
        let (source, target) = (table(key_type, value, 900), Flavor::MariaDb.with(""));
        let run = |secret| run(&source.url(), &mysql_url(&target), job, secret);
        run(MASK_KEY).succeeded();
        let before = target.checksum("t");
        source.sql("update t set n = -n where n < 50 and n > 1; insert into t values (2000, 2000)");
        run(OTHER_KEY).failed_with(&REFUSAL);
        assert_eq!(target.checksum("t"), before, "{key_type} {value}");
        run(MASK_KEY).succeeded();
        assert_eq!(target.sql("select count(*) from t"), "901", "{key_type} {value}");
    }
}

#[test]
fn changed_rows_new_rows_and_a_second_source_are_not_taken_for_another_secret() {
    for key_type in ["text", "int"] {
        let (source, target) = (table(key_type, "i", 60), Postgres::shared().database());
        let run = |source: &Database, job: &str| run(&source.url(), &target.url(), job, MASK_KEY).succeeded();
        run(&source, &UPSERT.replace("mode:", "where: n <= 30, mode:"));
        run(&source, &UPSERT.replace("mode:", "where: n > 30, mode:"));
        source.sql("update t set n = n + 1");
        run(&source, UPSERT);
        source.sql("truncate t; insert into t select i, i from generate_series(101, 140) i");
        run(&source, UPSERT);
        assert_eq!(target.sql("select count(*) from t"), "100", "{key_type}");
    }
}

#[test]
fn a_file_of_new_rows_is_merged_and_one_of_old_rows_under_another_secret_is_not() {
    let target = Database::with("create table t (id text primary key, plan text)");
    let load = |rows: &str, secret: &str| {
        let user = Drover::default();
        fs::write(user.home.join("t.csv"), format!("id,plan\n{rows}")).unwrap();
        let arguments = ["copy", "t.csv", &target.url(), "--mode", "upsert", "--key", "id", "--mask", "id=hash"];
        finish(user.command(&arguments).env("DROVER_MASK_KEY", secret))
    };
    load("ann,free\nbob,free\n", MASK_KEY).succeeded();
    load("cy,free\ndi,free\ned,gold\nflo,silver\n", MASK_KEY).succeeded();
    load("ed,gold\nflo,silver\n", OTHER_KEY).failed_with(&REFUSAL);
    assert_eq!(target.sql("select count(*) from t"), "6");
}

#[test]
fn a_masked_migration_is_neither_resumed_nor_merged_into_under_another_secret() {
    let (source, target, user) = (table("text", "i", 20), Postgres::shared().database(), Drover::default());
    let migrate = |secret: &str, flags: &[&str]| {
        let mut command = user.command(&["migrate", &source.url(), &target.url(), "--mask", "id=hash"]);
        command.args(flags).env("DROVER_MASK_KEY", secret);
        command
    };
    assert_eq!(finish(migrate(MASK_KEY, &[]).env("DROVER_FAILPOINT", "after-commit=kill")).code, None);
    finish(&mut migrate(OTHER_KEY, &["--resume"])).failed_with(&["maskKey"]);
    finish(&mut migrate(MASK_KEY, &["--resume"])).succeeded();
    run(&source.url(), &target.url(), UPSERT, OTHER_KEY).failed_with(&REFUSAL);
    assert_eq!(target.sql("select count(*) from t"), "20");
}
