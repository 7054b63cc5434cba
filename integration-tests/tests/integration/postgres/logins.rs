//! TLS, standbys and the URL's options.

use std::fs;

use drover_integration_tests::process::{Scratch, output_of, unprivileged};
use drover_integration_tests::servers::certificates::Certificates;
use drover_integration_tests::servers::postgres::{Database, Postgres};
use drover_integration_tests::{Drover, free_port, job, tool, wait_for};
use serde_json::json;

use super::{assert_copied, at};

const TABLES: &str =
    "create table s as select g id, md5(g::text) v from generate_series(1, 20000) g; create table t (like s)";

#[test]
fn tls_verifies_as_much_as_the_url_asks() {
    let (certificates, strangers) = (Certificates::default(), Certificates::default());
    let setting = |name, file| format!("ssl_{name}_file={}", certificates.path(file));
    let server = Postgres::start(&[
        "fsync=off",
        "ssl=on",
        &setting("cert", "server.crt"),
        &setting("key", "server.key"),
        &setting("ca", "ca.crt"),
    ]);
    let database = server.database();
    database.sql(&format!("{TABLES}; create user client superuser"));
    fs::write(
        server.folder.join("data/pg_hba.conf"),
        "hostssl all client all cert\nhostssl all all all scram-sha-256\n",
    )
    .unwrap();
    database.sql("select pg_reload_conf()");
    wait_for("the new rules", || {
        database.psql().env("PGSSLMODE", "disable").args(["-c", ""]).output().ok().filter(|run| !run.status.success())
    });

    let run = |host: &str, options: &str, user: &str| {
        let url = format!("jdbc:postgresql://{host}:{}/{}?{options}", database.port, database.name);
        let writer = database.writer("t", json!({"username": user, "preSql": ["truncate t"]}));
        Drover::default().run(&job(
            at(database.reader("s", json!({})), url.replace("sslcert", "x").replace("sslkey", "y")),
            at(writer, url),
            json!({}),
        ))
    };
    let (root, wrong_root) =
        (format!("sslrootcert={}", certificates.path("ca.crt")), format!("sslrootcert={}", strangers.path("ca.crt")));
    let client = format!("sslcert={}&sslkey={}", certificates.path("client.crt"), certificates.path("client.key"));
    for (host, options, user) in [
        ("127.0.0.1", String::new(), "drover"),
        ("127.0.0.1", "sslmode=allow".to_owned(), "drover"),
        ("127.0.0.1", "ssl=true&sslfactory=org.postgresql.ssl.NonValidatingFactory".to_owned(), "drover"),
        ("127.0.0.1", format!("sslmode=verify-ca&{root}"), "drover"),
        ("localhost", format!("sslmode=verify-full&{root}&{client}"), "client"),
    ] {
        run(host, &options, user).succeeded();
        assert_copied(&database);
    }
    for (host, options, phrase) in [
        ("localhost", "sslmode=disable".to_owned(), "no encryption"),
        ("localhost", "ssl=true".to_owned(), "UnknownIssuer"),
        ("localhost", format!("sslmode=verify-ca&{wrong_root}"), "invalid peer certificate"),
        ("127.0.0.1", format!("sslmode=verify-full&{root}"), "not valid for name"),
        ("localhost", "sslmode=verify-full&sslrootcert=/missing.crt".to_owned(), "cannot read /missing.crt"),
    ] {
        run(host, &options, "drover").failed_with(&[phrase]);
    }
}

#[test]
fn a_standby_is_read_under_one_snapshot_and_passed_over_for_writing() {
    let primary = Postgres::start(&["fsync=off"]);
    let database = primary.database();
    database.sql(TABLES);
    let folder = Scratch::default();
    let arguments = ["-D", "data", "-R", "--no-sync", "--checkpoint=fast", "-d", &database.url()];
    output_of(unprivileged(&tool("pg_basebackup"), &folder).args(arguments));
    let standby = Postgres::start_in(folder, &["fsync=off", "hot_standby_feedback=on"]);
    let url = |ports: [u16; 2], options| {
        format!("jdbc:postgresql://127.0.0.1:{},127.0.0.1:{}/{}{options}", ports[0], ports[1], database.name)
    };

    let reader = database.reader("s", json!({"splitFactor": 3}));
    let reader = at(reader, url([primary.port, standby.port], "?targetServerType=preferSecondary"));
    let writer = at(database.writer("t", json!({})), url([standby.port, primary.port], ""));
    let report = Drover::default().run(&job(reader.clone(), writer, json!({}))).succeeded().report();
    assert!(report["notes"].to_string().contains(&format!("one snapshot of 127.0.0.1:{}", standby.port)), "{report}");
    assert_copied(&database);

    let copy = Database { port: standby.port, ..database };
    Drover::default().run(&job(reader, copy.writer("t", json!({})), json!({}))).failed_with(&["standby"]);
}

#[test]
fn urls_are_tried_in_turn_and_their_options_reach_the_session() {
    let database =
        Database::with("create schema shop; create table shop.s as select 1 id; create table t (a text, b text)");
    let down = format!("jdbc:postgresql://127.0.0.1:{}/x", free_port());
    let up = format!("{}?currentSchema=shop&ApplicationName=nightly&options=-c%20work_mem=5MB", database.jdbc_url());
    let reader =
        database.reader("s", json!({"column": ["current_setting('application_name')", "current_setting('work_mem')"]}));
    Drover::default().run(&job(at(reader, vec![down, up]), database.writer("t", json!({})), json!({}))).succeeded();
    assert_eq!(database.sql("table t"), "nightly|5MB");
}

#[test]
fn a_roles_short_timeouts_do_not_end_a_copy() {
    let database = Database::with("create view s as select 1 id from pg_sleep(3); create table t (id int)");
    let url =
        format!("{}?options=-c statement_timeout=2s -c idle_in_transaction_session_timeout=2s", database.jdbc_url());
    let (reader, writer) = (at(database.reader("s", json!({})), url.clone()), at(database.writer("t", json!({})), url));
    Drover::default().run(&job(reader, writer, json!({}))).succeeded();
    assert_eq!(database.sql("table t"), "1");
}
