//! `--overwrite` keeps the old tables, in use, until the new ones are whole.

use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres::{Database, Postgres};
use drover_integration_tests::{Drover, Finished};

use super::mysql::url;
use super::{AWKWARD, assert_same, command, dump, migrate};

const OLD: &str = "create table t (id int primary key, v text); insert into t values (7, 'old')";

#[test]
fn a_row_or_a_key_that_postgres_refuses_leaves_the_old_tables_until_it_is_settled() {
    let source = Flavor::MariaDb.with(
        r"create table t (id int auto_increment primary key, v text); insert into t values (1, 'a'), (2, 'a\0b');
          create table u (t int, constraint up foreign key (t) references t (id));
          set foreign_key_checks = 0; insert into u values (1), (9)",
    );
    let (target, user) = (Postgres::shared().owned_database(), Drover::default());
    target.sql(&format!(
        "{OLD}; alter default privileges in schema public grant select on tables to public;
         create view mine with (security_barrier) as select id from t; create view above as select count(*) from mine"
    ));
    let run = |flags: &[&str]| {
        Finished::from(
            command(&user, &url(&source), &target.url(), &[&["--overwrite"], flags].concat()).output().unwrap(),
        )
    };
    run(&[]).failed_with(&["--error-limit"]);
    assert_eq!(target.sql("table t"), "7|old");
    run(&["--resume", "--error-limit", "1"]).failed_with(&["the stage swap waits", "keys (9)"]);
    assert_eq!(target.sql("table t"), "7|old");

    target.sql("delete from drover_new_public.u where t = 9");
    run(&["--resume", "--error-limit", "1"]).succeeded();
    assert_eq!(target.sql("insert into t default values returning id"), "3");
    assert_eq!(target.sql("table above"), "2");
    let state = "select to_regnamespace('drover_new_public'), has_table_privilege('public', 't', 'select'), reloptions \
        from pg_class where relname = 'mine'";
    assert_eq!(target.sql(state), "|t|{security_barrier=true}");
}

#[test]
fn a_whole_postgres_schema_is_replaced_at_once_and_a_killed_run_leaves_the_old_one() {
    let (source, target) = (Database::with(AWKWARD), Postgres::shared().database());
    source.sql(
        "create function helper(int) returns public.mood immutable language sql as $$ select 'sad'::public.mood $$;
         create index on hens (helper(egg)); create operator === (function = int4eq, leftarg = int, rightarg = int);
         create view same as select 1 === 1 as yes; create type span as range (subtype = float8);
         create aggregate total(int) (sfunc = int4pl, stype = int); create publication few for table hens",
    );
    migrate(&source.url(), &target.url(), &[]).succeeded();
    source.sql("insert into hens values (2, 1); select nextval('tickets'); refresh materialized view counted");
    let (user, before) = (Drover::default(), dump(&target));
    let run =
        |flags: &[&str]| command(&user, &source.url(), &target.url(), &[&["--overwrite", "--verify"], flags].concat());
    assert_eq!(run(&[]).env("DROVER_FAILPOINT", "after-compare=kill").output().unwrap().status.code(), None);
    assert_eq!(
        target.sql("select count(*), (select hens from counted), (select last_value from tickets) from hens"),
        "1|1|105"
    );
    assert_ne!(dump(&target), before, "nothing was staged");
    Finished::from(run(&["--resume"]).output().unwrap()).succeeded();
    assert_same(&source, &target);
}

#[test]
fn a_view_of_the_targets_own_reads_the_new_table() {
    let source = Database::with("create table t (id int primary key, v text); insert into t values (1, 'new')");
    let target = Database::with(&format!("{OLD}; create view mine as select v from t; grant select on mine to public"));
    migrate(&source.url(), &target.url(), &["--overwrite"]).succeeded();
    assert_eq!(target.sql("select v, has_table_privilege('public', 'mine', 'select') from mine"), "new|t");
}

#[test]
fn a_table_that_is_partitioned_by_the_hash_of_an_enum_gets_its_rows_where_they_belong() {
    let source = Database::with(
        "create type mood as enum ('a', 'b', 'c', 'd', 'e'); create table t (m mood primary key) partition by hash (m);
         create table t0 partition of t for values with (modulus 2, remainder 0);
         create table t1 partition of t for values with (modulus 2, remainder 1); insert into t select unnest(enum_range(null::mood))",
    );
    let target = Postgres::shared().database();
    for flags in [&["--verify"][..], &["--verify", "--overwrite"]] {
        migrate(&source.url(), &target.url(), flags).succeeded();
        assert_eq!(
            target
                .sql("select count(*) from unnest(enum_range(null::mood)) e where exists (select from t where m = e)"),
            "5"
        );
    }
}

#[test]
fn mysql_swaps_its_tables_with_their_constraints_names_and_the_keys_that_refer_to_them() {
    const SCHEMA: &str =
        "create table t (id int primary key, v int, check (v > 0), constraint small check (v < 99), key (v));
        create table u (t int, foreign key (t) references t (id), constraint named foreign key (t) references t (id))";
    const STATE: &str = "show create table t; show create table u; select * from t";
    for flavor in [Flavor::MariaDb, Flavor::Mysql57, Flavor::Mysql] {
        let source = flavor.with(&format!("{SCHEMA}; insert into t values (1, 1)"));
        let target = flavor.with(&format!(
            "{SCHEMA}; insert into t values (7, 7); create table mine (t int, foreign key (t) references t (id))"
        ));
        let (user, before, mine) = (Drover::default(), target.sql(STATE), target.sql("show create table mine"));
        let run = |flags: &[&str]| {
            command(&user, &url(&source), &url(&target), &[&["--overwrite", "--verify"], flags].concat())
        };
        assert_eq!(run(&[]).env("DROVER_FAILPOINT", "after-compare=kill").output().unwrap().status.code(), None);
        assert_eq!(target.sql(STATE), before);
        let neighbour =
            flavor.with(&format!("create table far (t int, foreign key (t) references {}.t (id))", target.name));
        // Each of the last steps is cut off once it has taken effect, and so runs twice.
        for hit in [1, 2, 2] {
            let killed =
                run(&["--resume"]).env("DROVER_FAILPOINT", format!("step-after-commit=kill@{hit}")).output().unwrap();
            assert_eq!(killed.status.code(), None, "{killed:?}");
        }
        Finished::from(run(&["--resume"]).output().unwrap()).succeeded();
        assert_eq!(target.sql(STATE), source.sql(STATE), "{flavor:?}");
        assert!(neighbour.sql("insert into far values (1); show create table far").contains("`.`t` (`id`)"));
        assert_eq!(target.sql("show tables; show create table mine"), format!("mine\nt\nu\n{mine}"));
    }
}

#[test]
fn postgres_keeps_the_grants_on_replaced_tables_and_names_what_else_was_added() {
    let source = Flavor::MariaDb.with("create table t (id int primary key, v text); create table guarded (id int)");
    let target = Postgres::shared().database();
    migrate(&url(&source), &target.url(), &[]).succeeded();
    target.sql(
        "grant select on t, guarded to public; create index mine on t (v); alter table guarded enable row level security",
    );
    let run = migrate(&url(&source), &target.url(), &["--overwrite"]).succeeded();
    assert!(run.stderr.contains("tables: grants of public.guarded, index mine of public.t\n"), "{}", run.stderr);
    let readable =
        "select has_table_privilege('public', 't', 'select'), has_table_privilege('public', 'guarded', 'select')";
    assert_eq!(target.sql(readable), "t|f");
}

#[test]
fn mysql_does_not_swap_while_a_table_that_stays_would_have_orphans() {
    const TABLE: &str =
        "create table t (id int primary key, price decimal(8,2), gross decimal(8,2) as (price * 1.19) stored)";
    for flavor in [Flavor::MariaDb, Flavor::Mysql] {
        let source = flavor.with(&format!("{TABLE}; insert into t (id, price) values (1, 1.05)"));
        let target = flavor.with(&format!(
            "{TABLE}; insert into t (id) values (1), (3); create table mine (t int, foreign key (t) references t (id));
             insert into mine values (1), (3), (null)"
        ));
        let user = Drover::default();
        let run =
            |flags: &[&str]| Finished::from(command(&user, &url(&source), &url(&target), flags).output().unwrap());
        run(&["--overwrite"]).failed_with(&["table mine has rows that the new t lacks, first with the keys (3)"]);
        assert_eq!(target.sql("select count(*) from t; delete from mine where t = 3"), "2");
        run(&["--overwrite", "--resume"]).succeeded();
        assert_eq!(target.sql("select id, gross from t"), "1|1.25", "the server rounds what it computes");
    }
}
