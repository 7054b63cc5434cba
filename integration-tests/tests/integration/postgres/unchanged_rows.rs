//! An upsert does not rewrite a row that would stay the same.

use drover_integration_tests::servers::postgres::{Database, Postgres, Release};
use serde_json::json;

use super::{assert_copied, copy};

fn upsert(database: &Database) {
    copy(database, json!({}), json!({"writeMode": "update"}), json!({})).succeeded();
}

#[test]
fn only_rows_whose_stored_values_differ_are_rewritten() {
    for release in Release::ALL {
        let database = Postgres::shared_of(release).owned_database();
        database.sql(
            "create table parents (id int primary key); insert into parents values (1); \
             create table s (id int primary key, n numeric, f float8, i interval, j json, p point, v text, parent int); \
             insert into s select g, 1.0, 0, '1 day', '{}', '(1,2)', (select string_agg(md5(k::text), '') \
               from generate_series(1, 400) k), 1 from generate_series(1, 8) g; \
             create table t (like s including all, foreign key (parent) references parents); \
             insert into t table s; create table versions as select id, xmin::text as version from t; \
             update s set n = 1.00 where id = 2; update s set f = '-0' where id = 3; \
             update s set i = '24 hours' where id = 4; update s set j = '{ }' where id = 5; \
             update s set p = null where id = 6; update s set v = v || '.' where id = 7",
        );
        upsert(&database);
        assert_copied(&database);
        let kept = "select string_agg(id::text, ' ' order by id) from t join versions using (id) \
            where t.xmin::text = version";
        assert_eq!(database.sql(kept), "1 8", "{release:?}");
    }
}

#[test]
fn the_last_row_of_a_key_wins_whether_or_not_it_is_the_unchanged_one() {
    let database = Database::with(
        "create table t (id int primary key, v text); insert into t values (1, 'old'), (2, 'old'); \
         create table s (like t); insert into s values (1, 'new'), (1, 'old'), (2, 'old'), (2, 'new')",
    );
    upsert(&database);
    assert_eq!(database.sql("select string_agg(v, ' ' order by id) from t"), "old new");
}

#[test]
fn a_trigger_hears_of_every_row_even_on_a_partition() {
    for release in Release::ALL {
        let database = Postgres::shared_of(release).owned_database();
        database.sql(
            "create table s as select 1 id, 'same'::text v; create table heard (id int); \
             create table whole (like s, primary key (id)) partition by list (id); \
             create table t partition of whole default; insert into t table s; \
             create function hear() returns trigger language plpgsql as \
               'begin insert into heard values (new.id); return new; end'; \
             create trigger hear after update on whole for each row execute procedure hear()",
        );
        upsert(&database);
        assert_eq!(database.sql("table heard"), "1", "{release:?}");
    }
}
