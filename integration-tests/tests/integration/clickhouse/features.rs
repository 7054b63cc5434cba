//! Copies by URL, sync files, migrations, incremental runs and verify.

use drover_common::job::Findings;
use drover_connector_api::Context;
use drover_integration_tests::servers::clickhouse::Database;
use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres;
use drover_integration_tests::{Drover, job};
use serde_json::json;

use super::{NUMBERED, run};

const SHOP: &str = r#"
    create table orders (id bigint primary key, paid boolean not null default true, total numeric(12,2), rate numeric,
      note varchar(20) default 'it''s', photo bytea, day date, at timestamp, instant timestamptz, span interval,
      clock time, doc jsonb, code uuid, tags text[], sizes int[] not null default '{}', ratio real);
    insert into orders values (1, true, 12.5, 0.000001, '数据', '\xff00', '9999-12-31', '2024-03-31 02:30:00.123456',
      '2024-10-27 00:30:00+00', '1 day', '23:59:59.5', '{"a": [1]}', '01234567-89ab-cdef-0123-456789abcdef', '{a,NULL}',
      '{1,NULL}', 0.1);
    insert into orders (id, note) values (2, null);
    create index on orders (day); comment on table orders is 'Sold';
    create table "odd `name\" ("a b" int); insert into "odd `name\" values (1), (1)"#;

#[test]
fn postgresql_migrates_in_and_its_values_come_back_the_same() {
    let (source, target, user) = (postgres::Database::with(SHOP), Database::with(""), Drover::default());
    let migrate = ["migrate", &source.url(), &target.url(), "--verify"];
    let migrated = user.call(&migrate).succeeded();
    assert!(format!("{migrated:?}").contains("indexes and unique keys"), "{migrated:?}");
    assert_eq!(
        target.sql("SELECT total, rate, hex(photo), day, at, instant, sizes FROM orders WHERE id = 1"),
        "12.5|0.000001|FF00|9999-12-31|2024-03-31 02:30:00.123456|2024-10-27 00:30:00.000000|{1,NULL}"
    );
    assert_eq!(target.sql(r"SELECT count() FROM `odd ``name\\`"), "2");
    user.call(&migrate).failed_with(&["already has rows"]);
    user.call(&[&migrate[..], &["--overwrite"]].concat()).succeeded();

    source.sql("create table back (like orders)");
    run(target.reader("orders", json!({})), source.writer("back", json!({}))).succeeded();
    assert_eq!(source.checksum("back"), source.checksum("orders"));
    target.sql("ALTER TABLE orders UPDATE note = 'other' WHERE id = 1 SETTINGS mutations_sync = 2");
    assert_ne!(user.call(&["migrate", &source.url(), &target.url(), "--verify-only"]).code, Some(0));
}

#[test]
fn clickhouse_migrates_out_with_its_nanoseconds_and_without_its_views() {
    let source = Database::with(&format!("{NUMBERED};\nCREATE VIEW v AS SELECT * FROM t"));
    source.sql(
        "CREATE TABLE fine ENGINE = Memory AS SELECT toDateTime64('2024-01-01 00:00:00.123456789', 9, 'UTC') AS at",
    );
    let target = postgres::Database::with("");
    let migrated = Drover::default().call(&["migrate", &source.url(), &target.url(), "--verify"]).succeeded();
    assert!(format!("{migrated:?}").contains("View v"), "{migrated:?}");
    assert_eq!(target.sql("select count(*), sum(id), sum(note::int) from t"), "5000|12497500|87482500");
    assert!(target.sql("select at from fine").starts_with("2024-01-01 00:00:00.123456789"));
}

#[test]
fn a_copy_makes_its_table_refuses_a_filled_one_and_appends_or_overwrites_on_request() {
    let source = Flavor::MariaDb.with(
        "create table t (id bigint unsigned primary key, at datetime(3), size enum('s', 'm'), data blob);
         insert into t values (18446744073709551615, '1000-01-01 00:00:00.001', 'm', x'ff')",
    );
    let (target, user) = (Database::with(""), Drover::default());
    let from = crate::schemas::url(&source);
    let copy = |flags: &[&str]| user.call(&[&["copy", &from, &target.url(), "--table", "t"], flags].concat());
    copy(&["--verify"]).succeeded();
    assert_eq!(
        target.sql("SELECT id, at, size, hex(data) FROM t"),
        "18446744073709551615|1000-01-01 00:00:00.001|m|FF"
    );
    copy(&[]).failed_with(&["rows"]);
    copy(&["--mode", "append"]).succeeded();
    assert_eq!(target.sql("SELECT count() FROM t"), "2");
    copy(&["--mode", "upsert"]).failed_with(&["ReplacingMergeTree"]);
    copy(&["--mode", "mirror"]).failed_with(&["use overwrite"]);
    copy(&["--mode", "overwrite", "--verify"]).succeeded();
    assert_eq!((target.sql("SELECT count() FROM t"), target.tables()), ("1".into(), "t".into()));
}

#[test]
fn a_sync_file_replaces_changed_rows_and_adds_and_widens_columns() {
    let source = postgres::Database::with(
        "create table t (id int primary key, n smallint, version int not null); insert into t values (1, 1, 1), (2, 2, 2)",
    );
    let (target, user) = (Database::with(""), Drover::default());
    let tables = "tables:\n  t: {mode: incremental, column: version}";
    std::fs::write(
        user.home.join("sync.yaml"),
        format!("source: {}\ntarget: {}\n{tables}", source.url(), target.url()),
    )
    .unwrap();
    user.call(&["run", "sync.yaml"]).succeeded();
    source.sql("alter table t alter n type bigint, add note text; update t set n = 5e9, version = 3, note = 'new' where id = 1");
    user.call(&["run", "sync.yaml"]).succeeded();
    assert_eq!(target.sql("SELECT * FROM t FINAL ORDER BY id"), "1|5000000000|3|new\n2|2|2|\\N");
    user.call(&["verify", "sync.yaml"]).succeeded();
}

#[test]
fn an_upsert_replaces_whole_rows_by_the_tables_own_key() {
    let database = Database::with(
        "CREATE TABLE t (id Int8, a String, b String) ENGINE = ReplacingMergeTree ORDER BY id;
         INSERT INTO t VALUES (1, 'old', 'old'), (2, 'old', 'old')",
    );
    let write = |sql: &str, table: &str, extra| run(database.query(sql), database.writer(table, extra));
    write("SELECT 1, 'x'", "t", json!({"writeMode": "update", "column": ["id", "a"]})).failed_with(&["lose their b"]);
    write("SELECT 1, 'x', 'y'", "t", json!({"writeMode": "update (a)"})).failed_with(&["not by (a)"]);
    write("SELECT 1, 'x', 'y'", "t", json!({"writeMode": "update"})).succeeded();
    assert_eq!(database.sql("SELECT * FROM t FINAL ORDER BY id"), "1|x|y\n2|old|old");
    for note in ["first", "second"] {
        let extra = json!({"writeMode": "update (id)", "createTable": true});
        write(&format!("SELECT 1 AS id, '{note}' AS note"), "made", extra).succeeded();
    }
    assert_eq!(database.sql("SELECT * FROM made FINAL"), "1|second");
}

#[test]
fn an_incremental_run_reads_only_the_new_rows_by_a_number_a_date_or_a_time() {
    for column in ["id", "day", "at", "fine"] {
        let insert = |first: u32| {
            format!(
                "INSERT INTO t SELECT number, 19000 + number, 1700000000 + number * 900, 1700000000.5 + number * 900 FROM numbers({first}, 10)"
            )
        };
        let database = Database::with(&format!(
            "CREATE TABLE t (id UInt64, day Date, at DateTime('Asia/Tokyo'), fine DateTime64(3)) ENGINE = MergeTree ORDER BY id;
             CREATE TABLE copy AS t;
             {}",
            insert(0)
        ));
        let reader = database.reader("t", json!({"incremental": {"column": column, "lag": 0}}));
        let (user, job) = (Drover::default(), job(reader, database.writer("copy", json!({})), json!({})));
        assert_eq!(user.run(&job).succeeded().count("rowsWritten"), 10, "{column}");
        database.sql(&insert(10));
        assert_eq!(user.run(&job).succeeded().count("rowsWritten"), 10, "{column}");
        assert_eq!(database.checksum("copy"), database.checksum("t"), "{column}");
    }
}

#[test]
fn verify_cuts_a_large_table_and_finds_one_changed_row() {
    let database = Database::with(
        "CREATE TABLE t (code String, n UInt64) ENGINE = ReplacingMergeTree ORDER BY code;
         INSERT INTO t SELECT toString(number), number FROM numbers(45000);
         CREATE TABLE copy AS t",
    );
    let user = Drover::default();
    user.run(&job(database.reader("t", json!({})), database.writer("copy", json!({})), json!({"verify": true})))
        .succeeded();
    database.sql("INSERT INTO copy VALUES ('4242', 0)");
    let compared = user.call(&["verify", "job.json"]);
    assert!(compared.code != Some(0) && format!("{compared:?}").contains("4242"), "{compared:?}");
}

#[tokio::test]
async fn the_wizard_lists_tables_and_columns_and_shows_rows() {
    let database = Database::with(NUMBERED);
    let mut keys = database.reader("t", json!({"jdbcUrl": database.jdbc_url()}));
    let (findings, keys) = (Findings::default(), keys["parameter"].take());
    let browsing = drover_connectors::ALL.of_url(&database.url()).unwrap().browser.unwrap();
    let opening = (browsing.open)(&findings.params("", keys.as_object().unwrap()), &Context::default()).unwrap();
    let mut browser = opening.await.unwrap();
    assert_eq!(browser.tables().await.unwrap(), ["`copy`", "`t`"]);
    let columns = browser.columns("`t`").await.unwrap();
    assert_eq!(columns.iter().map(|column| column.leads.is_some()).collect::<Vec<_>>(), [true, false]);
    assert!(browser.expression("t", "absent").await.is_err());
    assert!(browser.expression("t", "id + 1").await.unwrap().data_type().is_integer());
    assert_eq!(browser.sample("t", &columns, "id = 3").await.unwrap(), [[Some("3".to_owned()), Some("21".to_owned())]]);
}

#[test]
fn a_table_that_is_made_from_a_query_keeps_its_nanoseconds() {
    const QUERY: &str = "SELECT toDateTime64('2024-01-01 00:00:00.123456789', 9, 'UTC') AS at, [at] AS list";
    let (source, target, user) = (Database::with(""), postgres::Database::with(""), Drover::default());
    let created = run(source.query(QUERY), target.writer("created", json!({"createTable": true}))).succeeded();
    let copied = user.call(&["copy", &source.url(), &target.url(), "--query", QUERY, "--to", "copied"]).succeeded();
    for (table, finished) in [("created", created), ("copied", copied)] {
        assert!(format!("{finished:?}").contains("made as text"), "{finished:?}");
        let row = target.sql(&format!("select at, list from {table}"));
        assert_eq!(row.matches("00:00:00.123456789").count(), 2, "{row}");
    }
    let other = Database::with("");
    user.call(&["copy", &source.url(), &other.url(), "--query", QUERY, "--to", "t"]).succeeded();
    assert_eq!(other.sql("SELECT toUnixTimestamp64Nano(at) FROM t"), "1704067200123456789");
}
