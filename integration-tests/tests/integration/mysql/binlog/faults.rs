//! Deaths, restarts, failovers and lost logs.

use drover_integration_tests::process::Daemon;
use drover_integration_tests::row_log::{self, FOLLOWER};
use drover_integration_tests::servers::mysql::{Database, Flavor, PASSWORD};
use drover_integration_tests::wait_for;

use super::Pair;

/// It has no key, so a change that is applied twice shows.
const BARE: &str = "create table bare (n int, note text); insert into bare values (0, 'copied');";

fn wait_for_rows(target: &Database, count: u32) {
    let counted = || target.client().args(["-e", "select count(*) from bare"]).output().unwrap().stdout;
    wait_for("the rows", || (counted() == format!("{count}\n").as_bytes()).then_some(()));
}

#[test]
fn a_death_around_any_commit_repeats_and_loses_nothing() {
    for flavor in [Flavor::MariaDb, Flavor::Mysql] {
        let (pair, mut rows) = (Pair::copied(flavor, BARE), 1);
        // The second batch of an attempt has another name than the first.
        for point in ["batch-before-grant=kill@2", "batch-after-grant=kill@2", "batch-after-commit=kill@2"] {
            let mut follower =
                Daemon::start(pair.command("--follow").env("DROVER_FAILPOINT", point), &pair.user.home.join("log"));
            pair.source.sql("insert into bare values (1, 'first')");
            wait_for_rows(&pair.target, rows + 1);
            pair.source.sql("insert into bare values (2, 'second')");
            follower.wait_for_exit();
            rows += 2;
            pair.follows("");
        }
        for point in ["batch-before-grant=kill", "batch-after-grant=kill", "after-alteration=kill"] {
            pair.source.sql(&format!("update bare set n = n + 1; alter table bare add c{rows} int"));
            rows += 1;
            assert_eq!(pair.command("--catch-up").env("DROVER_FAILPOINT", point).output().unwrap().status.code(), None);
            pair.follows("");
        }
        // A batch that was left prepared would hold this up.
        pair.target.sql("set innodb_lock_wait_timeout = 1; delete from bare");
    }
}

/// One test, since servers take long to start.
fn survives_a_crash_and_a_failover_but_no_lost_log(flavor: Flavor, settings: &[&str]) {
    let [mut primary, replica] = [1, 2].map(|id| row_log::start(flavor, id, settings));
    let (reset, replicate, stop) = match flavor {
        Flavor::MariaDb => (
            "reset master",
            "change master to master_host = '127.0.0.1', master_port = PORT, master_user = 'root', master_use_gtid = slave_pos; start slave",
            "stop slave",
        ),
        _ => (
            "reset binary logs and gtids",
            "change replication source to source_host = '127.0.0.1', source_port = PORT, source_user = 'root', \
             source_auto_position = 1, get_source_public_key = 1; start replica",
            "stop replica",
        ),
    };
    [&primary, &replica].iter().for_each(|server| _ = server.system.sql(reset));
    replica.system.sql(&replicate.replace("PORT", &primary.system.port.to_string()));
    let source = primary.database();
    source.sql(BARE);
    let mut standby = source.clone();
    standby.port = replica.system.port;
    let target = row_log::shared(flavor).database();
    let hosts = format!("127.0.0.1:{},127.0.0.1:{}", source.port, standby.port);
    let urls = [format!("mysql://{FOLLOWER}:{PASSWORD}@{hosts}/{}", source.name), row_log::url(&target)];
    let user = drover_integration_tests::Drover::default();
    let command = |goal| user.command(&["migrate", &urls[0], &urls[1], goal]);

    let follower = Daemon::start(&mut command("--follow"), &user.home.join("log"));
    wait_for_rows(&target, 1);
    source.sql("insert into bare values (1, repeat('compressed', 99))");
    wait_for_rows(&target, 2);
    wait_for_rows(&standby, 2);
    primary.crash();
    replica.system.sql(&format!("{stop}; {}", replicate.rsplit(';').next().unwrap()));
    source.sql("insert into bare values (2, 'after the crash'); update bare set note = concat(note, '!')");
    wait_for_rows(&target, 3);
    wait_for("the replica", || (row_log::contents(&standby) == row_log::contents(&source)).then_some(()));
    drop(primary);
    standby.sql(&format!(
        "{stop}; alter table bare add later int comment '{}'; insert into bare (n) values (3)",
        "x".repeat(300)
    ));
    wait_for_rows(&target, 4);
    drop(follower);
    row_log::assert_equal(&standby, &target);

    standby.sql("insert into bare (n) values (4); flush binary logs");
    wait_for("the log to be purged", || {
        let files = standby.sql("show binary logs");
        standby.sql(&format!("purge binary logs to '{}'", files.lines().last().unwrap().split('|').next().unwrap()));
        (files.lines().count() == 1).then_some(())
    });
    let lost: drover_integration_tests::Finished = command("--catch-up").output().unwrap().into();
    lost.failed_with(&["no longer has the position"]);
    assert_eq!(target.sql("select count(*) from bare"), "4");
}

#[test]
fn mariadb_survives_a_crash_and_a_failover_with_compressed_events() {
    survives_a_crash_and_a_failover_but_no_lost_log(
        Flavor::MariaDb,
        &["log-bin-compress=1", "log-bin-compress-min-len=10"],
    );
}

#[test]
fn mysql_survives_a_crash_and_a_failover_with_full_metadata() {
    survives_a_crash_and_a_failover_but_no_lost_log(Flavor::Mysql, &["binlog-row-metadata=FULL"]);
}

#[test]
fn without_gtids_a_restart_is_survived_and_a_reset_log_is_not_taken_for_the_old_one() {
    let mut server = row_log::start(Flavor::Mysql57, 1, &["binlog-checksum=NONE"]);
    let pair = Pair::on(&server, BARE);
    pair.catch_up().succeeded();
    pair.source.sql("insert into bare values (1, 'before')");
    server.crash();
    pair.follows("insert into bare values (2, 'after')");

    pair.source.sql("set global binlog_row_image = minimal");
    pair.catch_up().failed_with(&["SET GLOBAL binlog_row_image = 'FULL'"]);
    pair.source.sql("set global binlog_row_image = full; do sleep(1); reset master");
    let write = "insert into bare values (3, repeat('x', 9000)); flush binary logs;";
    pair.source.sql(&write.repeat(4));
    pair.catch_up().failed_with(&["no longer has the position"]);
}
