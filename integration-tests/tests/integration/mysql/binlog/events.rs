//! What a log holds beside plain rows, and what rows do to each other.

use drover_integration_tests::row_log;
use drover_integration_tests::servers::mysql::Flavor;

use super::{Pair, on_each_server};

on_each_server!(
    keys_move_and_unique_values_are_traded,
    only_committed_rows_count,
    generated_columns_are_computed_by_the_target,
    a_write_that_is_not_logged_whole_stops_the_job
);

const ITEMS: &str = "create table items (id int primary key, note varchar(9000)); insert into items values (1, 'a');";

fn keys_move_and_unique_values_are_traded(flavor: Flavor) {
    let pair = Pair::copied(
        flavor,
        "create table seats (id varchar(9) primary key, seat int unique); insert into seats values ('a', 1), ('b', 2), ('c', 3);
         create table bare (word varchar(9), n int); insert into bare values ('a', 1), ('A', 1), ('a ', 1), ('a', 1), (null, null), (null, null);
         create table unique_only (code int not null unique, n int); insert into unique_only values (1, 1), (2, 2)",
    );
    pair.follows(
        "update seats set seat = 0 where id = 'a'; update seats set seat = 1 where id = 'b'; update seats set seat = 2 where id = 'a';
         update seats set id = 'C' where id = 'c'; replace into seats values ('d', 1); update unique_only set code = code + 2;
         delete from bare where hex(word) = '41'; update bare set n = 2 where word is null limit 1; delete from bare where hex(word) = '61' limit 1",
    );
    pair.follows(
        "insert into seats values ('e', 9); truncate seats; insert into seats values ('a', 9); truncate table bare",
    );
}

fn only_committed_rows_count(flavor: Flavor) {
    let pair = Pair::on(row_log::shared(flavor), ITEMS);
    let prepare = |id: u32| {
        let name = format!("'{}_{id}', 'b', 7", pair.source.name);
        pair.source
            .sql(&format!("xa start {name}; insert into items values ({id}, 'xa'); xa end {name}; xa prepare {name}"));
        name
    };
    pair.catch_up().succeeded();
    let (kept, undone) = (prepare(2), prepare(3));
    pair.follows("insert into items values (4, 'later'); flush binary logs");
    // This run has not seen them prepared, and their rows are in an earlier file.
    pair.follows(&format!("xa rollback {undone}; xa commit {kept}"));
    let (kept, undone) = (prepare(5), prepare(6));
    pair.follows(&format!(
        "xa commit {kept}; xa rollback {undone}; xa start {kept}; delete from items where id = 1; xa end {kept}; xa commit {kept} one phase"
    ));

    // After a write that cannot be undone, the server logs the rows before a ROLLBACK TO as well.
    let other = row_log::shared(flavor).database();
    other.sql("create table plain (n int) engine = MyISAM");
    if matches!(flavor, Flavor::MariaDb | Flavor::Mysql57) {
        pair.follows(&format!(
            "begin; insert into items values (7, 'kept'); savepoint `a b`; insert into items values (8, 'undone');
             insert into {}.plain values (1); rollback to `a b`; insert into items values (9, 'kept'); commit",
            other.name
        ));
    }
}

fn generated_columns_are_computed_by_the_target(flavor: Flavor) {
    let hidden = match flavor {
        Flavor::MariaDb => ", secret int invisible default 3, long_text text, unique (long_text)",
        Flavor::Mysql57 => "",
        _ => ", secret int default 3 invisible, key ((n * 2))",
    };
    let columns = format!("n int, twice int as (n * 2) virtual, next int as (n + 1) stored {hidden}");
    let pair = Pair::copied(
        flavor,
        &format!("create table keyed (id int primary key, {columns}); create table bare ({columns})"),
    );
    pair.follows("insert into keyed (id, n) values (1, 1), (2, 2); insert into bare (n) values (1), (2)");
    pair.follows("update keyed set n = 5 where id = 1; delete from bare where n = 1");
}

fn a_write_that_is_not_logged_whole_stops_the_job(flavor: Flavor) {
    let mut cases = vec![
        ("set binlog_format = statement; update items set note = 'secret'", "binlog_format = ROW"),
        ("set binlog_row_image = minimal; update items set note = 'secret'", "binlog_row_image = FULL"),
    ];
    cases.extend((flavor == Flavor::Mysql).then_some((
        "set binlog_row_value_options = partial_json; update documents set body = json_set(body, '$.a', 2)",
        "binlog_row_value_options",
    )));
    for (sql, advice) in cases {
        let documents = r#"create table documents (id int primary key, body json); insert into documents values (1, '{"a": 1, "b": "long enough to be left out"}')"#;
        let pair = Pair::copied(flavor, &format!("{ITEMS} {documents}"));
        pair.source.sql(&format!("insert into items values (2, 'b'); {sql}"));
        assert!(!pair.catch_up().failed_with(&[advice]).stderr.contains("secret"));
        assert_eq!(pair.target.sql("select group_concat(note order by id) from items"), "a,b");
    }
}

#[test]
fn compressed_transactions_and_tagged_gtids_are_read() {
    let pair = Pair::copied(Flavor::Mysql, ITEMS);
    pair.follows(
        "set binlog_transaction_compression = on; set gtid_next = 'automatic:nightly';
         begin; insert into items values (2, repeat('b', 9000)), (3, 'c'); update items set note = repeat('z', 5000); commit",
    );
    pair.follows("set gtid_next = 'automatic:nightly'; insert into items values (4, 'd')");
}

#[test]
fn a_transaction_larger_than_what_is_held_in_memory_arrives_whole() {
    let pair = Pair::copied(Flavor::MariaDb, ITEMS);
    pair.source.sql("insert into items select seq, repeat(md5(seq), 250) from seq_2_to_1300");
    pair.catch_up().succeeded();
    assert_eq!(pair.source.checksum("items"), pair.target.checksum("items"));
}

#[test]
fn the_cutover_sets_counters_and_only_then_turns_triggers_on() {
    let pair = Pair::on(
        row_log::shared(Flavor::MariaDb),
        "create table orders (id int auto_increment primary key); create table audit (id int); create sequence numbers nocache;
         create trigger noted after insert on orders for each row insert into audit values (new.id)",
    );
    let pair = Pair { target: pair.target.as_user("root"), ..pair };
    let root =
        row_log::url(&pair.target).replace(&format!(":{}", drover_integration_tests::servers::mysql::PASSWORD), "");
    let run = |goal| pair.user.call(&["migrate", &row_log::url(&pair.source), &root, goal]).succeeded();
    run("--catch-up");
    pair.source.sql(
        "insert into orders values (), (), (); delete from orders where id = 3; do nextval(numbers), nextval(numbers)",
    );
    run("--cutover");
    let after = "insert into orders values (); select group_concat(id order by id), nextval(numbers) from audit";
    assert_eq!(pair.target.sql(after), "1,2,3,4|3");
}
