//! Tables that are altered, made and dropped while they are followed.

use drover_integration_tests::servers::postgres::{Postgres, Release};

use super::super::assert_same;
use super::{BANK, LOGICAL, ONE_TABLE, OpenTransaction, Pair, logical};

fn file_of_t(pair: &Pair) -> String {
    pair.target.sql("select pg_relation_filenode('t')")
}

#[test]
fn a_new_column_reaches_the_old_rows_with_the_value_that_the_source_gave_them() {
    for release in Release::ALL {
        let pair = Pair::between(logical(release).database(), logical(release).database(), ONE_TABLE);
        pair.catch_up();
        let file = file_of_t(&pair);
        pair.assert_follows(&[
            "insert into t values (3, 'before')",
            "alter table t add n int not null default 5, add at timestamptz default now(), add list text[] default '{a,b}', add empty text",
            "alter table t alter n set default 6",
            "insert into t values (4, 'after')",
        ]);
        assert_eq!(file_of_t(&pair), file, "the table was copied again");
        assert_eq!(pair.target.sql("insert into t values (5) returning n"), "6");
    }
}

#[test]
fn a_wider_type_is_followed_and_a_rewritten_table_is_copied_again() {
    let pair = Pair::copied(
        "create table t (id int primary key, v varchar(2), n int); insert into t values (1, 'a', 1), (2, 'b', 2)",
    );
    let file = file_of_t(&pair);
    pair.assert_follows(&[
        "update t set v = 'c'",
        "alter table t alter v type varchar(9)",
        "update t set v = 'longer' where id = 1",
    ]);
    pair.assert_follows(&["vacuum full t", "update t set n = 3 where id = 1"]);
    assert_eq!(file_of_t(&pair), file, "the table was copied again");
    pair.assert_follows(&[
        "update t set n = 4 where id = 2",
        "alter table t alter id type bigint",
        "insert into t values (1e10, 'd', 5)",
    ]);
    pair.assert_follows(&["alter table t alter n type int using n * 2"]);
    pair.assert_follows(&["alter table t add chance float8 default random()"]);
    pair.run(&["--cutover"]).succeeded();
    assert_same(&pair.source, &pair.target);
}

#[test]
fn new_tables_and_partitions_come_with_their_rows_indexes_and_sequences() {
    let pair = Pair::copied(&format!(
        "{ONE_TABLE}; create table parts (id int primary key, v text) partition by range (id); create index on parts (v);
         create table low partition of parts for values from (0) to (10); insert into parts values (1, 'a')"
    ));
    pair.assert_follows(&[
        "create schema other; create table other.\"New\" (id serial primary key, t int references t, unique (t))",
        "insert into other.\"New\" (t) values (1), (2); delete from other.\"New\" where id = 2",
        "alter table parts add flag boolean default true",
        "create table high partition of parts for values from (10) to (20); insert into parts values (11, 'b')",
    ]);
    pair.assert_follows(&["update other.\"New\" set t = 2; update parts set id = id + 11 where id = 1"]);
    pair.run(&["--cutover"]).succeeded();
    assert_same(&pair.source, &pair.target);
}

#[test]
fn tables_that_change_under_a_running_follower_and_a_writer_end_equal() {
    let pair = Pair::with(BANK);
    let (writer, mut follower) = (pair.start_writer(), pair.follow());
    follower.wait_until(|| pair.has_tables() && pair.target.sql("select count(*) > 0 from journal") == "t");
    pair.write(&[
        "alter table accounts add note text default 'old'",
        "alter table journal alter amount type bigint",
        "create table late as select id from accounts; alter table late add primary key (id)",
    ]);
    follower.wait_until(|| {
        assert_eq!(pair.target.sql("select max(balance) / 7 * 2 - (select count(*) from journal) from accounts"), "0");
        pair.target.sql("select to_regclass('late') is not null") == "t"
            && pair.target.sql("select count(*) from late") == "50"
    });
    pair.stop_writer(writer);
    pair.wait_until_equal(&mut follower);
}

#[test]
fn what_the_source_drops_or_renames_stops_the_job_until_the_target_has_done_so_too() {
    let pair = Pair::copied(&format!(
        "{ONE_TABLE}; alter table t add n int; create table old (id int primary key); insert into old values (1)"
    ));
    for (change, message) in [
        ("alter table t drop n", "dropped or renamed the column n of public.t"),
        ("alter table t rename v to w", "dropped or renamed the column v of public.t"),
        ("drop table old", "dropped, renamed or moved the table public.old"),
    ] {
        pair.write(&["update t set id = id + 10", change, "update t set id = id + 10"]);
        pair.run(&["--catch-up"]).failed_with(&[message, "position is kept"]);
        pair.target.sql(change);
        pair.assert_follows(&[]);
    }
}

#[test]
fn a_table_that_is_replaced_by_renaming_another_is_never_taken_for_the_old_one() {
    let pair = Pair::copied(ONE_TABLE);
    pair.write(&[
        "create table shadow (like t including all); insert into shadow values (7, 'new')",
        "drop table t; alter table shadow rename to t",
    ]);
    pair.run(&["--catch-up"]).failed_with(&["dropped, renamed or moved the table public.t"]);
    pair.target.sql("drop table t");
    pair.assert_follows(&[]);
}

#[test]
fn a_new_table_is_never_published_without_a_key_and_never_replaces_rows_of_the_target() {
    let pair = Pair::copied(ONE_TABLE);
    pair.target.sql("create table late (id int); insert into late values (9)");
    pair.write(&["create table late (id int); insert into late values (1)"]);
    pair.run(&["--catch-up"]).failed_with(&["public.late has no replica identity"]);
    pair.write(&["update late set id = 2", "alter table late replica identity full"]);
    pair.run(&["--catch-up"]).failed_with(&["has a table of that name, and it holds rows"]);
    assert_eq!(pair.target.sql("table late"), "9");
    pair.target.sql("drop table late");
    pair.assert_follows(&[]);
}

#[test]
fn a_new_table_that_is_being_written_when_it_is_found_loses_no_later_change_on_an_old_server() {
    let server = Postgres::start_release(Release::V11, &LOGICAL);
    let pair = Pair::between(server.database(), Postgres::shared().database(), ONE_TABLE);
    pair.catch_up();
    pair.write(&["create table late (id int primary key)"]);
    let open = OpenTransaction::begin(&pair.source, "insert into late values (1)");
    let mut follower = pair.follow();
    follower.wait_for_log("waiting for the writers of public.late");
    open.commit();
    for id in 2..4 {
        pair.wait_until_equal(&mut follower);
        pair.write(&[&format!("insert into late values ({id})")]);
    }
    pair.wait_until_equal(&mut follower);
}

#[test]
fn rows_whose_enum_labels_were_renamed_are_copied_again() {
    let pair = Pair::copied(
        "create type state as enum ('a', 'b'); create table t (id int primary key, v state);
         create table lists (id int primary key, v state[]); insert into t values (1, 'a'); insert into lists values (1, '{a,b}')",
    );
    let rename = |from: &str, to: &str| format!("alter type state rename value '{from}' to '{to}'");
    let swap = [rename("a", "z"), rename("b", "a"), rename("z", "b")].join("; ");
    for change in [swap, format!("{}; alter type state add value 'b'", rename("b", "old"))] {
        pair.write(&[&change, "update t set v = 'b'"]);
        pair.run(&["--catch-up"]).failed_with(&["rename the labels of public.state in the target too"]);
        pair.target.sql(&change);
        pair.assert_follows(&[]);
    }
    pair.run(&["--cutover"]).succeeded();
}

#[test]
fn columns_that_trade_names_stop_the_job_until_they_have_in_the_target_too() {
    let pair = Pair::copied("create table t (id int primary key, a text, b text); insert into t values (1, 'a', 'b')");
    let swap = "alter table t rename a to z; alter table t rename b to a; alter table t rename z to b";
    pair.write(&[swap]);
    pair.run(&["--catch-up"]).failed_with(&["rename it to b there too"]);
    pair.target.sql(swap);
    pair.assert_follows(&[]);
    assert_eq!(pair.target.sql("select a, b from t"), "b|a");
}

#[test]
fn a_column_may_take_the_name_of_one_that_was_renamed() {
    let pair = Pair::copied(
        "create table t (id int primary key, price int, exact numeric); insert into t values (1, 1, 1.25)",
    );
    let renames = "alter table t rename price to old; alter table t rename exact to price";
    pair.write(&[renames, "insert into t values (2, 2, 2.5)"]);
    pair.run(&["--catch-up"]).failed_with(&["rename it to old there too"]);
    pair.target.sql(renames);
    pair.assert_follows(&["update t set price = 3.75 where id = 1"]);
}
