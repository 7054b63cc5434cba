//! What a migration to PostgreSQL finds out before it changes the target.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use drover_integration_tests::process::Scratch;
use drover_integration_tests::servers::postgres::{Database, Postgres, Release};
use drover_integration_tests::{Drover, Finished};

use super::{AWKWARD, assert_same, command, dump, migrate};

const OLD: &str = "create table t (id int); insert into t values (7)";
const NEW: &str = "create table t (id int primary key); insert into t values (1)";

#[track_caller]
fn assert_refused_untouched(source: &Database, target: &Database, phrases: &[&str]) {
    let before = dump(&target.as_superuser());
    for flags in [&["--overwrite", "--dry-run"][..], &["--overwrite"]] {
        migrate(&source.url(), &target.url(), flags).failed_with(phrases);
    }
    assert_eq!(dump(&target.as_superuser()), before);
}

/// A folder of programs that each run a line of shell, in which `$real` is the true program.
fn programs(pg_dump: &str, pg_restore: &str) -> Scratch {
    let folder = Scratch::default();
    for (name, line) in [("pg_dump", pg_dump), ("pg_restore", pg_restore)] {
        let real = Release::V15.tool(name);
        let script = format!("#!/bin/bash\nreal={}\n[ $1 = --version ] && exec $real $1\n{line}\n", real.display());
        std::fs::write(folder.join(name), script).unwrap();
        std::fs::set_permissions(folder.join(name), std::fs::Permissions::from_mode(0o755)).unwrap();
    }
    folder
}

fn overwrite_with(programs: &Path, source: &str, target: &Database) -> Finished {
    let user = Drover::default();
    let mut run = command(&user, source, &target.url(), &["--overwrite"]);
    run.env("PATH", format!("{}:/bin", programs.display())).output().unwrap().into()
}

#[test]
fn what_the_target_would_refuse_at_any_stage_is_found_before_it_drops_a_table() {
    let owned = || {
        let target = Postgres::shared().owned_database();
        target.sql(OLD);
        target
    };
    let (source, target) = (Database::with(&format!("{NEW}; create extension file_fdw")), owned());
    source.sql(&format!("alter table t owner to {}", target.user));
    assert_refused_untouched(&source, &target, &["nothing was changed", "file_fdw"]);

    // It is made last of all.
    let (source, target) = (Database::with(&format!("{NEW}; create publication everything for all tables")), owned());
    source.sql(&format!("alter table t owner to {}", target.user));
    assert_refused_untouched(&source, &target, &["CREATE PUBLICATION"]);

    let source = Database::with(NEW);
    assert_refused_untouched(&source, &owned(), &["OWNER TO", "--no-owner"]);
    assert_refused_untouched(
        &source,
        &Database::with(&format!("{OLD}; create materialized view mine as table t")),
        &["view public.mine"],
    );
    let clash = Database::with(&format!("{OLD}; create table t_pkey ()"));
    assert_refused_untouched(&source, &clash, &["\"t_pkey\" already exists"]);
}

/// Forty tables that differ in their names, and each refer to the one before.
const ALIKE: &str = "create table alike_0 (id int primary key); do $$ begin for n in 1..40 loop
    execute format('create table alike_%s (id serial primary key, v%1$s text unique, earlier int references alike_%s);
        create index on alike_%1$s (earlier); comment on table alike_%1$s is %3$L', n, n - 1, 'number ' || n);
    end loop; end $$";

#[test]
fn tables_that_ask_nothing_new_of_the_target_are_not_rehearsed() {
    let server = Postgres::start(&["fsync=off", "log_statement=ddl"]);
    let (source, target) = (Database::with(ALIKE), server.database());
    migrate(&source.url(), &target.url(), &["--dry-run"]).succeeded();
    let made = std::fs::read_to_string(server.folder.join("postgres.log")).unwrap().matches("CREATE TABLE").count();
    assert!((2..10).contains(&made), "{made} tables were rehearsed");
    migrate(&source.url(), &target.url(), &[]).succeeded();
    assert_same(&source, &target);
}

#[test]
fn what_the_target_would_refuse_of_one_table_among_many_alike_is_found_before_any_is_made() {
    let policy = "create function policy() returns event_trigger language plpgsql as $$ begin
          if exists (select from pg_event_trigger_ddl_commands() where object_identity = 'public.alike_7') then
            raise 'not the seventh';
          end if; end $$;
        create event trigger policy on ddl_command_end execute function policy()";
    for (in_source, in_target, named) in [
        ("select", "create table alike_7_pkey ()", "\"alike_7_pkey\" already exists"),
        ("select", "create view alike_7_earlier_idx as select", "\"alike_7_earlier_idx\" already exists"),
        ("select", "create sequence alike_7_id_seq", "\"alike_7_id_seq\" already exists"),
        ("select", "create type alike_7 as enum ()", "\"alike_7\" already exists"),
        ("select", policy, "not the seventh"),
        ("comment on table alike_7 is '表'", "select", "LATIN1"),
        ("alter table alike_7 rename earlier to 表", "select", "LATIN1"),
        (
            "create schema shut; alter table alike_7 set schema shut",
            "create schema shut; grant usage on schema shut to public",
            "permission denied",
        ),
    ] {
        let server = Postgres::shared();
        let target = server.database_with("template template0 encoding 'LATIN1' locale 'C'").account("owner");
        let (source, admin) = (Database::with(&format!("{ALIKE}; {in_source}")), target.as_superuser());
        admin.sql(&format!("alter database {} owner to {}; {in_target}", target.name, target.user));
        let before = dump(&admin);
        migrate(&source.url(), &target.url(), &["--no-owner"]).failed_with(&["nothing was changed", named]);
        assert_eq!(dump(&admin), before, "{named}");
    }
}

#[test]
fn a_schema_too_large_for_one_transaction_is_rehearsed_in_rounds() {
    let small = Postgres::start(&["fsync=off", "max_connections=12", "max_locks_per_transaction=20"]);
    let (source, target) = (Database::with(AWKWARD), small.database());
    source.sql(
        "do $$ begin for n in 1..120 loop
           execute format('create table many_%s (id int primary key, v text unique, feels mood)', n);
         end loop; end $$",
    );
    let migrate = |flags: &[&str]| migrate(&source.url(), &target.url(), &[&["--channels", "1"], flags].concat());
    migrate(&[]).succeeded();
    migrate(&["--overwrite"]).succeeded();
    assert_same(&source, &target);

    for (obstacle, named, removal) in [
        ("create view mine as table many_99", "view mine", "drop view mine"),
        ("create table mine (feels mood)", "type mood", "drop table mine"),
        ("alter index many_99_v_key rename to other; create table many_99_v_key ()", "many_99_v_key", "select"),
    ] {
        target.sql(obstacle);
        assert_refused_untouched(&source, &target, &["nothing was changed", named]);
        target.sql(removal);
    }
}

#[test]
fn tables_whose_rows_would_not_all_arrive_are_refused() {
    let with_oids = Postgres::shared_of(Release::V11).database();
    with_oids.sql("create table t (id int) with oids");
    assert_refused_untouched(&with_oids, &Database::with(OLD), &["public.t is WITH OIDS"]);

    let secured = Database::with(&format!("{NEW}; alter table t enable row level security")).select_only();
    assert_refused_untouched(&secured, &Database::with(OLD), &["public.t has row-level security"]);

    let partly = Database::with(&format!("{NEW}; create table closed (a int, b int)")).account("part");
    partly.as_superuser().sql(&format!("grant select on t to {0}; grant select (a) on closed to {0}", partly.user));
    assert_refused_untouched(&partly, &Database::with(OLD), &["permission denied for table closed"]);
}

#[test]
fn client_programs_that_are_too_old_are_passed_over() {
    let old = Release::V11.tool("pg_restore");
    for source in [Postgres::shared().database(), Postgres::shared_of(Release::V11).database()] {
        source.sql(NEW);
        let target = Database::with(OLD);
        overwrite_with(old.parent().unwrap(), &source.url(), &target).succeeded();
        assert_eq!(target.sql("select id, 't_pkey'::regclass from t"), "1|t_pkey");
    }
}

#[test]
fn client_programs_that_leave_something_out_or_stall_are_not_trusted() {
    let (source, target) = (Database::with(NEW), Database::with(OLD));
    let url = format!("{}?socketTimeout=2", source.url());
    let real = r#"exec $real "$@""#;
    for (pg_dump, pg_restore, phrase) in [
        (real, "true", "leave out table t"),
        (real, r#"[[ $* = *post-data* ]] || exec $real "$@""#, "leave out index t_pkey"),
        (real, r#"[[ $* = *--clean* ]] || exec $real "$@""#, "leave out statements that drop"),
        ("exec sleep 600", real, "pg_dump made no progress for 2 s"),
        (real, "exec sleep 600", "pg_restore made no progress for 2 s"),
    ] {
        overwrite_with(&programs(pg_dump, pg_restore), &url, &target).failed_with(&[phrase]);
    }
    assert_eq!(target.sql("table t"), "7");
}
