//! A source whose standby takes over.

use drover_integration_tests::Finished;
use drover_integration_tests::process::{Daemon, Signal, wait_for};
use drover_integration_tests::servers::postgres::{Database, Postgres, Release, STANDBY_SLOT};

use super::{BANK, LOGICAL, Pair};

/// A migration whose source's URL names a primary and its standby.
struct Failover {
    primary: Postgres,
    standby: Postgres,
    pair: Pair,
    url: String,
}

impl Failover {
    fn new(standby_settings: &[&str]) -> Self {
        let primary = Postgres::start_release(Release::V18, &LOGICAL);
        let pair = Pair::between(primary.database(), Postgres::shared_of(Release::V18).database(), BANK);
        let standby = primary.start_standby(&pair.source, &[&LOGICAL[..], standby_settings].concat());
        let hosts = format!(":{},127.0.0.1:{}/", primary.port, standby.port);
        let url = pair.source.url().replace(&format!(":{}/", primary.port), &hosts);
        Self { primary, standby, pair, url }
    }

    fn command(&self, goal: &str) -> std::process::Command {
        super::super::command(&self.pair.user, &self.url, &self.pair.target.url(), &[goal])
    }

    fn on_standby(&self) -> Database {
        Database { port: self.standby.port, ..self.pair.source.clone() }
    }

    /// The primary dies once the standby has all that was written.
    fn fail_over(&mut self) {
        let (end, standby) = (self.pair.source.sql("select pg_current_wal_flush_lsn()"), self.on_standby());
        let has_all = format!("select pg_last_wal_replay_lsn() >= '{end}'");
        wait_for("the standby to catch up", || (standby.sql(&has_all) == "t").then_some(()));
        self.primary.daemon.signal(Signal::QUIT);
        self.primary.daemon.wait_for_exit();
        assert_eq!(standby.sql("select pg_promote(true, 300)"), "t");
        self.pair.source = standby;
    }
}

#[test]
fn a_follower_goes_on_at_a_promoted_standby_and_applies_every_change_once() {
    let mut failover = Failover::new(&["hot_standby_feedback=on", "sync_replication_slots=on"]);
    // The follower then gets nothing that the standby lacks.
    let setting = format!("alter system set synchronized_standby_slots = '{STANDBY_SLOT}'");
    failover.pair.write(&[&setting, "select pg_reload_conf()"]);
    let mut follower = Daemon::start(&mut failover.command("--follow"), &failover.pair.user.home.join("follow.log"));
    failover.pair.wait_until_equal(&mut follower);
    // The standby keeps its copy of the slot only once the original has moved on. A reload has it look again.
    let is_kept =
        "select pg_reload_conf() and exists (select from pg_replication_slots where synced and not temporary)";
    follower.wait_until(|| {
        failover.pair.write(&["call work()", "select pg_log_standby_snapshot()"]);
        failover.on_standby().sql(is_kept) == "t"
    });
    failover.pair.write(&["call work()"]);
    failover.fail_over();
    failover.pair.write(&["call work()"]);
    failover.pair.wait_until_equal(&mut follower);
    follower.signal(Signal::TERM);
    follower.wait_for_exit();

    failover.pair.write(&["call work()"]);
    Finished::from(failover.command("--cutover").output().unwrap()).succeeded();
    failover.pair.assert_equal();
    assert_eq!(failover.pair.kept(), "0|0");
}

#[test]
fn a_promoted_standby_without_the_slot_is_an_error_and_no_fresh_start() {
    let mut failover = Failover::new(&[]);
    let run = |failover: &Failover, goal| Finished::from(failover.command(goal).output().unwrap());
    run(&failover, "--catch-up").succeeded();
    failover.pair.write(&["call work()"]);
    failover.fail_over();
    failover.pair.write(&["call work()"]);
    for goal in ["--catch-up", "--follow", "--cutover"] {
        run(&failover, goal).failed_with(&["lost in a failover", "--release"]);
    }
    assert_eq!(failover.pair.target.sql("select count(*) from journal"), "0");
    assert_eq!(failover.pair.kept(), "0|1");
}
