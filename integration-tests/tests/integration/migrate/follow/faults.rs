//! Followers that are killed, and servers that restart.

use drover_integration_tests::process::{Daemon, Signal, wait_for};
use drover_integration_tests::servers::postgres::Postgres;

use super::{BANK, LOGICAL, ONE_TABLE, Pair};

#[track_caller]
fn kill_at(pair: &Pair, failpoint: &str) {
    let killed = pair.command(&["--catch-up"]).env("DROVER_FAILPOINT", failpoint).output().unwrap();
    assert_eq!(killed.status.code(), None, "{failpoint} was not reached: {killed:?}");
}

#[test]
fn a_follower_that_is_killed_around_a_commit_applies_every_change_once() {
    let pair = Pair::copied(BANK);
    for failpoint in ["batch-before-grant", "batch-after-grant", "batch-after-commit"] {
        pair.write(&["call work()", "call work()"]);
        kill_at(&pair, &format!("{failpoint}=kill"));
        pair.assert_follows(&["call work()"]);
    }
    assert_eq!(pair.catch_up().report()["following"]["changes"], 9 * 8);
}

#[test]
fn a_follower_that_is_killed_while_it_takes_a_new_table_goes_on() {
    let pair = Pair::copied(ONE_TABLE);
    for (number, failpoint) in ["after-alteration", "batch-after-grant", "batch-after-commit"].iter().enumerate() {
        pair.write(&[&format!(
            "create table late{number} as select 1 as a; alter table late{number} replica identity full; alter table t add c{number} int default 1"
        )]);
        kill_at(&pair, &format!("{failpoint}=kill"));
        pair.assert_follows(&[&format!("insert into late{number} values (1)")]);
    }
}

#[test]
fn a_first_copy_that_is_killed_starts_over_from_a_new_slot() {
    for failpoint in ["after-plan=kill", "after-grant=kill", "after-commit=kill", "step-after-commit=kill@2"] {
        let pair = Pair::with(BANK);
        let writer = pair.start_writer();
        kill_at(&pair, failpoint);
        pair.catch_up();
        pair.stop_writer(writer);
        pair.assert_follows(&[]);
        assert_eq!(pair.kept(), "1|1", "{failpoint}");
    }
}

#[test]
fn a_follower_outlives_a_crash_of_either_server_and_a_signal_keeps_its_position() {
    let (mut source, mut target) = (Postgres::start(&LOGICAL), Postgres::start(&["fsync=off"]));
    let pair = Pair::between(source.database(), target.database(), BANK);
    let mut follower = pair.follow();
    for server in [&mut source, &mut target] {
        pair.write(&["call work()"]);
        pair.wait_until_equal(&mut follower);
        pair.write(&["call work()"]);
        server.crash();
    }
    pair.wait_until_equal(&mut follower);
    pair.run(&["--cutover"]).failed_with(&["still running in another process"]);
    follower.signal(Signal::TERM);
    assert_eq!(follower.wait_for_exit().code(), Some(143));
    pair.assert_follows(&["call work()"]);
}

#[test]
fn a_target_that_is_slower_than_the_senders_timeout_does_not_end_the_stream() {
    let source = Postgres::start(&[&LOGICAL[..], &["wal_sender_timeout=3s"]].concat());
    let target = Postgres::start(&["fsync=off"]);
    let pair = Pair::between(source.database(), target.database(), ONE_TABLE);
    let mut follower = pair.follow();
    pair.wait_until_equal(&mut follower);
    follower
        .wait_until(|| pair.source.sql("select count(*) from pg_stat_replication where state = 'streaming'") == "1");
    let lock = super::OpenTransaction::begin(&pair.target, "lock table t");
    pair.write(&["delete from t where id = 1"]);
    let waiting = "select count(*) from pg_stat_activity where wait_event_type = 'Lock' and now() - xact_start > '4s'";
    follower.wait_until(|| pair.target.sql(waiting) == "1");
    lock.commit();
    pair.wait_until_equal(&mut follower);
    assert!(!source.daemon.log().contains("replication timeout"), "{}", source.daemon.log());
}

#[test]
fn a_first_copy_that_is_cancelled_starts_over_by_the_same_command() {
    let pair = Pair::with(&format!(
        "{ONE_TABLE}; create table big as select g from generate_series(1, 300000) g; alter table big add primary key (g)"
    ));
    let mut command = pair.command(&["--catch-up", "--channels", "1"]);
    let mut first =
        Daemon::start(command.env("DROVER_FAILPOINT", "after-commit=freeze"), &pair.user.home.join("first.log"));
    first.wait_for_log("failpoint after-commit reached");
    first.signal(Signal::INT);
    wait_for("the copy to be cancelled", || {
        // The process may freeze only after the first of these.
        first.exit_status().or_else(|| {
            first.signal(Signal::CONT);
            None
        })
    });
    assert!(first.log().contains("cancelled"), "{}", first.log());
    pair.assert_follows(&[]);
    assert_eq!(pair.kept(), "1|1");
}
