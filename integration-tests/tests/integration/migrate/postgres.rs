//! PostgreSQL as the source.

use drover_integration_tests::Drover;
use drover_integration_tests::servers::postgres::{Database, PASSWORD, Postgres};

use super::{AWKWARD, assert_same, command, migrate};

const TABLES: &str = "select string_agg(tablename, ' ' order by tablename) from pg_tables where schemaname = 'public'";

#[test]
fn an_awkward_schema_arrives_whole_and_is_replaced_only_on_request() {
    let (source, target) = (Database::with(AWKWARD), Postgres::shared().database());
    let run = migrate(&source.url(), &target.url(), &["--overwrite", "--verify", "--json"]).succeeded();
    assert_same(&source, &target);
    assert_eq!(run.report()["verification"]["rows"], run.count("rowsWritten"));
    assert_eq!(
        target.sql("select hens, (select reltuples from pg_class where relname = 'events') from counted"),
        "1|20"
    );
    assert!(!format!("{run:?}").contains(PASSWORD));

    target.sql("insert into scratch values (8)");
    migrate(&source.url(), &target.url(), &[]).failed_with(&["already has rows in", "public.people", "--overwrite"]);
    migrate(&source.url(), &target.url(), &["--verify-only"]).failed_with(&["extra in public.scratch: (8)"]);
    migrate(&source.url(), &target.url(), &["--overwrite"]).succeeded();
    assert_same(&source, &target);
}

#[test]
fn large_tables_are_split_and_start_first_and_small_ones_share_tasks() {
    let source = Database::with(
        "create table large (id int primary key, parent int, body text);
         insert into large select g, g, repeat('x', 400) from generate_series(1, 45000) g;
         create index on large (parent); alter table large add foreign key (parent) references large;
         do $$ begin for n in 1..60 loop
           execute format('create table small_%s (id serial primary key); insert into small_%1$s default values', n);
         end loop; end $$; analyze large",
    );
    let target = Postgres::shared().database();
    let plan = migrate(&source.url(), &target.url(), &["--dry-run"]).succeeded().stdout;
    let copies: Vec<&str> = plan.lines().filter(|line| line.ends_with(" rows")).collect();
    assert!(copies[0].starts_with("-- public.large, id below") && copies.len() < 10, "{copies:?}");
    let place = |text| plan.find(text).unwrap_or_else(|| panic!("no {text} in {plan}"));
    assert!(["CREATE TABLE public.large", "Stage copy", "large_pkey", "VALIDATE CONSTRAINT"].map(place).is_sorted());
    assert_eq!(target.sql(TABLES), "");

    let run = migrate(&source.url(), &target.url(), &["--verify", "--json"]).succeeded();
    assert_eq!(run.report()["verification"]["rows"], 45060);
    assert_same(&source, &target);
}

#[test]
fn patterns_choose_tables_and_what_needs_the_others_is_named() {
    let (source, target) = (Database::with(AWKWARD), Postgres::shared().database());
    let run = migrate(&source.url(), &target.url(), &["--include", "events", "--include", "public.p*"]).succeeded();
    assert_eq!(target.sql(TABLES), "events events_new events_new_0 events_old parent people");
    for name in ["materialized view public.counted", "fk constraint public.events events_hen_fkey"] {
        assert!(run.stderr.contains(name), "{}", run.stderr);
    }
    migrate(&source.url(), &target.url(), &["--include", "hens", "--include", "eggs"]).succeeded();
    assert_eq!(target.sql("select (select count(*) from events), hens from counted"), "20|1");

    let empty = Postgres::shared().database();
    migrate(&source.url(), &empty.url(), &["--exclude", "parent"]).failed_with(&["public.heir needs a table"]);
    migrate(&source.url(), &empty.url(), &["--exclude", "peeple"]).failed_with(&["peeple matches no table"]);
    assert_eq!(empty.sql(TABLES), "");
}

#[test]
fn empty_tables_are_replaced_and_others_are_left_alone() {
    let source = Database::with("create table t (id int primary key, v text); insert into t values (1, 'a')");
    let target = Database::with("create table t (old int); create table mine as select 1 as id");
    migrate(&source.url(), &target.url(), &[]).succeeded();
    assert_eq!(target.sql("select * from t, mine"), "1|a|1");
}

#[test]
fn a_database_is_never_migrated_onto_itself() {
    let source = Database::with("create table t as select 1 as id");
    migrate(&source.url(), &source.url(), &["--overwrite"]).failed_with(&["the same database"]);
    assert_eq!(source.sql("table t"), "1");
}

#[test]
fn a_password_may_hold_any_character_and_come_from_the_environment() {
    let password = "a$b ${c} '\"\\@/";
    let source = Database::with("create table t as select 1 as id");
    let role = format!("reader_{}", source.name);
    source.sql(&format!("create role {role} login password $p${password}$p$; grant select on t to {role}"));
    let (target, user) = (Postgres::shared().database(), Drover::default());
    let url = format!("postgres://{role}@127.0.0.1:{}/{}", source.port, source.name);
    let mut run = command(&user, &url, &target.url(), &["--no-owner"]);
    drover_integration_tests::Finished::from(run.env("DROVER_SOURCE_PASSWORD", password).output().unwrap()).succeeded();
    assert_eq!(target.sql("select id, relacl from t, pg_class where relname = 't'"), "1|");
}

#[test]
fn each_table_becomes_a_folder_of_parquet() {
    let source = Database::with(
        r#"create table a (id int primary key, at timestamptz, twice int generated always as (id * 2) stored);
           insert into a values (1, now()), (2, null); create table "../b*" (v text)"#,
    );
    let user = Drover::default();
    let run = |flags: &[&str]| {
        drover_integration_tests::Finished::from(command(&user, &source.url(), "out", flags).output().unwrap())
    };
    assert_eq!(run(&["--verify", "--json"]).succeeded().report()["verification"]["rows"], 2);
    let mut folders: Vec<_> =
        std::fs::read_dir(user.home.join("out")).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    folders.sort();
    assert_eq!(folders, ["public...%2Fb%2A", "public.a"]);

    source.sql("update a set at = now() where id = 2");
    run(&[]).failed_with(&["already has files", "--overwrite"]);
    run(&["--verify-only"]).failed_with(&["changed in public.a: (2), column at"]);
    run(&["--overwrite", "--verify"]).succeeded();
}
