//! Every kind of change arrives once, whatever a batch makes of its order.

use drover_integration_tests::Finished;
use drover_integration_tests::servers::pgbouncer::{Pgbouncer, PoolMode};
use drover_integration_tests::servers::postgres::{Postgres, Release};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::{BANK, ONE_TABLE, Pair, contents, logical};

/// It does not compress, so it is stored out of line.
const LARGE: &str = "(select string_agg(md5(g::text), '') from generate_series(1, 300) g)";
const VALUES: &str = include_str!("../../matrix/postgres_values.sql");

#[test]
fn values_by_the_log_equal_values_by_the_copy_on_every_release() {
    for release in Release::ALL {
        let pair = Pair::between(logical(release).database(), logical(release).database(), VALUES);
        pair.write(&[
            "create table odd (id int primary key, m money, x xml, p point, r int4range, b bit(3), n inet, q tsvector, c \"char\")",
            "create table whole (like t); alter table whole replica identity full",
            // The log must not go by these.
            &format!("alter database {} set datestyle = 'German'", pair.source.name),
            &format!("alter database {} set extra_float_digits = -3", pair.source.name),
        ]);
        pair.catch_up();
        pair.write(&[
            "insert into whole select * from t; insert into whole select * from t",
            "update t set id = id + 10",
            "insert into odd values (1, 12.5, '<a/>', '(0.1,2)', '[1,3)', '101', '10.0.0.1', 'a:1 b', 'x')",
        ]);
        pair.catch_up();
        pair.write(&[
            "delete from whole where ctid in (select min(ctid::text)::tid from whole group by id)",
            "update t set small = 1",
        ]);
        pair.catch_up();
        pair.write(&[&format!("alter database {} reset all", pair.source.name)]);
        pair.assert_equal();
    }
}

#[test]
fn text_in_another_encoding_arrives_as_the_same_characters() {
    let source = logical(Release::V15).database_with("encoding 'LATIN1' locale 'C' template template0");
    let pair = Pair::between(source, Postgres::shared().database(), "create table \"é\" (\"ü\" text primary key)");
    pair.catch_up();
    pair.write(&["insert into \"é\" values ('ß')"]);
    pair.catch_up();
    assert_eq!(pair.target.sql("select \"ü\" from \"é\""), "ß");
}

#[test]
fn a_large_value_that_an_update_leaves_out_is_kept_through_new_keys_and_traded_unique_values() {
    let pair = Pair::copied(&format!(
        "create table t (id int primary key, code int unique, n int, large text, serial int generated always as identity);
         create table plain (id int primary key, n int, large text, other text);
         insert into t select g, g, 0, g || {LARGE} from generate_series(1, 6) g;
         insert into plain select g, 0, g || {LARGE}, {LARGE} || g from generate_series(1, 3) g"
    ));
    pair.assert_follows(&[
        "update t set n = 1 where id = 1",
        "update t set id = 20 where id = 2; update t set id = 2 where id = 3; update t set id = 3 where id = 20",
        "update t set code = 0 where id = 4; update t set code = 4 where id = 5; update t set code = 5 where id = 4",
        &format!("insert into t values (7, 7, 0, {LARGE}); update t set n = 2, id = 8 where id = 7"),
        "update plain set n = 1; update plain set large = 'small' where id = 1; update plain set id = 9 where id = 2",
    ]);
}

#[test]
fn rows_that_trade_unique_values_do_not_clash() {
    let pair = Pair::copied(
        "create table t (id int primary key, mail text unique); insert into t values (1, 'a'), (2, 'b'), (3, 'c');
         create table late (id int primary key, place int unique deferrable); insert into late values (1, 1), (2, 2)",
    );
    pair.assert_follows(&[
        "update t set mail = 'x' where id = 1; update t set mail = 'a' where id = 2; update t set mail = 'b' where id = 1",
        "delete from t where id = 3; insert into t values (4, 'c')",
        "update late set place = 3 - place",
    ]);
}

#[test]
fn a_table_without_a_key_loses_exactly_one_of_its_equal_rows() {
    let pair = Pair::copied(&format!(
        "create table t (a int, n numeric, j json, large text); alter table t replica identity full;
         insert into t values (1, 1, null, null), (1, 1, null, null), (1, 1.0, null, null), (null, null, '{{}}', {LARGE});
         create table deferred (id int primary key deferrable); alter table deferred replica identity full;
         insert into deferred values (1), (2), (3)"
    ));
    pair.assert_follows(&[
        "delete from t where ctid = (select max(ctid) from t where n::text = '1')",
        "update t set a = 5 where a is null",
        "insert into t values (2, 2), (2, 2), (2, 2); delete from t where ctid = (select min(ctid) from t where a = 2)",
        "update deferred set id = id + 1",
    ]);
}

#[test]
fn a_truncate_takes_its_place_among_the_changes() {
    let pair = Pair::copied(&format!(
        "{ONE_TABLE}; create table child (id int primary key references t); insert into child values (1)"
    ));
    pair.assert_follows(&[
        "insert into t values (3, 'gone'); truncate t, child; insert into t values (1, 'new'); insert into child values (1)",
        "update t set v = 'newer'",
    ]);
}

#[test]
fn partitions_with_other_column_orders_take_their_own_rows() {
    let pair = Pair::copied(
        "create table t (id int, v text, primary key (id)) partition by range (id);
         create table low partition of t for values from (0) to (10);
         create table high (v text, id int not null); alter table t attach partition high for values from (10) to (20);
         create table parent (id int primary key); create table heir (primary key (id)) inherits (parent);
         insert into t values (1, 'a'), (11, 'b'); insert into parent values (1); insert into heir values (1)",
    );
    pair.assert_follows(&["update t set id = 12 where id = 1; update t set v = 'c'", "delete from only parent"]);
}

#[test]
fn generated_and_identity_columns_have_the_sources_values() {
    let pair = Pair::copied(
        "create table t (id int generated always as identity primary key, n int, twice int generated always as (2 * n) stored,
           other int generated always as identity (start 100));
         insert into t (n) values (1), (2)",
    );
    pair.assert_follows(&["insert into t (n) values (3); update t set n = 5, other = default where id = 1"]);
}

#[test]
fn a_transaction_larger_than_a_flush_is_applied_in_parts_and_seen_whole() {
    let pair = Pair::copied("create table t (id int primary key, v text)");
    pair.write(&["insert into t select g, repeat('x', 1000) from generate_series(1, 30000) g; \
        update t set v = 'y' where id % 1000 = 1; delete from t where id % 1000 = 2"]);
    assert_eq!(pair.catch_up().report()["following"]["changes"], 30_060);
    assert_eq!(pair.target.checksum("t"), pair.source.checksum("t"));
}

#[test]
fn a_reader_of_the_target_sees_only_whole_transactions() {
    let pair = Pair::with(BANK);
    let (writer, mut follower) = (pair.start_writer(), pair.follow());
    follower.wait_until(|| pair.has_tables() && pair.target.sql("select count(*) from accounts") == "50");
    let mut states = std::collections::BTreeSet::new();
    follower.wait_until(|| {
        let state = pair
            .target
            .sql("select sum(balance), max(balance) / 7 * 2 - (select count(*) from journal), max(id) from accounts");
        assert!(state.starts_with("0|0|"), "{state}");
        states.insert(state);
        states.len() >= 8
    });
    pair.stop_writer(writer);
    pair.wait_until_equal(&mut follower);
}

#[test]
fn random_changes_leave_the_same_rows() {
    let pair = Pair::copied(
        "create table keyed (id int primary key, code int unique, n int, large text);
         create table bare (id int, code int, n int, large text); alter table bare replica identity full;
         create function try(sql text) returns void language plpgsql as 'begin execute sql; exception when unique_violation then end'",
    );
    for seed in 0..4 {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let statement = |_| {
            let (table, [id, other]) =
                (["keyed", "bare"][rng.random_range(0..2)], [(); 2].map(|()| rng.random_range(0..8)));
            let sql = match rng.random_range(0..60) {
                0 => format!("truncate {table}"),
                1..20 => format!("insert into {table} values ({id}, {other}, 0, {LARGE} || {other})"),
                20..30 => format!("update {table} set id = {other} where id = {id}"),
                30..45 => format!("update {table} set code = {other} where id = {id}"),
                45..50 => format!("update {table} set n = n + 1 where id <= {id}"),
                50..54 => format!("update {table} set large = '{other}' where id = {id}"),
                _ => format!("delete from {table} where id = {id}"),
            };
            format!("select try($${sql}$$);")
        };
        pair.write(&[&(0..200).map(statement).collect::<String>()]);
        pair.catch_up();
        assert_eq!(contents(&pair.target), contents(&pair.source), "seed {seed}");
    }
}

#[test]
fn a_target_behind_a_pooler_takes_changes() {
    let pair = Pair::with(BANK);
    let pooler = Pgbouncer::start(&pair.target, PoolMode::Transaction);
    for _ in 0..2 {
        pair.write(&["call work()"]);
        let mut command =
            super::super::command(&pair.user, &pair.source.url(), &pooler.database.url(), &["--catch-up"]);
        Finished::from(command.output().unwrap()).succeeded();
    }
    pair.assert_equal();
}
