//! MySQL and SQLite as the targets of another system's log.

use std::process::Command;
use std::sync::LazyLock;

use drover_integration_tests::process::output_of;
use drover_integration_tests::row_log::{self, url};
use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres::Postgres;
use drover_integration_tests::{Drover, tool};

static SOURCE: LazyLock<Postgres> = LazyLock::new(|| Postgres::start(&["wal_level=logical"]));

/// PostgreSQL does not log a long body again while it stays the same.
const SETUP: &str = "
    create table notes (id int primary key, seat int unique, title varchar(5), body text);
    alter table notes alter body set storage external;
    insert into notes select g, g, 't', repeat(md5(g::text), 300) from generate_series(1, 4) g;
    create table bare (word text, code char(3), ratio real, at timestamptz); alter table bare replica identity full;
    insert into bare select word, 'x', 1.1, '2024-01-02 03:04:05.678+02' from unnest('{a,a,a,A,\"a \",NULL}'::text[]) word;
    create table counted (id serial primary key)";
const CHANGES: [&str; 3] = [
    "update notes set seat = 0 where id = 1; update notes set seat = 1 where id = 2; update notes set seat = 2 where id = 1;
     update notes set id = 9 where id = 3; update notes set id = 3 where id = 4; update notes set id = 4 where id = 9;
     delete from bare where ctid = '(0,1)' or word = 'A' or word is null",
    "alter table notes add stock int, alter title type varchar(50);
     update notes set stock = 7, title = 'longer than five' where id = 1; update bare set word = 'b' where word = 'a '",
    "insert into counted select from generate_series(1, 5); truncate counted; insert into counted values (1)",
];
const QUERY: &str =
    "select id, seat, title, length(body), substr(body, 1, 5), coalesce(stock, 0) from notes order by id;
    select word from bare order by word; select id from counted";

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
        assert_eq!(target.sql("show tables"), "bare\ncounted\nnotes");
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
    let pair = super::Pair::copied(
        Flavor::MariaDb,
        "create table items (id int primary key); insert into items values (1), (2)",
    );
    pair.target.sql("delete from items where id = 1");
    pair.source.sql("delete from items");
    pair.catch_up().failed_with(&["lacks a row that the source has changed"]);
    assert_eq!(pair.target.sql("select * from items"), "2");
}
