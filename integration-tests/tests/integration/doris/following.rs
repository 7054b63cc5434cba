//! Following PostgreSQL into tables with a unique key.

use std::sync::LazyLock;

use drover_integration_tests::servers::postgres::Postgres as Server;

use super::*;

const TWO_TABLES: &str = "
    create table a (id int primary key, v text not null, n int); alter table a alter v set storage external;
    create table b (id int primary key, v text, n int);
    insert into a select g, 'v' || g, 0 from generate_series(1, 5) g; insert into b table a";

struct Pair {
    source: Postgres,
    target: Database,
    user: Drover,
}

impl Pair {
    fn with(system: System, setup: &str) -> Self {
        static LOGICAL: LazyLock<Server> = LazyLock::new(|| Server::start(&["wal_level=logical", "fsync=off"]));
        let source = LOGICAL.database();
        source.sql(setup);
        Self { source, target: system.database(), user: Drover::default() }
    }

    fn command(&self, flag: &str) -> std::process::Command {
        self.user.command(&["migrate", &self.source.url(), &self.target.url(), flag])
    }

    fn run(&self, flag: &str) -> Finished {
        self.command(flag).output().unwrap().into()
    }

    #[track_caller]
    fn assert_follows(&self, sql: &str) {
        self.source.sql(sql);
        self.run("--catch-up").succeeded();
        for table in ["a", "b"] {
            let query = format!("SELECT id, v, n FROM {table} ORDER BY id");
            assert_eq!(self.target.sql(&query), self.source.sql(&query), "{:?} after {sql}", self.target.system);
        }
    }
}

#[test]
fn inserts_updates_deletes_and_truncations_arrive() {
    for system in System::ALL {
        let pair = Pair::with(system, TWO_TABLES);
        pair.assert_follows("select 1");
        pair.assert_follows(
            "delete from a where id = 1; update a set n = 1 where id = 2; update a set id = 30 where id = 3;
             insert into a values (6, repeat('long', 1000), 0); delete from b where id > 3",
        );
        pair.assert_follows("update a set n = 2 where id = 6; insert into b values (8, 'x', 0); truncate b; insert into b values (2, 'y', 0)");
        pair.assert_follows("alter table b add late int; insert into b values (9, 'z', 0, 4)");
        assert_eq!(pair.target.sql("SELECT late FROM b WHERE id = 9"), "4");
        pair.run("--cutover").succeeded();
    }
}

#[test]
fn a_follower_that_is_killed_around_a_commit_goes_on() {
    for system in System::ALL {
        let pair = Pair::with(system, TWO_TABLES);
        pair.assert_follows("select 1");
        for (id, failpoint) in
            (1..).zip(["batch-before-grant=kill", "batch-after-grant=kill", "batch-after-commit=kill"])
        {
            pair.source.sql(&format!("update a set n = n + 1; delete from b where id = {id}"));
            let killed = pair.command("--catch-up").env("DROVER_FAILPOINT", failpoint).output().unwrap();
            assert_eq!(killed.status.code(), None, "{killed:?}");
            pair.assert_follows("update a set n = n * 2 where id = 1");
        }
        pair.run("--release").succeeded();
    }
}

#[test]
fn a_table_without_a_primary_key_is_refused() {
    let pair = Pair::with(System::Doris, "create table t (v text); alter table t replica identity full");
    pair.run("--catch-up").failed_with(&["t has no primary key"]);
}

#[test]
fn a_table_with_a_sequence_column_is_not_followed_into() {
    let pair = Pair::with(System::Doris, "create table t (id int primary key, n int); insert into t values (1, 1)");
    pair.target.sql(
        "CREATE TABLE t (id int NOT NULL, n int) UNIQUE KEY (id) DISTRIBUTED BY HASH (id) BUCKETS 1 \
         PROPERTIES (\"replication_num\" = \"1\", \"function_column.sequence_col\" = \"n\")",
    );
    Finished::from(pair.command("--catch-up").output().unwrap()).failed_with(&["has a sequence column"]);
    assert_eq!(rows(&pair.target, "t"), "");
}
