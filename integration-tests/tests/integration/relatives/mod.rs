//! The plugins that stand for MySQL's and PostgreSQL's, and those that Drover lacks.

mod oceanbase;

use drover_integration_tests::drover::plugin;
use drover_integration_tests::servers::mysql::{Flavor, PASSWORD, USER};
use drover_integration_tests::servers::oracle::Oracle;
use drover_integration_tests::servers::{postgres, sqlserver};
use drover_integration_tests::{Drover, Finished, job};
use serde_json::{Value, json};

const TWO_TABLES: &str =
    "create table source (id int primary key, note varchar(9)); insert into source values (1, 'new'), (2, 'new');
    create table target (id int primary key, note varchar(9)); insert into target values (1, 'old')";

fn named(name: &str, mut plugin: Value) -> Value {
    plugin["name"] = name.into();
    plugin
}

fn copy(reader: Value, writer: Value) -> Finished {
    Drover::default().run(&job(reader, writer, json!({})))
}

#[test]
fn each_of_mysqls_relatives_takes_dataxs_keys_and_has_its_default_mode() {
    let database = Flavor::Mysql.with(TWO_TABLES);
    let login = json!({"username": USER, "password": PASSWORD, "column": ["*"], "table": "target"});
    let ads = json!({"url": format!("127.0.0.1:{}", database.port), "schema": database.name, "writeMode": "insert", "lifeCycle": 2});
    let mut ignoring = plugin("adswriter", login.clone(), ads.clone());
    ignoring["parameter"]["ignoreInsert"] = true.into();
    for (writer, notes) in [
        (plugin("drdswriter", login.clone(), json!({"jdbcUrl": database.jdbc_url()})), "new\nnew"),
        (named("adbmysqlwriter", database.writer("target", json!({}))), "new\nnew"),
        (plugin("adswriter", login, ads), "new\nnew"),
        (ignoring, "old\nnew"),
    ] {
        database.sql("delete from target; insert into target values (1, 'old')");
        let reader = named("drdsreader", database.reader("source", json!({"splitPk": "id", "splitFactor": 1})));
        let run = copy(reader, writer.clone()).succeeded();
        assert_eq!(database.sql("select note from target order by id"), notes, "{writer}");
        assert!(run.stdout.contains("keeps no XA") && !run.stdout.contains("LOCK TABLES"), "{run:?}");
        assert!(!run.stderr.contains("unknown key"), "{run:?}");
    }
}

#[test]
fn the_mark_in_an_oceanbase_url_puts_its_tenant_into_the_login() {
    let database = Flavor::Mysql.with(TWO_TABLES);
    database.sql(&format!(
        "create user 'north:shop:etl' identified by '{PASSWORD}'; grant select on {}.* to 'north:shop:etl'",
        database.name
    ));
    let url = format!("||_dsc_ob10_dsc_||north:shop||_dsc_ob10_dsc_||{}", database.jdbc_url());
    let keys =
        json!({"username": "etl", "connection": [{"jdbcUrl": [url], "table": ["source"]}], "readByPartition": true});
    let reader = named("oceanbasev10reader", database.reader("source", keys));
    copy(reader, database.writer("target", json!({"writeMode": "replace"}))).succeeded();
    assert_eq!(database.sql("select count(*) from target where note = 'new'"), "2");
}

#[test]
fn analyticdb_for_postgresql_is_named_by_host_and_schema() {
    let database =
        postgres::Database::with(&format!("{TWO_TABLES}; create schema other; alter table target set schema other"));
    let own = &database.writer("target", json!({}))["parameter"];
    let url = database.jdbc_url();
    let (port, name) = url.rsplit(':').next().unwrap().split_once('/').unwrap();
    let keys = json!({"username": own["username"], "password": own["password"], "column": ["*"], "host": "127.0.0.1",
        "port": port, "database": name, "schema": "other", "table": "target"});
    let writer = |extra| plugin("adbpgwriter", keys.clone(), extra);
    copy(database.reader("source", json!({})), writer(json!({}))).failed_with(&["duplicate key"]);
    for (ignores, notes) in [(true, "old\nnew"), (false, "new\nnew")] {
        copy(database.reader("source", json!({})), writer(json!({"insertIgnore": ignores}))).succeeded();
        assert_eq!(database.sql("select note from other.target order by id"), notes);
    }
}

#[test]
fn rdbms_plugins_pick_their_connector_by_the_url_with_all_its_abilities() {
    let (source, target) = (postgres::Database::with(TWO_TABLES), Flavor::MariaDb.with("select 1"));
    let reader = named("rdbmsreader", source.reader("source", json!({})));
    let writer = named("rdbmswriter", target.writer("made", json!({"createTable": true})));
    Drover::default().run(&job(reader.clone(), writer, json!({"verify": true}))).succeeded();
    assert_eq!(target.sql("select * from made order by id"), "1|new\n2|new");

    let other = target.writer("made", json!({"connection": [{"jdbcUrl": "jdbc:db2://127.0.0.1:1/x", "table": ["t"]}]}));
    copy(reader, named("rdbmswriter", other)).failed_with(&["jdbcUrl", "no JDBC driver", "postgresql"]);
}

#[test]
fn an_upsert_by_rdbmswriter_that_failed_is_resumed_and_repeated_in_oracle_and_sql_server() {
    const COLUMNS: &str = "id numeric(9) primary key, note varchar(3)";
    let (oracle, server) = (Oracle::shared(), sqlserver::Database::with(&format!("create table rerun ({COLUMNS})")));
    oracle.create("rerun", COLUMNS);
    let check = |writer: Value, sql: &dyn Fn(&str) -> String| {
        let source = postgres::Database::with(
            "create table a (id int primary key, note text); insert into a values (1, 'new'), (2, null); \
             create table b (like a); insert into b values (3, 'too long'), (4, 'new')",
        );
        sql("insert into rerun values (2, 'old')");
        let mut reader = source.reader("a", json!({}));
        reader["parameter"]["connection"][0]["table"] = json!(["a", "b"]);
        let (user, job) = (Drover::default(), job(reader, named("rdbmswriter", writer), json!({})));
        user.run(&job).failed_with(&["dirty"]);
        assert_eq!(sql("select count(*) from rerun where id > 2"), "0");
        source.sql("update b set note = 'new'");
        for command in [&["run", "--resume", "job.json"][..], &["run", "--verify", "job.json"]] {
            user.call(command).succeeded();
            assert_eq!(sql("select id, note from rerun order by id"), "1|new\n2|NULL\n3|new\n4|new");
        }
    };
    check(oracle.writer("rerun", json!({"writeMode": "update"})), &|sql| oracle.sql(sql));
    check(server.writer("rerun", json!({"writeMode": "update"})), &|sql| server.sql(sql));
}

#[test]
fn what_drover_lacks_is_named_and_not_taken_for_a_misspelling() {
    let (user, stream) = (
        Drover::default(),
        json!({"name": "streamreader", "parameter": {"column": [{"value": "-"}], "sliceRecordCount": 1}}),
    );
    for (name, keys, phrase) in [
        ("odpswriter", json!({}), "which DataX has for MaxCompute"),
        ("otswriter", json!({}), "which DataX has for Tablestore"),
        ("elasticsearchwriter", json!({}), "which DataX has for Elasticsearch"),
        ("hbase20xsqlwriter", json!({}), "which DataX has for HBase"),
        ("drdwriter", json!({}), "did you mean drdswriter?"),
        ("adswriter", json!({"writeMode": "load"}), "goes through MaxCompute"),
        ("oceanbasev10writer", json!({"obCompatibilityMode": "ORACLE"}), "MySQL mode"),
    ] {
        let file = user.save(&job(stream.clone(), plugin(name, keys, json!({})), json!({})));
        let check = user.call(&["check", file, "--offline"]).failed_with(&[phrase]);
        assert_eq!(check.stderr.contains("did you mean"), name == "drdwriter", "{check:?}");
    }
}
