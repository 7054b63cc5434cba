//! Statements in the log that change tables.

use drover_integration_tests::row_log::{self, url};
use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres::Postgres;

use super::{Pair, on_each_server};

on_each_server!(new_columns_wider_types_and_new_tables_are_followed);

const ITEMS: &str =
    "create table items (id int auto_increment primary key, name varchar(5), size enum('s'), price decimal(4,1));
    insert into items values (1, 'a', 's', 1.5);";

fn new_columns_wider_types_and_new_tables_are_followed(flavor: Flavor) {
    let pair = Pair::copied(flavor, ITEMS);
    // All of it is read when the catalog has long moved on.
    pair.follows(&format!(
        "insert into items values (2, 'b', 's', 2);
         alter table items add column stock int unsigned not null default 7 after id, add (a text, `b c` bool);
         insert into items (id, stock, name) values (3, 4000000000, 'c');
         /* why */ ALTER TABLE {name}.items MODIFY id bigint auto_increment, change name name varchar(300),
             modify size enum('s', 'it''s 大'), modify price decimal(9,3), add lead_column char(2) charset latin1 first;
         insert into items (id, name, size, price, lead_column) values (5000000000, repeat('é', 300), 'it''s 大', 1.125, 'é');
         create table if not exists items (other int);
         create table Fresh (k varchar(9), n integer not null default -1, at datetime(3) default current_timestamp(3),
             constraint pk primary key (K), unique (n), key (at)) comment 'a, b';
         insert into Fresh (k) values ('x'); create table twin like Fresh; insert into twin select * from Fresh;
         create table picked as select id, name from items; analyze table items; create temporary table scratch (n int);
         set sql_mode = 'ANSI_QUOTES'; alter table \"twin\" add \"q\" varchar(3) default 'q'",
        name = pair.source.name
    ));
    pair.follows("update items set stock = 1; update twin set k = 'y'; delete from picked where id = 1");
    let types = "select group_concat(table_name, column_name, column_type, is_nullable, coalesce(collation_name, '')
        order by table_name, ordinal_position) from information_schema.columns where table_schema = database()
        and table_name not like 'drover_follower_%'";
    assert_eq!(pair.source.sql(types), pair.target.sql(types));
}

#[test]
fn another_system_gets_new_columns_and_tables_too() {
    let Pair { user, source, .. } = Pair::on(row_log::shared(Flavor::Mysql), ITEMS);
    let target = Postgres::shared().database().as_superuser();
    let catch_up = || user.call(&["migrate", &url(&source), &target.url(), "--catch-up"]);
    catch_up().succeeded();
    source.sql(
        "alter table items add stock int not null, add note varchar(9) default 'it''s', modify name varchar(20);
         insert into items (id, name, stock) values (2, 'much longer', 3);
         create table fresh (id int primary key, day date); insert into fresh values (1, '2024-02-29')",
    );
    catch_up().succeeded();
    assert_eq!(target.sql("select id, name, stock, note from items order by id"), "1|a|0|it's\n2|much longer|3|it's");
    assert_eq!(target.sql("select * from fresh"), "1|2024-02-29");
}

#[test]
fn any_other_change_stops_the_job_just_before_it() {
    for (sql, why) in [
        ("alter table items add unique (price)", "is not one of the changes"),
        ("alter table items modify name varchar(2)", "the column name that may change its values"),
        ("alter table items change name title varchar(5)", "renames a column"),
        (
            "alter table items add made timestamp default current_timestamp",
            "the column made that adds it, and its value in the table's rows is not in the log",
        ),
        (
            "create table _items_gho like items; rename table items to _items_del, _items_gho to items",
            "renames a table",
        ),
        ("set sql_log_bin = 0; alter table items add n int; set sql_log_bin = 1; delete from items", "not in the log"),
    ] {
        let pair = Pair::copied(Flavor::MariaDb, ITEMS);
        pair.source.sql(&format!("insert into items (id) values (2); {sql}"));
        for _ in 0..2 {
            pair.catch_up().failed_with(&[why]);
        }
        assert_eq!(pair.target.sql("select count(*) from items"), "2", "{sql}");
    }
}

#[test]
fn a_statement_that_stops_the_job_is_quoted_without_its_values() {
    let pair = Pair::copied(Flavor::MariaDb, ITEMS);
    pair.source.sql("set binlog_format = statement; create table made as select 987654321 id, 'hidden' email");
    let stopped = format!("{:?}", pair.catch_up().failed_with(&["create table made"]));
    assert!(!stopped.contains("hidden") && !stopped.contains("987654321"), "{stopped}");
}

#[test]
fn what_the_source_drops_stops_the_job_until_it_is_dropped_in_the_target_too() {
    let pair = Pair::copied(Flavor::Mysql, &format!("{ITEMS} create table old as select id from items"));
    pair.source
        .sql("update items set price = 2; alter table items drop name; update items set price = 3; drop table old");
    pair.catch_up().failed_with(&["the column name of items"]);
    assert_eq!(pair.target.sql("select name, price from items; alter table items drop name"), "a|2.0");
    pair.catch_up().failed_with(&["the table old"]);
    pair.target.sql("drop table old");
    pair.follows("create table old (other text); insert into old values ('new')");
}

#[test]
fn a_statement_that_changes_no_row_is_passed_on_request() {
    let mut pair = Pair::copied(Flavor::Mysql, ITEMS);
    pair.source.sql(
        "create index by_name on items (name); alter table items add key (price), add n int; update items set n = 1",
    );
    pair.catch_up().failed_with(&["by_name", "skipHarmlessDdl=true"]);
    pair.source = pair.source.with_options("skipHarmlessDdl=true");
    pair.follows("insert into items (id) values (2)");
}

#[test]
fn tables_that_are_left_out_may_change_freely() {
    let mut pair =
        Pair::on(row_log::shared(Flavor::Mysql57), &format!("{ITEMS} create table tmp_a (n int) engine = MyISAM"));
    pair.flags = vec!["--exclude", "tmp_*"];
    pair.catch_up().succeeded();
    pair.source.sql(
        "insert into tmp_a values (1); alter table tmp_a change n m text; create table tmp_b (n int); drop table tmp_b",
    );
    pair.source.sql("insert into items (id) values (2)");
    pair.catch_up().succeeded();
    assert_eq!(pair.target.sql("show tables like 'tmp%'; select count(*) from items"), "2");
}
