//! The end of a migration.

use drover_integration_tests::Daemon;
use drover_integration_tests::servers::postgres::{PASSWORD, Postgres, Release};

use super::super::{assert_same, path_with_pg_dump};
use super::{BANK, LOGICAL, ONE_TABLE, OpenTransaction, Pair, logical};

const SHOP: &str = "
    create table customers (id serial primary key, name text);
    create table orders (id int generated always as identity primary key, customer int references customers on delete cascade);
    create table audit (id serial primary key, what text);
    create function note() returns trigger language plpgsql as 'begin insert into audit (what) values (tg_op); return null; end';
    create trigger noted after insert or delete on orders for each row execute procedure note();
    insert into customers (name) values ('a'), ('b'); insert into orders (customer) values (1), (2)";
const CHANGES: [&str; 2] = [
    "insert into customers (name) values ('c'); insert into orders (customer) values (3)",
    "delete from customers where id = 1",
];

#[test]
fn triggers_and_cascades_act_once_and_the_cutover_leaves_the_same_database() {
    let pair = Pair::copied(SHOP);
    assert_eq!(pair.target.sql("select count(*) from pg_trigger where tgname = 'noted'"), "1");
    pair.write(&CHANGES);
    pair.run(&["--cutover", "--verify"]).succeeded();
    assert_eq!(pair.kept(), "0|0");
    assert_same(&pair.source, &pair.target);
    pair.run(&["--catch-up"]).failed_with(&["has already made its cutover"]);
}

#[test]
fn a_plain_owner_gets_its_triggers_and_foreign_keys_at_the_cutover() {
    for release in [Release::V11, Release::V18] {
        let pair = Pair::between(logical(release).owned_database(), logical(release).owned_database(), SHOP);
        pair.source.as_superuser().sql(&format!("alter role {} replication", pair.source.user));
        pair.target.sql(SHOP);
        pair.run(&["--catch-up", "--no-owner", "--overwrite"]).succeeded();
        assert_eq!(pair.target.sql("select count(*) from pg_trigger"), "0");
        pair.write(&CHANGES);
        pair.run(&["--cutover", "--no-owner"]).succeeded();
        pair.assert_equal();
        assert_eq!(pair.kept(), "0|0");
        for database in [&pair.source, &pair.target] {
            database.sql("insert into customers (name) values ('d'); insert into orders (customer) values (4); delete from customers where id = 2");
        }
        pair.assert_equal();
    }
}

#[test]
fn a_source_that_is_still_being_written_is_not_cut_over() {
    let server = Postgres::start(&LOGICAL);
    let pair = Pair::between(server.database(), Postgres::shared().database(), BANK);
    let writer = pair.start_writer();
    pair.run(&["--cutover"]).failed_with(&["still being written", "changes have come"]);
    pair.stop_writer(writer);
    let open = OpenTransaction::begin(&pair.source, "insert into journal values (1)");
    pair.run(&["--cutover"]).failed_with(&["has written to journal, and has not committed"]);
    open.commit();
    pair.run(&["--cutover"]).succeeded();
    pair.assert_equal();
}

#[test]
fn a_cutover_that_finds_a_difference_keeps_the_log() {
    let pair = Pair::copied(ONE_TABLE);
    pair.target.sql("update t set v = 'other' where id = 2");
    pair.run(&["--cutover", "--verify"]).failed_with(&["changed in public.t: (2)", "has not begun"]);
    assert_eq!(pair.kept(), "1|1");
    pair.assert_follows(&["update t set v = 'c' where id = 2"]);
}

#[test]
fn a_write_that_comes_during_the_cutover_is_reported() {
    let pair = Pair::copied("create table t (id serial primary key)");
    let killed = pair.command(&["--cutover"]).env("DROVER_FAILPOINT", "step-after-commit=kill").output().unwrap();
    assert_eq!(killed.status.code(), None, "{killed:?}");
    pair.write(&["insert into t default values"]);
    pair.run(&["--follow"]).failed_with(&["a cutover has begun"]);
    pair.run(&["--cutover"]).failed_with(&["written during the cutover"]);
}

#[test]
fn a_cutover_that_is_killed_after_it_has_released_the_log_ends_when_it_is_run_again() {
    let pair = Pair::copied(ONE_TABLE);
    let killed = pair.command(&["--cutover"]).env("DROVER_FAILPOINT", "after-release=kill").output().unwrap();
    assert_eq!(killed.status.code(), None, "{killed:?}");
    pair.run(&["--cutover"]).succeeded();
    assert_same(&pair.source, &pair.target);
}

#[test]
fn a_cutover_names_what_the_schema_has_gained_until_the_target_has_it_too() {
    let pair = Pair::copied(ONE_TABLE);
    let changes =
        "create index by_v on t (v); alter table t alter v set default 'x'; create view w as select id from t";
    pair.write(&[changes]);
    pair.run(&["--cutover"]).failed_with(&[
        "the index public.by_v is new",
        "of public.t.v is new",
        "the view public.w is new",
    ]);
    pair.target.sql(changes);
    pair.run(&["--cutover"]).succeeded();
    assert_same(&pair.source, &pair.target);
}

#[test]
fn a_sync_file_that_follows_is_cut_over_by_migrate() {
    let pair = Pair::with(ONE_TABLE);
    let (source, target) = (pair.source.url(), pair.target.url());
    let file = serde_json::json!({"source": source, "target": target, "tables": {"t": {"mode": "follow"}}});
    let mut run = pair.user.command(&["run", pair.user.save(&file), "--resume"]);
    run.env("PGPASSWORD", PASSWORD).env("PATH", path_with_pg_dump());
    let mut follower = Daemon::start(&mut run, &pair.user.home.join("follow.log"));
    pair.wait_until_equal(&mut follower);
    pair.write(&["update t set v = 'changed' where id = 1"]);
    pair.wait_until_equal(&mut follower);
    drop(follower);
    pair.write(&["delete from t where id = 2"]);
    pair.run(&["--cutover", "--include", "t"]).succeeded();
    pair.assert_equal();
}

#[test]
fn a_cutover_names_altered_sequences_and_types() {
    let pair = Pair::copied(
        "create domain amount as int; create type pair as (x int); create table t (id serial primary key, a amount, p pair)",
    );
    let changes = "alter sequence t_id_seq increment 10; alter domain amount add check (value > 0); alter type pair add attribute y int";
    pair.write(&[changes]);
    pair.run(&["--cutover"]).failed_with(&[
        "the sequence public.t_id_seq",
        "the type public.amount",
        "the type public.pair",
    ]);
    pair.target.sql(changes);
    pair.run(&["--cutover"]).succeeded();
}

#[test]
fn a_counter_that_came_later_is_set_too() {
    let pair = Pair::copied(ONE_TABLE);
    let change = "alter table t alter id add generated by default as identity";
    pair.write(&[change, "select setval('t_id_seq', 7)"]);
    pair.run(&["--cutover"]).failed_with(&["public.t_id_seq"]);
    pair.target.sql(change);
    pair.run(&["--cutover"]).succeeded();
    assert_eq!(pair.target.sql("insert into t default values; select max(id) from t"), "8");
}

#[test]
fn what_was_held_back_fits_a_schema_that_has_lost_a_table_and_gained_a_partition() {
    let setup = "create table c (id serial primary key); create table gone (id serial primary key, c int references c);
        grant select on gone to public; insert into c default values;
        create table events (id int, day int, c int references c, primary key (id, day)) partition by list (day);
        create table events_1 partition of events for values in (1)";
    let server = logical(Release::V15);
    let pair = Pair::between(server.owned_database(), server.owned_database(), setup);
    pair.source.as_superuser().sql(&format!("alter role {} replication", pair.source.user));
    pair.run(&["--catch-up", "--no-owner"]).succeeded();
    pair.write(&["drop table gone", "create table events_2 partition of events for values in (2)"]);
    pair.run(&["--cutover", "--no-owner"]).succeeded();
    let uses = "insert into c default values; insert into events values (1, 2, 2) on conflict (id, day) do nothing; table events";
    assert_eq!(pair.target.sql(uses), "1|2|2");
}
