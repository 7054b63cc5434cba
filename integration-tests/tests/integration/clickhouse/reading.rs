//! Splits, accounts, and results that end badly.

use drover_integration_tests::Drover;
use drover_integration_tests::servers::clickhouse::{ClickHouse, Database};
use drover_integration_tests::servers::postgres;
use serde_json::json;

use super::{NUMBERED, run};

#[test]
fn an_exception_in_the_middle_of_a_result_fails_the_job_with_the_servers_words() {
    let database =
        ClickHouse::front().with("CREATE TABLE copy (id UInt64, fault UInt8) ENGINE = MergeTree ORDER BY id");
    let sql = "SELECT number, throwIf(number = 400000, 'out of luck') FROM numbers(500000)";
    for user in ["drover", "legacy"] {
        run(database.as_user(user).query(sql), database.writer("copy", json!({})))
            .failed_with(&["error 395: out of luck"]);
        assert_eq!(database.sql("SELECT count() FROM copy"), "0");
    }
}

#[test]
fn a_profile_that_cuts_results_short_fails_the_job() {
    let database = ClickHouse::front().with(NUMBERED);
    let reader = database.as_user("sampler").reader("t", json!({}));
    run(reader, database.writer("copy", json!({}))).failed_with(&["Limit for result exceeded"]);
}

#[test]
fn splits_on_any_key_hold_every_row_once() {
    let database = Database::with(
        "CREATE TABLE t (id UInt64, maybe Nullable(Int16), word LowCardinality(String), at DateTime('Europe/Berlin'), \
           day Date, price Decimal(20, 3), code UUID, ratio Float64) ENGINE = MergeTree ORDER BY id;
         INSERT INTO t SELECT number, if(number % 9 = 0, NULL, number - 500), 'it''s \\\\ ' || toString(number % 50), \
           1729985000 + number * 9, number, number / 8, generateUUIDv4(), if(number % 2, nan, number) FROM numbers(1000);
         CREATE TABLE copy AS t",
    );
    for key in ["auto", "maybe", "word", "at", "day", "price", "code", "id % 7", "ratio"] {
        let reader = database.reader("t", json!({"splitPk": key, "splitFactor": 2}));
        let copied = run(reader, database.writer("copy", json!({"preSql": ["TRUNCATE TABLE copy"]}))).succeeded();
        assert_eq!(copied.stdout.contains("splits on"), key != "ratio", "{key}: {}", copied.stdout);
        assert_eq!(database.checksum("copy"), database.checksum("t"), "{key}");
    }
}

#[test]
fn a_table_that_merges_rows_is_read_as_merged_unless_the_job_says_otherwise() {
    let database = ClickHouse::front().with(
        "CREATE TABLE t (id Int8, note String) ENGINE = ReplacingMergeTree ORDER BY id;
         SYSTEM STOP MERGES t;
         INSERT INTO t VALUES (1, 'old');
         INSERT INTO t VALUES (1, 'new');
         CREATE TABLE copy AS t ENGINE = Memory",
    );
    for (user, session, expected) in
        [("drover", json!([]), "new"), ("reader", json!([]), "new"), ("drover", json!(["SET final = 0"]), "new\nold")]
    {
        let reader = database.as_user(user).reader("t", json!({"session": session}));
        run(reader, database.writer("copy", json!({"preSql": ["TRUNCATE TABLE copy"]}))).succeeded();
        assert_eq!(database.sql("SELECT note FROM copy ORDER BY note"), expected, "{user}");
    }
}

#[test]
fn rows_of_one_key_in_two_partitions_are_both_read_and_the_key_is_none() {
    let database = ClickHouse::front().with(
        "CREATE TABLE t (id Int8, day Date) ENGINE = ReplacingMergeTree PARTITION BY day ORDER BY id;
         INSERT INTO t VALUES (1, '2024-01-01'), (1, '2024-01-02')",
    );
    for user in ["drover", "reader"] {
        let (source, target) = (database.as_user(user), postgres::Database::with(""));
        run(source.reader("t", json!({})), target.writer("t", json!({"createTable": true}))).succeeded();
        Drover::default().call(&["copy", &source.url(), &target.url(), "--table", "t", "--to", "u"]).succeeded();
        assert_eq!(target.sql("select (select count(*) from t), count(*) from u"), "2|2", "{user}");
    }
}

#[test]
fn a_final_in_a_query_or_a_view_means_what_it_does_to_any_client() {
    let database = Database::with(
        "CREATE TABLE t (id Int8, day Date) ENGINE = ReplacingMergeTree(day) PARTITION BY day ORDER BY id;
         INSERT INTO t VALUES (1, '2024-01-01'), (1, '2024-01-02');
         CREATE VIEW latest AS SELECT * FROM t FINAL;
         CREATE TABLE copy AS t ENGINE = Memory",
    );
    for reader in [database.query("SELECT * FROM t AS own FINAL"), database.reader("latest", json!({}))] {
        run(reader, database.writer("copy", json!({"preSql": ["TRUNCATE TABLE copy"]}))).succeeded();
        assert_eq!(database.sql("SELECT * FROM copy"), "1|2024-01-02");
    }
}
