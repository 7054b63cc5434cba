//! An index, a foreign key or a row that the target refuses costs only itself.

use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres::{Database, Postgres};
use drover_integration_tests::{Drover, Finished};

use super::command;
use super::mysql::url;

fn migrator<'a>(source: &'a str, target: &'a str) -> impl Fn(&[&str]) -> Finished + 'a {
    let user = Drover::default();
    move |flags| command(&user, source, target, flags).output().unwrap().into()
}

#[test]
fn orphan_rows_cost_only_their_foreign_key_and_a_resume_checks_it_after_the_fix() {
    let source = Flavor::MariaDb.with(
        "create table parent (id int auto_increment primary key); insert into parent values (1);
         create table child (id int auto_increment primary key, good int, bad int,
           constraint bad foreign key (bad) references parent (id), constraint good foreign key (good) references parent (id));
         set foreign_key_checks = 0; insert into child values (1, 1, 1), (2, 1, 77), (3, 1, 77), (4, 1, 88)",
    );
    let target = Postgres::shared().database();
    let (from, to) = (url(&source), target.url());
    let migrate = migrator(&from, &to);
    let valid = "select string_agg(conname || ' ' || convalidated, ', ' order by conname) from pg_constraint where contype = 'f'";
    let failure = ["\"bad\"", "Rows at fault: 3, first with the keys (77), (88)", "--resume", "all equal"];
    migrate(&["--verify"]).failed_with(&failure);
    assert_eq!(target.sql(valid), "bad false, good true");
    assert_eq!(target.sql("insert into child default values returning id"), "5");

    migrate(&["--verify", "--resume"]).failed_with(&failure[..2]);
    target.sql("delete from child where id > 1");
    migrate(&["--verify", "--resume"]).succeeded();
    assert_eq!(target.sql(valid), "bad true, good true");
}

#[test]
fn a_resume_makes_an_index_and_then_what_needs_it() {
    // The target's function makes two keys equal.
    let source = Database::with(
        "create function k(int) returns int immutable language sql as
           $$ select case when current_setting('drover.folds', true) = 'on' then 0 else $1 end $$;
         create table t (id int primary key, v int); insert into t values (1, 1), (2, 2);
         create unique index a_folded on t (k(v)); create index b_plain on t (v); comment on index a_folded is 'kept';
         create table u (t int references t)",
    );
    let target = Postgres::shared().database();
    let set = |value| {
        target.sql(&format!(
            "do $$ begin execute format('alter database %I set drover.folds = {value}', current_database()); end $$"
        ))
    };
    let (from, to) = (source.url(), target.url());
    let migrate = migrator(&from, &to);
    set("on");
    migrate(&[]).failed_with(&["a_folded", "is duplicated"]);
    let made = "select string_agg(indexname, ',' order by indexname), (select count(*) from pg_constraint where contype = 'f') \
        from pg_indexes where tablename = 't'";
    assert_eq!(target.sql(made), "b_plain,t_pkey|1");
    set("off");
    migrate(&["--resume"]).succeeded();
    super::assert_same(&source, &target);
}

#[test]
fn in_mysql_a_unique_key_that_the_rows_break_leaves_the_tables_other_indexes() {
    // The target's nearest collation ignores the space at the end.
    let source = Flavor::Mysql.with(
        "create table t (id int primary key, name varchar(9), v int, unique key name (name), key v (v));
         insert into t values (1, 'a', 1), (2, 'a ', 2)",
    );
    let target = Flavor::Mysql57.shared().database();
    let (from, to) = (url(&source), url(&target));
    let migrate = migrator(&from, &to);
    let indexes = "select group_concat(index_name order by index_name) from information_schema.statistics where table_schema = database()";
    migrate(&["--verify"]).failed_with(&["Duplicate entry 'a", "all equal"]);
    assert_eq!(target.sql(indexes), "PRIMARY,v");
    target.sql("update t set name = 'b' where id = 2");
    migrate(&["--verify", "--resume"]).succeeded();
    assert_eq!(target.sql(indexes), "name,PRIMARY,v");
}

#[test]
fn an_error_limit_sets_aside_rows_that_the_target_cannot_hold() {
    let source = Flavor::MariaDb
        .with(r"create table t (id int primary key, v text); insert into t values (1, 'a'), (2, 'a\0b')");
    let target = Postgres::shared().database();
    let (from, to) = (url(&source), target.url());
    let migrate = migrator(&from, &to);
    migrate(&[]).failed_with(&["--error-limit"]);
    assert_eq!(migrate(&["--resume", "--error-limit", "1", "--json"]).succeeded().count("rowsDirty"), 1);
    assert_eq!(target.sql("table t"), "1|a");
}
