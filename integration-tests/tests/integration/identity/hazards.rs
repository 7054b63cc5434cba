use drover_integration_tests::proxy::Proxy;
use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Drover, job};
use serde_json::{Value, json};

const OWN_SOURCE: &str = "own source";
const SAME: &str = "the source is the target";

fn query(mut reader: Value, sql: &str) -> Value {
    reader["parameter"]["connection"][0]["querySql"] = json!([sql]);
    reader
}

#[test]
fn no_job_erases_the_table_that_it_reads() {
    let database = Database::with(
        "create table t (id int primary key) partition by range (id); create table leaf partition of t default;
         create table child (id int references t on delete cascade); create view v as select * from t;
         create table other (id int); insert into t values (1); insert into child values (1)",
    );
    let (user, proxy) = (Drover::default(), Proxy::delaying(database.port, Default::default()));
    let detour = Database { port: proxy.port, ..database.clone() };
    let reader = |table| database.reader(table, json!({}));
    for (reader, table, pre_sql, cause) in [
        (reader("t"), "public.T", "", SAME),
        (reader("leaf"), "t", "truncate t", SAME),
        (reader("v"), "t", "delete from @table where id > 0", OWN_SOURCE),
        (reader("t"), "other", "truncate other, leaf", OWN_SOURCE),
        (reader("child"), "t", "truncate t cascade", OWN_SOURCE),
        (reader("child"), "t", "delete from t", OWN_SOURCE),
        (reader("t"), "other", "drop schema public cascade", OWN_SOURCE),
        (
            query(reader("t"), "with w as (select id from t) select * from w"),
            "t",
            "do $$ begin truncate t cascade; end $$",
            OWN_SOURCE,
        ),
    ] {
        let job = job(reader, detour.writer(table, json!({"preSql": [pre_sql]})), json!({}));
        user.call(&["check", user.save(&job)]).failed_with(&[cause]);
        user.run(&job).failed_with(&[cause]);
    }
    assert_eq!(database.sql("select count(*) from t, child"), "1");
}

#[test]
fn no_job_erases_its_source_through_a_function_a_procedure_or_a_trigger() {
    let database = Database::with(
        "create table s (id int); insert into s values (1); create table t (id int); insert into t values (1);
         create function inner_rows() returns setof s language plpgsql as $$ begin return query execute 'select * from s'; end $$;
         create function all_rows() returns setof s language sql as 'select * from inner_rows()';
         create function new_style() returns setof s begin atomic select * from s; end;
         create view v as select * from all_rows();
         create procedure wipe() language plpgsql as $$ begin truncate s; end $$;
         create procedure prepare_all() language plpgsql as $$ begin if now() > '2000-01-01' then call wipe(); end if; end $$;
         create function follow() returns trigger language plpgsql as $$ begin delete from s where id = old.id; return old; end $$;
         create trigger follow after delete on t for each row execute function follow();
         create procedure refill() language plpgsql as $$ begin truncate s; insert into s values (7); end $$",
    );
    let (user, source) = (Drover::default(), || database.reader("s", json!({})));
    let copy = |reader, pre_sql| job(reader, database.writer("t", json!({"preSql": [pre_sql]})), json!({}));
    for (reader, pre_sql) in [
        (query(source(), "select * from all_rows()"), "truncate s"),
        (query(source(), "select * from public.new_style()"), "truncate s"),
        (database.reader("v", json!({})), "delete from s"),
        (source(), "call prepare_all()"),
        (source(), "delete from t"),
    ] {
        user.run(&copy(reader, pre_sql)).failed_with(&[OWN_SOURCE]);
    }
    assert_eq!(database.sql("select count(*) from s, t"), "1");
    user.run(&copy(source(), "truncate t; call refill()")).succeeded();
    assert_eq!(database.sql("table t"), "7");
}

#[test]
fn no_job_erases_its_mysql_source_from_another_database_or_through_stored_code() {
    for flavor in [Flavor::MariaDb, Flavor::Mysql] {
        let target =
            flavor.with("create table a (id int primary key); insert into a values (1); create table b (id int)");
        let source = flavor.with(&format!(
            "create table s (id int, foreign key (id) references `{}`.a (id) on delete cascade); insert into s values (1)",
            target.name
        ));
        let wipe = format!("delete from `{}`.s", source.name);
        target.sql(&format!(
            "create definer = {} procedure wipe() {wipe}; create trigger follow after delete on b for each row {wipe}",
            target.user
        ));
        for pre_sql in ["delete from a", "call wipe", "delete from b"] {
            let writer = target.writer("b", json!({"preSql": [pre_sql]}));
            Drover::default().run(&job(source.reader("s", json!({})), writer, json!({}))).failed_with(&[OWN_SOURCE]);
        }
        assert_eq!(source.sql("select count(*) from s"), "1");
    }
}

#[test]
fn a_table_that_is_listed_under_two_names_is_not_copied_twice() {
    let database = Database::with(
        "create table s (id int) partition by range (id); create table leaf partition of s default;
         insert into s values (1); create table t (id int)",
    );
    for tables in [["s", "public.S"], ["leaf", "s"]] {
        let mut reader = database.reader("s", json!({}));
        reader["parameter"]["connection"][0]["table"] = json!(tables);
        Drover::default().run(&job(reader, database.writer("t", json!({})), json!({}))).failed_with(&["copied twice"]);
    }
    assert_eq!(database.sql("select count(*) from t"), "0");
}

#[test]
fn no_job_erases_its_mysql_source_by_a_cascade() {
    for flavor in [Flavor::MariaDb, Flavor::Mysql] {
        let database = flavor.with(
            "create table a (id int primary key); insert into a values (1);
             create table b (id int primary key, foreign key (id) references a (id) on delete cascade);
             create table c (id int, foreign key (id) references b (id) on delete cascade);
             insert into b values (1); insert into c values (1)",
        );
        let writer = database.writer("a", json!({"preSql": ["delete from a"]}));
        Drover::default().run(&job(database.reader("c", json!({})), writer, json!({}))).failed_with(&[OWN_SOURCE]);
        assert_eq!(database.sql("select count(*) from c"), "1");
    }
}

#[test]
fn no_job_erases_the_mysql_table_that_it_reads() {
    for flavor in [Flavor::MariaDb, Flavor::Mysql] {
        let database = flavor.with("create table t (id int primary key); insert into t values (1); create view v as select * from t; create view w as select * from v");
        let writer = database
            .writer(&format!("`{}`.t", database.name), json!({"preSql": ["truncate t"], "writeMode": "update"}));
        for table in ["t", "w"] {
            Drover::default()
                .run(&job(database.reader(table, json!({})), writer.clone(), json!({})))
                .failed_with(&[OWN_SOURCE]);
        }
        assert_eq!(database.sql("select count(*) from t"), "1");
    }
}

#[test]
fn fair_uses_of_one_database_still_run() {
    let database = Database::with(
        "create table s (id int primary key); insert into s values (1), (2); create table t (id int primary key);
         create table scratch (id int)",
    );
    let reader = |table| database.reader(table, json!({}));
    for (reader, writer) in [
        (database.reader("s", json!({"where": "id not in (select id from t)"})), json!({"preSql": ["truncate t"]})),
        (reader("t"), json!({"writeMode": "update"})),
        (reader("scratch"), json!({"preSql": ["truncate scratch", "insert into scratch values (3)"]})),
        (query(reader("t"), "select max(id) + 1 as id from t"), json!({})),
        (reader("s"), json!({"writeMode": "update", "postSql": ["delete from s"]})),
    ] {
        Drover::default().run(&job(reader, database.writer("t", writer), json!({}))).succeeded();
    }
    assert_eq!(database.sql("select string_agg(id::text, '' order by id) from t"), "1234");
}

fn files(path: &str, mode: &str) -> Value {
    json!({"name": "txtfilewriter", "parameter": {"path": path, "fileName": "t", "writeMode": mode}})
}

#[test]
fn no_job_reads_the_files_that_it_replaces_or_adds_to() {
    let user = Drover::default();
    std::fs::create_dir(user.home.join("data")).unwrap();
    std::fs::write(user.home.join("data/in.csv"), "1\n").unwrap();
    let reader = |path: &str| json!({"name": "txtfilereader", "parameter": {"path": path, "column": ["*"]}});
    user.run(&job(reader("data/in.csv"), files("data", "truncate"), json!({}))).succeeded();
    user.run(&job(reader("data/*.csv"), files("data", "truncate"), json!({}))).succeeded();
    for mode in ["truncate", "append"] {
        user.run(&job(reader("./data"), files("data/../data", mode), json!({}))).failed_with(&[SAME]);
    }
}

#[test]
fn an_incremental_job_never_wipes_its_earlier_rows() {
    let database = Database::with(
        "create table s (id int primary key); insert into s values (1); create table t (id int); create table staging (id int)",
    );
    let (user, reader) = (Drover::default(), database.reader("s", json!({"incremental": {"column": "id"}})));
    let merge = "insert into t select * from staging";
    for writer in [
        database.writer("t", json!({"preSql": ["truncate t"]})),
        database.writer("t", json!({"preSql": ["delete from t where id > 0"]})),
        database.writer("staging", json!({"preSql": ["truncate staging"], "postSql": ["truncate t", merge]})),
        files("out", "truncate"),
    ] {
        user.run(&job(reader.clone(), writer, json!({}))).failed_with(&["copies only new rows"]);
    }
    let staged =
        job(reader, database.writer("staging", json!({"preSql": ["truncate staging"], "postSql": [merge]})), json!({}));
    user.run(&staged).succeeded();
    database.sql("insert into s values (2)");
    user.run(&staged).succeeded();
    assert_eq!(database.checksum("t"), database.checksum("s"));

    let named = database.reader("s", json!({"incremental": {"column": "id", "name": "daily"}}));
    let into = |day| job(named.clone(), files(day, "truncate"), json!({}));
    user.run(&into("monday")).succeeded();
    user.run(&into("monday")).failed_with(&["copies only new rows", "monday"]);
    user.run(&into("tuesday")).succeeded();
}
