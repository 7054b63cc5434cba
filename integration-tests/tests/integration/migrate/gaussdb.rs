//! `createTable` and verification, with GaussDB at either end.

use drover_integration_tests::servers::gaussdb::{Database, Mode};
use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres;
use drover_integration_tests::{Drover, Finished, job};
use serde_json::{Value, json};

fn copy(reader: Value, writer: Value) {
    Drover::default().run(&job(reader, writer, json!({"verify": true}))).succeeded();
}

fn verify(reader: Value, writer: Value) -> Finished {
    let user = Drover::default();
    user.call(&["verify", user.save(&job(reader, writer, json!({})))])
}

#[test]
fn a_table_is_made_in_gaussdb_for_any_source_and_verified() {
    let postgres = postgres::Database::with(
        r#"create type mood as enum ('sad');
           create table s (id int primary key, name varchar(2), code char(2), empty text, m mood, n numeric(5,2), day date,
             at timestamptz, bytes bytea, ids int[], u uuid, doc jsonb, ok bool, f float8);
           insert into s values (1, '名字', 'é', '', 'sad', 1.5, '2024-02-29', now(), '\x00', '{1,2}', gen_random_uuid(),
             '{"a": 1}', true, 0.1); insert into s (id) values (2)"#,
    );
    let mysql = Flavor::MariaDb.with(
        "create table s (id int unsigned primary key, name varchar(2), at datetime(3), lasts time, b blob);
         insert into s values (4294967295, '😀😀', '2024-02-29 01:02:03.456', '100:00:00', x'00')",
    );
    for gauss in Database::each("") {
        let upsert = json!({"createTable": true, "writeMode": "update (id)"});
        for _ in 0..2 {
            copy(postgres.reader("s", json!({})), gauss.writer("t", upsert.clone()));
        }
        copy(mysql.reader("s", json!({})), gauss.writer("public.\"From MySQL\"", json!({"createTable": true})));
        let empty = if gauss.mode == Mode::A { "null" } else { "[]" };
        assert_eq!(
            gauss.sql(
                "select t.name, n, case when empty is null then 'null' else '[' || empty || ']' end, m.name \
                       from t, \"From MySQL\" m where t.id = 1"
            ),
            format!("名字|1.50|{empty}|😀😀")
        );
        gauss.sql("update t set n = 1.51 where id = 1; delete from t where id = 2");
        verify(postgres.reader("s", json!({})), gauss.writer("t", json!({})))
            .failed_with(&["changed in t: (1), column n", "missing in t: (2)"]);
    }
}

#[test]
fn a_gaussdb_table_is_made_elsewhere_with_its_types_and_key_and_verified() {
    let setup = "create table s (id int primary key, v text, tiny int1, n numeric(5,2), at timestamp(3), f float4);
        insert into s select g, 'v' || g, '200', 1.5, '2024-02-29 01:02:03.456', 0.1 from generate_series(1, 100) g";
    for gauss in Database::each(setup) {
        let (postgres, mysql) = (postgres::Database::with(""), Flavor::MariaDb.shared().database());
        let (reader, create) = (gauss.reader("s", json!({})), json!({"createTable": true}));
        for writer in
            [postgres.writer("t", create.clone()), mysql.writer("t", create.clone()), gauss.writer("t", create)]
        {
            copy(reader.clone(), writer);
        }
        let state = "select count(*), max(tiny), sum(n), max(at) from t";
        assert_eq!(postgres.sql(state), "100|200|150.00|2024-02-29 01:02:03.456");
        assert_eq!(mysql.sql(state), "100|200|150.00|2024-02-29 01:02:03.456000");
        assert_eq!(postgres.sql("select indexrelid::regclass from pg_index where indrelid = 't'::regclass"), "t_pkey");
        assert_eq!(gauss.checksum("t"), gauss.checksum("s"));

        gauss.sql("update t set f = 0.10000001 where id = 7; insert into t (id) values (0)");
        verify(reader, gauss.writer("t", json!({}))).failed_with(&["changed in t: (7), column f", "extra in t: (0)"]);
    }
}

#[test]
fn overwrite_keeps_the_old_tables_until_the_new_ones_and_their_counters_are_whole() {
    let source = Flavor::MariaDb
        .with("create table t (id int auto_increment primary key, v text); insert into t values (4, 'new')");
    for gauss in Database::each("create table t (v text); insert into t values ('old')") {
        let user = Drover::default();
        let run = |flags: &[&str]| super::command(&user, &super::mysql::url(&source), &gauss.url(), flags);
        assert_eq!(
            run(&["--overwrite"]).env("DROVER_FAILPOINT", "after-commit=kill").output().unwrap().status.code(),
            None
        );
        assert_eq!(gauss.sql("select v from t"), "old");
        for flags in [&["--overwrite", "--resume"][..], &["--overwrite"]] {
            Finished::from(run(flags).output().unwrap()).succeeded();
            gauss.sql("insert into t (v) values ('next')");
            assert_eq!(gauss.sql("select id, v from t order by id"), "4|new\n5|next");
        }
    }
}
