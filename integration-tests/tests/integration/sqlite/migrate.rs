use drover_integration_tests::servers::mysql::{self, Flavor};
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Drover, Finished};

use super::File;

const SHOP: &str = "
    pragma user_version = 7;
    create table users (id integer primary key autoincrement, mail varchar(3) not null unique, active boolean default 1,
        born date, seen datetime default current_timestamp, age int, loose, photo blob);
    create table \"Order Lines\" (user_id integer references users on delete cascade, line int, price decimal(10,2),
        rate decimal(4,1), at timestamp, twice int as (line * 2), primary key (user_id, line)) without rowid;
    create index by_price on \"Order Lines\" (price desc);
    create view mails as select mail from users;
    insert into users values (1, 'ann@example.org', 1, '1990-02-03', '2024-01-31T08:00', 34, 1, x'00ff'),
        (2, '数据', 0, null, '2024-01-31 09:00:00.5', 'unknown', 2, null), (9, 'gone', 0, null, null, 0, 0, null);
    delete from users where id = 9;
    insert into \"Order Lines\" values (1, 1, 1.1, 0.125, '2024-01-31 08:00:00+08:00'), (2, 1, 5, 2, null);
    create trigger shout after insert on users begin update users set mail = upper(mail) where id = new.id; end";

fn migrate(source: &str, target: &str, flags: &[&str]) -> Finished {
    Drover::default().call(&[&["migrate", source, target], flags].concat())
}

fn mysql_url(database: &mysql::Database) -> String {
    database.jdbc_url().replace("jdbc:mysql://", &format!("mysql://{}:{}@", mysql::USER, mysql::PASSWORD))
}

#[test]
fn a_file_is_migrated_to_another_with_all_its_schema() {
    let (source, target) = (File::with(SHOP), File::missing());
    let url = format!("sqlite://{}", target.path.display());
    migrate(&source.url(), &url, &["--dry-run"]).succeeded();
    migrate(&File::missing().url(), &url, &[]).failed_with(&["no such file"]);
    assert!(!target.path.exists());
    migrate(&source.url(), &url, &["--verify"]).succeeded();
    migrate(&source.url(), &url, &[]).failed_with(&["already has rows"]);
    migrate(&source.url(), &source.url(), &["--overwrite"]).failed_with(&["the source is the target"]);
    migrate(&source.url(), &url, &["--overwrite"]).succeeded();
    // A table that is renamed gets its name in quotes.
    let dump = |file: &File| {
        let mut lines: Vec<String> =
            file.sql(".dump").replace("IF NOT EXISTS \"users\"", "users").lines().map(str::to_owned).collect();
        lines.sort();
        (lines, file.sql("pragma user_version"))
    };
    assert_eq!(dump(&target), dump(&source));
}

#[test]
fn the_rows_decide_the_types_in_postgresql() {
    let (source, target) = (File::with(SHOP), Database::with("select 1"));
    let run = migrate(&source.url(), &target.url(), &["--verify"]).succeeded();
    for note in ["view mails", "trigger shout", "users.age"] {
        assert!(format!("{}{}", run.stdout, run.stderr).contains(note), "{note}: {run:?}");
    }
    assert_eq!(
        target.sql("select * from users order by id"),
        "1|ann@example.org|t|1990-02-03|2024-01-31 08:00:00|34|1|\\x00ff\n2|数据|f||2024-01-31 09:00:00.5|unknown|2|"
    );
    let lines = "select price, rate, at at time zone 'UTC', twice from \"Order Lines\" order by user_id";
    assert_eq!(target.sql(lines), "1.10|0.125|2024-01-31 00:00:00|2\n5.00|2||2");
    assert_eq!(target.sql("insert into users (mail) values ('new') returning id, active, seen is null"), "10|t|f");
    assert_eq!(target.sql("delete from users where id = 1; select count(*) from \"Order Lines\""), "1");
}

#[test]
fn a_file_is_migrated_to_mysql() {
    let (source, target) = (File::with(SHOP), Flavor::MariaDb.with("select 1"));
    migrate(&source.url(), &mysql_url(&target), &["--verify"]).succeeded();
    assert_eq!(
        target.sql("select id, mail, age, hex(photo) from users order by id"),
        "1|ann@example.org|34|00FF\n2|数据|unknown|NULL"
    );
    assert_eq!(target.sql("select price, rate = 0.125 from `Order Lines` order by user_id"), "1.10|1\n5.00|0");
}

#[test]
fn a_file_is_migrated_to_parquet() {
    let (source, user, back) = (File::with(SHOP), Drover::default(), File::missing());
    user.call(&["migrate", &source.url(), "out", "--verify"]).succeeded();
    let reader = serde_json::json!({"name": "parquetreader", "parameter": {"path": user.home.join("out/users"), "column": ["*"]}});
    super::copy(reader, back.writer("users", serde_json::json!({"createTable": true}))).succeeded();
    let rows = "select id, mail, active, born, datetime(seen), age, loose, hex(photo) from users order by id";
    assert_eq!(back.sql(rows), source.sql(rows));
}

#[test]
fn postgresql_is_migrated_to_a_file() {
    let source = Database::with(
        "create table users (id serial primary key, mail text not null unique, tags text[], id2 uuid, doc jsonb); \
         create table orders (user_id int references users, total numeric(30,2) default 1.50, at timestamptz); \
         insert into users (mail, tags, doc) values ('a', '{x,\"y z\"}', '{\"n\": 1}'), ('b', null, '12'); \
         delete from users where id = 2; insert into orders values (1, 12345678901234567890.10, '2024-01-31 08:00+08')",
    );
    let target = File::missing();
    migrate(&source.url(), &target.url(), &["--verify"]).succeeded();
    assert_eq!(target.sql("select * from users"), "1|a|{x,\"y z\"}||{\"n\": 1}");
    assert_eq!(target.sql("select * from orders"), "1|12345678901234567890.10|2024-01-31 00:00:00+00:00");
    assert_eq!(target.sql("insert into users (mail) values ('c') returning id"), "3");
    assert_eq!(target.sql("select \"table\" from pragma_foreign_key_list('orders')"), "users");
}

#[test]
fn mysql_is_migrated_to_a_file() {
    let source = Flavor::MariaDb.with(
        "create table t (id int auto_increment primary key, big bigint unsigned, span time, at datetime(3), f float, \
           name varchar(9), unique key (name)); \
         insert into t values (5, 18446744073709551615, '-100:00:00', '2024-01-31 08:00:00.5', 0.1, 'Ann'); \
         create table child (name varchar(9), foreign key (name) references t (name)); insert into child values ('ANN')",
    );
    let target = File::missing();
    migrate(&mysql_url(&source), &target.url(), &["--verify"]).succeeded();
    assert_eq!(target.sql("select * from t"), "5|18446744073709551615|-100:00:00|2024-01-31 08:00:00.5|0.1|Ann");
    assert_eq!(target.sql("select * from child; pragma foreign_key_check"), "ANN");
    assert_eq!(target.sql("select count(*) from pragma_index_list('t') where \"unique\""), "1");
}

#[test]
fn a_unique_index_that_the_rows_break_costs_only_itself_and_never_the_old_tables() {
    let source = Database::with(
        "create table t (id int primary key, f float8, v int); insert into t values (1, 0, 1), (2, 1, 2);
         create unique index v on t (v); create index f on t (f)",
    );
    let (target, user) = (File::missing(), Drover::default());
    let run = |flags: &[&str], failpoint: &str| {
        let mut command = user.command(&[&["migrate", &source.url(), &target.url()], flags].concat());
        Finished::from(
            command.envs((!failpoint.is_empty()).then_some(("DROVER_FAILPOINT", failpoint))).output().unwrap(),
        )
    };
    let indexes = "select group_concat(name) from (select name from sqlite_schema where sql like '%INDEX%' order by 1)";
    assert_eq!(run(&[], "after-commit=kill").code, None);
    target.sql("update t set v = 1");
    run(&["--resume"], "").failed_with(&["UNIQUE constraint failed: t.v"]);
    assert_eq!(target.sql(indexes), "t_f");
    target.sql("update t set v = id + 10");
    run(&["--resume"], "").succeeded();
    assert_eq!(target.sql(indexes), "t_f,t_v");

    assert_eq!(run(&["--overwrite"], "after-commit=kill").code, None);
    target.sql("update drover_new_t set v = 1");
    run(&["--overwrite", "--resume"], "").failed_with(&["UNIQUE constraint failed: t.v"]);
    assert_eq!(target.sql("select sum(v) from t"), "23");
    target.sql("update drover_new_t set v = id");
    run(&["--overwrite", "--resume"], "").succeeded();
    assert_eq!(target.sql(&format!("select sum(v), ({indexes}) from t")), "3|t_f,t_v");
}
