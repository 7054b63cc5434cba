//! MySQL and SQLite as the targets of another system's log.

use std::process::Command;
use std::sync::LazyLock;

use drover_integration_tests::process::output_of;
use drover_integration_tests::row_log::{self, url};
use drover_integration_tests::servers::mysql::{Flavor, Mysql};
use drover_integration_tests::servers::postgres::Postgres;
use drover_integration_tests::{Drover, tool};

use super::{Pair, on_each_server};

on_each_server!(rows_of_indexed_tables_are_replaced_in_place_exactly);

static SOURCE: LazyLock<Postgres> = LazyLock::new(|| Postgres::start(&["wal_level=logical"]));

/// PostgreSQL does not log a long body again while it stays the same.
const SETUP: &str = "
    create table notes (id int primary key, seat int unique, title varchar(5), body text);
    alter table notes alter body set storage external;
    insert into notes select g, g, 't', repeat(md5(g::text), 300) from generate_series(1, 4) g;
    create table bare (word text, code char(3), ratio real, at timestamptz); alter table bare replica identity full;
    insert into bare select word, 'x', 1.1, '2024-01-02 03:04:05.678+02' from unnest('{a,a,a,A,\"a \",NULL}'::text[]) word;
    create table pages (id int primary key, views int, body text); create index on pages (views);
    alter table pages alter body set storage external;
    insert into pages select g, g, repeat(md5(g::text), case when g > 2 then 300 else 1 end) from generate_series(1, 4) g;
    create table counted (id serial primary key)";
const CHANGES: [&str; 3] = [
    "update notes set seat = 0 where id = 1; update notes set seat = 1 where id = 2; update notes set seat = 2 where id = 1;
     update notes set id = 9 where id = 3; update notes set id = 3 where id = 4; update notes set id = 4 where id = 9;
     update pages set views = views + 10; update pages set id = id + 10 where id in (2, 4);
     delete from bare where ctid = '(0,1)' or word = 'A' or word is null",
    "alter table notes add stock int, alter title type varchar(50);
     update notes set stock = 7, title = 'longer than five' where id = 1; update bare set word = 'b' where word = 'a '",
    "insert into counted select from generate_series(1, 5); truncate counted; insert into counted values (1)",
];
const QUERY: &str =
    "select id, seat, title, length(body), substr(body, 1, 5), coalesce(stock, 0) from notes order by id;
    select id, views, length(body) from pages order by id; select word from bare order by word; select id from counted";

/// Each batch is cut off once, in its own way. Returns what the source then holds.
fn follow_into(target: &str, user: &Drover) -> String {
    let source = SOURCE.database().as_superuser();
    source.sql(SETUP);
    let command = |goal| user.command(&["migrate", &source.url(), target, goal]);
    output_of(&mut command("--catch-up"));
    for (sql, point) in CHANGES.iter().zip(["batch-after-grant", "batch-after-commit", "batch-before-grant"]) {
        source.sql(sql);
        let killed = command("--catch-up").env("DROVER_FAILPOINT", format!("{point}=kill")).output().unwrap();
        assert_eq!(killed.status.code(), None, "{}", String::from_utf8_lossy(&killed.stderr));
        output_of(&mut command("--catch-up"));
    }
    output_of(&mut command("--cutover"));
    QUERY.split(';').map(|query| source.sql(query)).collect::<Vec<_>>().join("\n") + "\n6"
}

#[test]
fn mysql_takes_each_change_once_and_needs_no_table_for_that() {
    for flavor in [Flavor::MariaDb, Flavor::Mysql57, Flavor::Mysql] {
        let target = row_log::shared(flavor).database();
        let expected = follow_into(&url(&target), &Drover::default());
        assert_eq!(
            target.sql(&format!("{QUERY}; insert into counted values (); select max(id) from counted")),
            expected
        );
        assert_eq!(target.sql("show tables"), "bare\ncounted\nnotes\npages");
    }
}

#[test]
fn sqlite_takes_each_change_once_and_keeps_no_table_after_the_cutover() {
    let user = Drover::default();
    let file = user.home.join("target.db");
    let expected = follow_into(&format!("sqlite:{}", file.display()), &user);
    let sql = |sql: &str| output_of(Command::new(tool("sqlite3")).arg(&file).arg(sql)).trim_end().to_owned();
    assert_eq!(sql(&format!("{QUERY}; insert into counted default values; select max(id) from counted")), expected);
    assert_eq!(sql("select count(*) from sqlite_schema where name like 'drover%'"), "0");
}

#[test]
fn a_row_that_the_target_has_lost_stops_the_job() {
    let pair =
        Pair::copied(Flavor::MariaDb, "create table items (id int primary key); insert into items values (1), (2)");
    pair.target.sql("delete from items where id = 1");
    pair.source.sql("delete from items");
    pair.catch_up().failed_with(&["lacks a row that the source has changed"]);
    assert_eq!(pair.target.sql("select * from items"), "2");
}

/// Rows are replaced in place in the first three, of which `owners` has children.
const INDEXED: &str = "
    create table owners (id int primary key, name varchar(20), seen timestamp default now() on update now(), key (name));
    create table pets (id int primary key auto_increment, owner int, weight float, flags bit(3), photo blob,
        foreign key (owner) references owners (id) on delete cascade);
    create table tags (word varchar(9), rank_ int, shelf int, note text, primary key (shelf, word), key (rank_)) charset latin1;
    create table seats (id int primary key, seat int unique, price int, key (price));
    create table sums (id int primary key, n int, twice int as (2 * n), key (n));
    create table digits (n int); insert into digits values (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
    insert into owners select n, concat('o', n), '2020-01-01' from digits;
    insert into pets select 100 * a.n + 10 * b.n + c.n, c.n, 1.1, b'101', x'00090a5c' from digits a, digits b, digits c;
    insert into tags select concat('é', n), n, n % 2, null from digits;
    insert into seats select n, n, 1 from digits; insert into sums (id, n) select n, n from digits";

fn rows_of_indexed_tables_are_replaced_in_place_exactly(flavor: Flavor) {
    let pair = Pair::copied(flavor, INDEXED);
    pair.follows(
        "update pets set weight = weight * 3 where id < 500 or id % 7 = 0; update pets set owner = 2 where id = 1;
         update owners set name = upper(name), seen = seen; update owners set name = 'o3', seen = seen where id = 3;
         update tags set note = 'ü\\t', rank_ = 9 - rank_; update tags set word = 'É1' where word = 'é1';
         delete from pets where id = 5; insert into pets (id) values (5), (2000); update pets set id = 2001 where id = 6;
         update seats set seat = null where id = 1; update seats set seat = 1 where id = 2;
         update seats set seat = 2 where id = 1; update sums set n = n + 1",
    );
    pair.source.sql("update pets set photo = null; delete from owners where id = 4; update pets set flags = 0");
    let killed = pair.command("--catch-up").env("DROVER_FAILPOINT", "batch-before-grant=kill").output().unwrap();
    assert_eq!(killed.status.code(), None);
    pair.follows("");

    pair.target.sql("delete from pets where id = 7");
    pair.source.sql("update pets set weight = 0");
    pair.catch_up().failed_with(&["lacks a row that the source has changed"]);
    assert_eq!(pair.target.sql("select count(*) from pets where weight = 0"), "0");
}

#[test]
fn a_target_that_loses_commits_in_a_crash_is_named_and_not_cut_over() {
    let mut server =
        Mysql::start(Flavor::MariaDb, "UTC", &["innodb_flush_log_at_trx_commit=0", "innodb_flush_log_at_timeout=600"]);
    let pair = Pair {
        target: server.database(),
        ..Pair::on(row_log::shared(Flavor::MariaDb), "create table t (id int primary key)")
    };
    assert!(pair.catch_up().succeeded().stderr.contains("its crash can lose rows"));
    pair.target.sql("flush engine logs");
    pair.follows("insert into t values (1)");
    server.crash();
    let cutover = pair.run("--cutover");
    // The server may have flushed its log all the same.
    if !cutover.stderr.contains("not as this job left it") {
        cutover.succeeded();
        assert_eq!(pair.target.sql("select id from t"), "1");
    }
}

#[test]
fn later_json_that_repeats_a_key_stops_the_follower_and_zero_dates_are_told_of() {
    let source = row_log::shared(Flavor::MariaDb).database().as_user(row_log::FOLLOWER);
    source.sql("create table t (id int primary key, j json, day date); insert into t values (1, '{}', null)");
    let (target, user) = (Postgres::shared().database(), Drover::default());
    let catch_up = || user.call(&["migrate", &url(&source), &target.url(), "--catch-up"]);
    catch_up().succeeded();
    source.sql("set sql_mode = ''; insert into t values (2, null, '0000-00-00')");
    assert!(catch_up().succeeded().stderr.contains("zero date"));
    source.sql(r#"insert into t values (3, '{"a":1,"a":2}', null)"#);
    catch_up().failed_with(&["repeats a key"]);
    target.sql("alter table t alter j type text");
    catch_up().succeeded();
    assert_eq!(target.sql("select j from t where id = 3"), r#"{"a":1,"a":2}"#);
}

#[test]
fn postgres_takes_a_new_label_and_a_cutover_without_a_dropped_table() {
    let source = row_log::shared(Flavor::Mysql).database().as_user(row_log::FOLLOWER);
    source.sql(
        "create table t (id int primary key, e enum('a', 'b'));
         create table gone (id int auto_increment primary key, t int, foreign key (t) references t (id))",
    );
    let (target, user) = (Postgres::shared().owned_database(), Drover::default());
    let migrate = |goal| user.call(&["migrate", &url(&source), &target.url(), goal]).succeeded();
    migrate("--catch-up");
    source.sql("alter table t modify e enum('a', 'b', 'c'); insert into t values (1, 'c'); drop table gone");
    migrate("--cutover");
    assert_eq!(target.sql("table t"), "1|c");
    assert!(
        target
            .sql("select pg_get_constraintdef(oid) from pg_constraint where conrelid = 't'::regclass")
            .contains("'c'")
    );
}

#[test]
fn a_cutover_into_another_system_names_what_later_tables_and_columns_lack() {
    for flavor in [Flavor::MariaDb, Flavor::Mysql57, Flavor::Mysql96] {
        let source = row_log::shared(flavor).database().as_user(row_log::FOLLOWER);
        source.sql("create table t (id int primary key, n int, key by_n (n))");
        let (target, user) = (Postgres::shared().database(), Drover::default());
        let migrate = |goal| user.call(&["migrate", &url(&source), &target.url(), goal]);
        migrate("--catch-up").succeeded();
        source.sql(
            "create table later (id int primary key, t int, key by_t (t), constraint owner foreign key (t) references t (id));
             alter table t add changed datetime null on update current_timestamp",
        );
        let cutover = migrate("--cutover").failed_with(&[
            "index by_t of later",
            "constraint owner of later",
            "column changed of t",
        ]);
        assert!(!cutover.stderr.contains("by_n"), "{}", cutover.stderr);
    }
}
