//! Drains a backlog of MariaDB's row log, against MariaDB's own replica.

use std::cell::RefCell;

use drover_integration_tests::row_log::{self, FOLLOWER, url};
use drover_integration_tests::servers::mysql::{Database, Flavor, Mysql};
use drover_integration_tests::wait_for;

use crate::Bench;
use crate::race::{Cost, Race, measure};

const TABLES: [&str; 5] = ["accounts", "tellers", "history", "wide", "indexed"];
const ROOM: [&str; 2] = ["innodb-buffer-pool-size=1G", "innodb-log-file-size=1G"];

/// A source's database, and its copy on the other server, before the backlog.
struct Round {
    source: Database,
    target: Database,
    /// The source's GTID position when they were equal.
    start: String,
}

pub fn backlog(bench: &Bench) {
    let (accounts, transactions, wide) = (bench.rows / 10, bench.rows / 50, bench.rows / 200);
    // The source need not be durable, since its writing is not timed. The target is, and keeps no log of its own.
    let source = row_log::start(Flavor::MariaDb, 1, &[ROOM[0], ROOM[1], "innodb-flush-log-at-trx-commit=0"]);
    let target = Mysql::start(Flavor::MariaDb, "UTC", &[ROOM[0], ROOM[1], "server-id=2"]);
    let setup = format!(
        "create table accounts (id int primary key, balance int not null, filler char(84));
         create table tellers (id int primary key, balance int not null, filler char(84));
         create table history (teller int, account int, delta int, at datetime(6), filler char(22));
         create table wide (id int primary key, version int, body text);
         create table indexed (id int primary key, balance int not null, owner int, code varchar(32), key (owner), key (code));
         insert into indexed select seq, 0, seq * 7919 % 100003, md5(seq) from seq_1_to_{accounts};
         insert into accounts select seq, 0, '' from seq_1_to_{accounts}; insert into tellers select seq, 0, '' from seq_1_to_100;
         insert into wide select seq, 0, repeat(md5(seq), 120) from seq_1_to_{wide}"
    );
    let small = format!(
        "\ndelimiter //\nfor n in 1..{transactions} do
             start transaction;
             update accounts set balance = balance + n % 99 + 1 where id = n * 7919 % {accounts} + 1;
             update tellers set balance = balance + n % 99 + 1 where id = n % 100 + 1;
             insert into history values (n % 100 + 1, n * 7919 % {accounts} + 1, n % 99 + 1, now(6), null);
             commit;
         end for//"
    );
    for (title, writes) in [
        (format!("{transactions} transactions of three changes"), small),
        (format!("one update of {accounts} rows"), "update accounts set balance = balance + 1".to_owned()),
        (format!("one update of {accounts} rows with two indexes"), "update indexed set balance = 1".to_owned()),
        (format!("one update of {wide} rows of 4 KB"), "update wide set version = 1, body = reverse(body)".to_owned()),
    ] {
        let round = RefCell::new(None::<Round>);
        let catch_up =
            |round: &Round| bench.drover.command(&["migrate", &url(&round.source), &url(&round.target), "--catch-up"]);
        let reset = || {
            let source = source.database().as_user(FOLLOWER);
            source.sql(&setup);
            target.system.sql(&format!("create database {}", source.name));
            let mut target = target.system.clone();
            target.name.clone_from(&source.name);
            let next = Round { start: source.sql("select @@gtid_binlog_pos"), source, target };
            measure(&catch_up(&next));
            next.source.sql(&writes);
            round.replace(Some(next));
        };
        let check = |name: &str| {
            let Round { source, target, .. } = round.take().unwrap();
            assert_eq!(
                TABLES.map(|table| source.checksum(table)),
                TABLES.map(|table| target.checksum(table)),
                "{name}"
            );
            [source, target].iter().for_each(|database| _ = database.sql(&format!("drop database {}", database.name)));
        };
        Race::new(bench, &format!("Following MariaDB: {title}"), reset, check)
            .add("drover --catch-up", || measure(&catch_up(round.borrow().as_ref().unwrap())))
            .add("MariaDB's replica", || replicate(round.borrow().as_ref().unwrap(), 0))
            .add("MariaDB's replica, 4 threads", || replicate(round.borrow().as_ref().unwrap(), 4))
            .run();
    }
}

fn replicate(Round { source, target, start }: &Round, threads: u32) -> Cost {
    target.sql(&format!(
        "reset slave all; set global slave_parallel_threads = {threads}, global gtid_slave_pos = '{start}';
         change master to master_host = '127.0.0.1', master_port = {}, master_user = 'root', master_use_gtid = slave_pos",
        source.port
    ));
    let end = source.sql("select @@gtid_binlog_pos");
    let cost = measure(target.client().args(["-e", &format!("start slave; do master_gtid_wait('{end}', 3600)")]));
    wait_for("the replica's position", || (target.sql("select @@gtid_slave_pos") == end).then_some(()));
    target.sql("stop slave");
    cost
}
