//! What is refused, and that the source comes to no harm.

use drover_integration_tests::process::wait_for;
use drover_integration_tests::servers::postgres::{Postgres, Release};

use super::{ONE_TABLE, Pair, logical};

#[test]
fn all_that_a_server_and_an_account_lack_is_said_at_once() {
    let owner = Postgres::shared().owned_database();
    owner.as_superuser().sql("create table theirs (id int primary key); grant select on theirs to public");
    let pair = Pair::between(owner, Postgres::shared().database(), "create unlogged table quick (id int primary key)");
    pair.run(&["--follow"]).failed_with(&[
        "wal_level = logical",
        "REPLICATION",
        "quick is UNLOGGED",
        "only its owner may publish",
    ]);
    assert!(!pair.has_tables());
}

#[test]
fn a_table_whose_updates_a_publication_would_break_is_refused() {
    let pair = Pair::with(&format!(
        "{ONE_TABLE}; create table bare (a int); create table deferred (id int primary key deferrable)"
    ));
    pair.run(&["--follow"])
        .failed_with(&["ALTER TABLE public.bare REPLICA IDENTITY FULL", "public.deferred has no replica identity"]);
    assert_eq!(pair.kept(), "0|0");
    pair.run(&["--catch-up", "--include", "t"]).succeeded();
    pair.write(&["insert into bare values (1); update bare set a = 2; delete from deferred"]);

    let setup = "create table t (a int, b int generated always as (a) stored); alter table t replica identity full";
    let pair = Pair::between(logical(Release::V18).database(), Postgres::shared().database(), setup);
    pair.run(&["--follow"]).failed_with(&["has a generated column and REPLICA IDENTITY FULL"]);
}

#[test]
fn a_table_that_loses_its_key_is_no_longer_published_and_is_copied_again_once_it_has_one() {
    let pair = Pair::copied(ONE_TABLE);
    pair.write(&["alter table t drop constraint t_pkey"]);
    pair.run(&["--catch-up"]).failed_with(&["public.t has no replica identity", "position is kept"]);
    pair.assert_follows(&["update t set v = 'unlogged'", "alter table t add primary key (id)"]);
}

#[test]
fn neither_a_dry_run_nor_a_refused_target_leaves_anything_in_the_source() {
    let pair = Pair::with(ONE_TABLE);
    assert!(pair.run(&["--follow", "--dry-run"]).succeeded().stdout.contains("Stage follow"));
    pair.target.sql(ONE_TABLE);
    pair.run(&["--follow"]).failed_with(&["already has rows"]);
    assert_eq!(pair.kept(), "0|0");
    pair.run(&["--catch-up", "--overwrite"]).succeeded();
    pair.assert_follows(&["delete from t where id = 1"]);
}

#[test]
fn an_idle_database_holds_no_log_of_the_busy_ones_beside_it() {
    let pair = Pair::copied(ONE_TABLE);
    let _follower = pair.follow();
    let other = logical(Release::V15).database();
    other.sql("create table t as select generate_series(1, 1000)");
    let passed = other.sql("select pg_current_wal_lsn()");
    let has_moved = format!(
        "select confirmed_flush_lsn >= '{passed}' from pg_replication_slots where database = current_database()"
    );
    wait_for("the slot to move", || (pair.source.sql(&has_moved) == "t").then_some(()));
}

#[test]
fn a_slot_that_is_lost_or_was_moved_is_an_error_until_it_is_released() {
    let ours = "from pg_replication_slots where database = current_database()";
    for (harm, message) in [
        ("pg_drop_replication_slot(slot_name)", "is gone"),
        ("pg_replication_slot_advance(slot_name, pg_current_wal_lsn())", "has been moved past changes"),
    ] {
        let pair = Pair::copied(ONE_TABLE);
        wait_for("the slot to be free", || (pair.source.sql(&format!("select active {ours}")) == "f").then_some(()));
        pair.write(&["delete from t where id = 1", &format!("select {harm} {ours}")]);
        for _ in 0..2 {
            pair.run(&["--catch-up"]).failed_with(&[message, "--release"]);
        }
        assert!(pair.run(&["--release"]).succeeded().stderr.contains("removed from the source"));
        assert_eq!(pair.kept(), "0|0");
        pair.run(&["--catch-up"]).failed_with(&["already has rows"]);
        pair.run(&["--catch-up", "--overwrite"]).succeeded();
        pair.assert_follows(&["insert into t values (3, 'c')"]);
    }
}

#[test]
fn a_target_that_has_lost_a_row_or_refuses_one_stops_the_job_until_it_is_mended() {
    let pair = Pair::copied(ONE_TABLE);
    pair.target.sql("delete from t where id = 1; alter table t add constraint short check (length(v) < 3)");
    pair.write(&["update t set v = 'z'", "insert into t values (3, 'long')"]);
    pair.run(&["--catch-up"]).failed_with(&["the target has 1 of 2 rows"]);
    pair.target.sql("insert into t values (1, 'a')");
    pair.run(&["--catch-up"]).failed_with(&["short", "position is kept"]);
    pair.target.sql("alter table t drop constraint short");
    pair.assert_follows(&[]);
}
