//! Following a database's log into ClickHouse.

use std::process::Command;
use std::sync::LazyLock;

use drover_integration_tests::Drover;
use drover_integration_tests::row_log::{self, FOLLOWER};
use drover_integration_tests::servers::clickhouse::Database;
use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres::{self, Postgres};

use super::finish;

/// A value of `body` is too large to stay in its row, so the log leaves it out while it does not change.
const TABLES: &str = "
    create table a (id int primary key, n int, body text); alter table a alter body set storage external;
    insert into a select g, 0, repeat(md5(g::text), 200) from generate_series(1, 6) g;
    create table b (code text, part int, n int, primary key (code, part)); insert into b values ('x', 1, 0), ('y', 1, 0)";

struct Pair {
    source: postgres::Database,
    target: Database,
    user: Drover,
}

impl Pair {
    fn with(setup: &str) -> Self {
        static SERVER: LazyLock<Postgres> = LazyLock::new(|| Postgres::start(&["wal_level=logical", "fsync=off"]));
        let source = SERVER.database();
        source.sql(setup);
        Self { source, target: Database::with(""), user: Drover::default() }
    }

    fn command(&self, flags: &[&str]) -> Command {
        self.user.command(&[&["migrate", &self.source.url(), &self.target.url()], flags].concat())
    }

    #[track_caller]
    fn catch_up(&self) {
        finish(&mut self.command(&["--catch-up"])).succeeded();
        let a = self.target.sql("SELECT id, n, lower(hex(MD5(body))) FROM a FINAL ORDER BY id");
        assert_eq!(a, self.source.sql("select id, n, md5(body) from a order by id"));
        assert_eq!(
            self.target.sql("SELECT * FROM b FINAL ORDER BY 1, 2"),
            self.source.sql("select * from b order by 1, 2")
        );
    }
}

#[test]
fn inserts_updates_moved_keys_deletes_and_truncates_are_followed_to_a_cutover() {
    let pair = Pair::with(TABLES);
    pair.catch_up();
    pair.source.sql(
        "update a set n = 1 where id = 1; delete from a where id = 2; update a set id = 2 where id = 3;
         update a set id = 40 where id = 4; insert into a values (4, 4, 'new'); update b set n = 1, part = 2",
    );
    pair.catch_up();
    pair.source
        .sql("insert into b values ('z', 1, 0); truncate b; insert into b values ('x', 2, 9); update a set n = n + 1");
    pair.catch_up();
    pair.target.sql("OPTIMIZE TABLE a FINAL");
    finish(&mut pair.command(&["--cutover", "--verify"])).succeeded();
    assert_eq!(pair.target.tables(), "a b");
    pair.target.sql("INSERT INTO b VALUES ('x', 2, 10)");
    assert_eq!(pair.target.sql("SELECT * FROM b FINAL"), "x|2|10");
}

#[test]
fn a_batch_that_is_cut_off_anywhere_is_applied_once() {
    let pair = Pair::with(TABLES);
    pair.catch_up();
    for failpoint in ["batch-before-grant", "batch-after-grant", "between-tables", "batch-after-commit"] {
        // Applied twice, this would give the moved row the body of the one that has taken its key.
        pair.source.sql(
            "update a set id = (select max(id) + 1 from a) where id = 1;
             insert into a values (1, 0, repeat(md5(random()::text), 200)); update b set n = n + 1",
        );
        let killed = finish(pair.command(&["--catch-up"]).env("DROVER_FAILPOINT", format!("{failpoint}=kill")));
        assert_eq!(killed.code, None, "{failpoint}: {}", killed.stderr);
        pair.catch_up();
        assert_eq!(pair.target.tables(), "a b", "{failpoint}");
    }
}

#[test]
fn new_columns_wider_types_and_new_tables_are_followed() {
    let pair = Pair::with(TABLES);
    pair.catch_up();
    pair.source.sql("alter table b add note text default 'old'; alter table b alter n type bigint; update b set n = 5e9 where code = 'x'");
    pair.source.sql("create table c (id int primary key); insert into c values (1), (2)");
    pair.catch_up();
    pair.source.sql("delete from c where id = 1");
    pair.catch_up();
    assert_eq!(pair.target.sql("SELECT * FROM c FINAL"), "2");
}

#[test]
fn a_table_without_a_key_is_refused_before_anything_is_made() {
    let pair = Pair::with("create table journal (n int); alter table journal replica identity full");
    finish(&mut pair.command(&["--catch-up"])).failed_with(&["journal has no primary key"]);
    assert_eq!(pair.target.tables(), "");
}

#[test]
fn a_sync_file_follows_mariadb_through_new_columns_and_keys_that_change_case() {
    let source = row_log::shared(Flavor::MariaDb).database().as_user(FOLLOWER);
    source.sql(
        "create table t (code varchar(5) primary key, at datetime); insert into t values ('a', null), ('b', null)",
    );
    let (target, user) = (Database::with(""), Drover::default());
    let file = format!(
        "source: {}\ntarget: {}\nfollow: catchUp\ntables:\n  t: {{mode: follow}}",
        row_log::url(&source),
        target.url()
    );
    std::fs::write(user.home.join("sync.yaml"), file).unwrap();
    user.call(&["run", "sync.yaml"]).succeeded();
    source.sql(
        "alter table t add n int not null, add since timestamp not null default '2024-01-01 00:00:00', add data blob;
         update t set code = 'A', at = '2024-03-31 02:30:00', data = x'ff' where code = 'a'",
    );
    user.call(&["run", "sync.yaml"]).succeeded();
    assert_eq!(
        target.sql("SELECT code, at, n, toUnixTimestamp(since), hex(data) FROM t FINAL ORDER BY code"),
        source
            .sql("select code, at, n, unix_timestamp(since), hex(data) from t order by code")
            .replace('\t', "|")
            .replace("NULL", "\\N")
    );
}
