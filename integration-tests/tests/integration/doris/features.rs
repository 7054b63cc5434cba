//! `createTable`, verify, `drover copy` and migrations.

use super::*;

const SHOP: &str = "
    create table orders (ratio float8, id bigint primary key, total numeric(8, 2) not null, exact numeric, note varchar(5),
        doc jsonb, paid boolean, born date, placed timestamp(3), tag uuid, opens time);
    insert into orders values (0.5, 1, 9.99, 1.000000000000000000000000000000000000000001, '数据数据数', '{\"a\": 1}', true,
        '2024-02-29', '2024-02-29 10:00:00', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '09:30');
    insert into orders (id, total) values (2, 0);
    create table events (ratio float8, what text); insert into events values (1.5, 'twice'), (1.5, 'twice')";
const ORDERS: &str = "1|0.5|9.99|1.000000000000000000000000000000000000000001|数据数据数|{\"a\": 1}|1|2024-02-29|\
    a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11|09:30:00\n2|NULL|0.00|NULL|NULL|NULL|NULL|NULL|NULL|NULL";

fn orders(target: &Database) -> String {
    target.sql("SELECT id, ratio, total, exact, note, doc, paid, born, tag, opens FROM orders ORDER BY id")
}

#[test]
fn a_job_in_the_flat_form_makes_its_table_and_verifies_it() {
    let source = Postgres::with(SHOP);
    for system in System::ALL {
        let (target, user) = (system.database(), Drover::default());
        let keys = json!({
            "connection": null, "jdbcUrl": target.jdbc_url(), "database": target.name, "table": "orders",
            "createTable": true, "labelPrefix": "shop_", "loadProps": {"format": "csv", "column_separator": "\\x01"},
        });
        let copy = job(source.reader("orders", json!({})), target.writer("orders", keys), json!({}));
        user.run(&copy).succeeded();
        assert_eq!(orders(&target), ORDERS, "{system:?}");
        assert_eq!(target.sql("SELECT count(*) FROM information_schema.tables WHERE TABLE_SCHEMA = DATABASE()"), "1");
        user.call(&["verify", user.save(&copy)]).succeeded();
        target.sql("TRUNCATE TABLE orders");
        user.call(&["verify", user.save(&copy)]).failed_with(&[]);
    }
}

#[test]
fn copy_makes_a_table_merges_rows_and_adds_a_column() {
    for system in System::ALL {
        let ((source, _), target, user) = (three_rows(), system.database(), Drover::default());
        let copy =
            |flags: &[&str]| user.call(&[&["copy", &source.url(), &target.url(), "--table", "t"], flags].concat());
        copy(&[]).succeeded();
        assert_eq!(rows(&target, "t"), THREE_ROWS);
        copy(&[]).failed_with(&["already has rows"]);
        copy(&["--mode", "overwrite"]).failed_with(&["cannot be overwritten"]);
        source.sql("alter table t add n int; update t set v = 'z', n = 7 where id = 1");
        copy(&["--mode", "upsert"]).succeeded();
        assert_eq!(rows(&target, "t"), "1|z|7\n2|b|NULL\n3|NULL|NULL");
        source.sql("alter table t drop n");
        copy(&["--mode", "upsert"]).failed_with(&["would erase t.n"]);
    }
}

#[test]
fn a_migration_keeps_every_row_and_replaces_none_unasked() {
    let source = Postgres::with(SHOP);
    for system in System::ALL {
        let (target, user) = (system.database(), Drover::default());
        let migrate = |flags: &[&str]| user.call(&[&["migrate", &source.url(), &target.url()], flags].concat());
        migrate(&["--verify"]).succeeded();
        migrate(&[]).failed_with(&["already has rows"]);
        migrate(&["--overwrite", "--verify"]).succeeded();
        assert_eq!(orders(&target), ORDERS);
        assert_eq!(target.sql("SELECT ratio, what FROM events"), "1.5|twice\n1.5|twice");
    }
}

#[test]
fn a_migration_refuses_bytes_and_a_table_whose_key_would_merge_rows() {
    let source =
        Postgres::with("create table t (id int, part int, primary key (id, part)); create table b (data bytea)");
    let target = System::Doris.database();
    target.create_table("t", "part int", true);
    let refused = Drover::default().call(&["migrate", &source.url(), &target.url()]);
    refused.failed_with(&["data holds bytes", "its key is not the source's primary key"]);
}

#[test]
fn an_incremental_sync_replaces_the_rows_that_changed() {
    for system in System::ALL {
        let (target, user) = (system.database(), Drover::default());
        let source =
            Postgres::with("create table t (id int primary key, version int); insert into t values (1, 1), (2, 2)");
        let (from, to) = (source.url(), target.url());
        let file = format!("source: {from}\ntarget: {to}\ntables:\n  t: {{mode: incremental, column: version}}\n");
        std::fs::write(user.home.join("sync.yaml"), file).unwrap();
        user.call(&["run", "sync.yaml"]).succeeded();
        source.sql("update t set version = 3 where id = 1; insert into t values (3, 4)");
        user.call(&["run", "sync.yaml"]).succeeded();
        assert_eq!(rows(&target, "t"), "1|3\n2|2\n3|4");
    }
}

#[tokio::test]
async fn the_browser_shows_tables_and_rows_and_runs_no_second_statement() {
    for system in System::ALL {
        let ((_source, reader), target) = (three_rows(), system.database());
        target.create_table("t", "v string", true);
        run(&reader, target.writer("t", json!({}))).succeeded();
        let mut keys = target.writer("t", json!({"jdbcUrl": target.url()}));
        let (keys, findings) = (keys["parameter"].take(), drover_common::job::Findings::default());
        let browsing = drover_connectors::ALL.of_url(&target.url()).unwrap().browser.unwrap();
        let opening = (browsing.open)(&findings.params("", keys.as_object().unwrap()), &Default::default());
        let mut browser = opening.unwrap().await.unwrap();
        assert_eq!(browser.tables().await.unwrap(), ["`t`"]);
        let columns = browser.columns("`t`").await.unwrap();
        assert_eq!(browser.sample("`t`", &columns, "id = 2").await.unwrap(), [[Some("2".into()), Some("b".into())]]);
        assert_eq!(browser.expression("`t`", "v").await.unwrap().name(), "v");
        let refusal = browser.sample("`t`", &columns, "true); TRUNCATE TABLE t; SELECT (1").await.unwrap_err();
        assert!(refusal.to_string().contains("one query"), "{refusal}");
    }
}

#[test]
fn a_copy_refuses_a_column_that_a_query_shows_as_null() {
    let (source, user) = (System::Doris.database(), Drover::default());
    source.create_table("t", "visitors bitmap", true);
    let copy = |flags: &[&str]| user.call(&[&["copy", &source.url(), "t.csv", "--table", "t"], flags].concat());
    copy(&[]).failed_with(&["visitors has the type bitmap"]);
    copy(&["--exclude", "visitors"]).succeeded();
}

#[test]
fn a_bitmap_is_refused_in_a_table_and_in_a_query_since_it_would_be_null() {
    let (source, user) = (System::Doris.database(), Drover::default());
    source.create_table("t", "seen bitmap", false);
    let copy = |flags: &[&str]| user.call(&[&["copy", &source.url(), "t.csv"], flags].concat());
    copy(&["--table", "t"]).failed_with(&["seen has the type bitmap"]);
    copy(&["--query", "SELECT id, seen FROM t"]).failed_with(&["seen has the type bitmap"]);
    copy(&["--table", "t", "--exclude", "seen"]).succeeded();
}
