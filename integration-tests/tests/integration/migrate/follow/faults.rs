//! Followers that are killed, and servers that restart.

use drover_integration_tests::Finished;
use drover_integration_tests::process::{Daemon, Signal, wait_for};
use drover_integration_tests::servers::postgres::{Database, Postgres, Release};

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
fn a_follower_goes_on_after_a_failover_unless_the_new_primary_lacks_what_it_has_applied() {
    for loses_changes in [false, true] {
        let mut primary = Postgres::start_release(Release::V18, &LOGICAL);
        let pair = Pair::between(primary.database(), Postgres::shared_of(Release::V18).database(), ONE_TABLE);
        let standby = primary.standby(&[&LOGICAL[..], &["hot_standby_feedback=on"]].concat());
        let successor = Database { port: standby.port, ..pair.source.clone() };
        let both = pair
            .source
            .url()
            .replace(&format!(":{}/", primary.port), &format!(":{},127.0.0.1:{}/", primary.port, standby.port));
        let catch_up = || -> Finished {
            super::super::command(&pair.user, &both, &pair.target.url(), &["--catch-up"]).output().unwrap().into()
        };
        // A copy of the slot is kept only once the primary's has caught up with it, and until then ends with its session.
        let script = pair.user.home.join("sync.sql");
        std::fs::write(&script, "select pg_sync_replication_slots() \\watch 0.1\n").unwrap();
        catch_up().succeeded();
        wait_for("the standby to have the database", || successor.psql().args(["-c", ""]).output().unwrap().status.success().then_some(()));
        let syncing = Daemon::start(successor.psql().arg("-f").arg(&script), &pair.user.home.join("sync.log"));
        wait_for("the standby to have the slot", || {
            pair.write(&["select pg_log_standby_snapshot()"]);
            catch_up().succeeded();
            (successor.sql("select count(*) from pg_replication_slots where synced and not temporary") == "1").then_some(())
        });
        drop(syncing);
        pair.write(&["delete from t where id = 1"]);
        wait_for("the standby to replay", || (successor.sql("select count(*) from t") == "1").then_some(()));
        successor.sql("select pg_promote()");
        if loses_changes {
            pair.write(&["insert into t values (3, 'lost')"]);
            catch_up().succeeded();
        }
        primary.daemon.signal(Signal::QUIT);
        primary.daemon.wait_for_exit();
        successor.sql("insert into t values (4, 'after')");
        if loses_changes {
            catch_up().failed_with(&["has lost the end of its log"]);
        } else {
            catch_up().succeeded();
            assert_eq!(pair.target.checksum("t"), successor.checksum("t"));
        }
    }
}
