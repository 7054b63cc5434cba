//! Targets that are no longer as their follower left them.

use super::{ONE_TABLE, Pair};

const STAMP_TABLE: &str = "select tablename from pg_tables where tablename ~ '^drover_follower_'";

#[test]
fn a_target_that_was_made_anew_is_neither_followed_nor_cut_over() {
    let pair = Pair::copied(ONE_TABLE);
    pair.target
        .as_superuser()
        .sql("drop schema public cascade; create schema public; grant all on schema public to public");
    for flag in ["--catch-up", "--cutover"] {
        pair.run(&[flag, "--overwrite"]).failed_with(&["not as this job left it", "--release"]);
    }
    pair.run(&["--release"]).succeeded();
    pair.run(&["--catch-up", "--overwrite"]).succeeded();
    pair.assert_equal();
    pair.run(&["--release"]).succeeded();
    assert_eq!(pair.target.sql(STAMP_TABLE), "");
}

#[test]
fn a_target_that_was_restored_from_a_backup_is_not_cut_over() {
    let pair = Pair::copied(ONE_TABLE);
    let stamp = pair.target.sql(STAMP_TABLE);
    pair.target.sql(&format!(
        "create schema backup; create table backup.t as table t; create table backup.stamp as table {stamp}"
    ));
    pair.write(&["update t set v = 'later'"]);
    pair.catch_up();
    pair.target
        .sql(&format!("truncate t, {stamp}; insert into t table backup.t; insert into {stamp} table backup.stamp"));
    pair.run(&["--cutover"]).failed_with(&["not as this job left it"]);
    assert_eq!(pair.kept(), "1|1");
}

#[test]
fn a_table_that_only_the_target_has_lost_stops_the_cutover() {
    let pair = Pair::copied(&format!("{ONE_TABLE}; create table empty (id int primary key)"));
    for loss in ["truncate t", "drop table t"] {
        pair.target.sql(loss);
        pair.run(&["--cutover"]).failed_with(&["public.t was dropped or emptied in the target"]);
    }
}

#[test]
fn a_followers_target_is_migrated_without_its_stamp() {
    let first = Pair::copied(ONE_TABLE);
    let next = Pair::between(first.target, super::Postgres::shared().database(), "select");
    next.run(&[]).succeeded();
    assert_eq!(next.target.sql(STAMP_TABLE), "");
    next.assert_equal();
}

#[test]
fn a_running_follower_stops_once_its_target_has_gone_back() {
    let pair = Pair::copied(ONE_TABLE);
    let mut follower = pair.follow();
    pair.write(&["insert into t values (3, 'c')"]);
    pair.wait_until_equal(&mut follower);
    pair.target.sql(&format!("update {} set stamp = 1", pair.target.sql(STAMP_TABLE)));
    pair.write(&["insert into t values (4, 'd')"]);
    assert_eq!(follower.wait_for_exit().code(), Some(1));
    assert!(follower.log().contains("not as this job left it"), "{}", follower.log());
}
