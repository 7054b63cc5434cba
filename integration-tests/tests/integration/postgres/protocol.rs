//! Snapshots, locks, receipts and dropped connections, through the traits.

use std::process::Stdio;
use std::time::Duration;

use drover_common::ErrorKind;
use drover_common::work::{Attempt, JobId, Outcome, Receipt};
use drover_connector_api::{BatchLimit, Plan, ReadRequest, Rejects, WriteRequest};
use drover_engine::Route;
use drover_integration_tests::proxy::{Fault, Proxy};
use drover_integration_tests::servers::postgres::{Database, Postgres};
use drover_integration_tests::{Daemon, Drover, job, wait_for};
use serde_json::json;

use super::planner::{plan_of, route, sizes};
use super::{assert_copied, copy};

const TABLES: &str = "create table s as select generate_series(1, 1000) id; create table t (like s)";

fn token(plan: &Plan) -> Vec<String> {
    plan.snapshot.iter().map(|snapshot| snapshot.token()).collect()
}

fn wait_for_sessions(database: &Database, condition: &str, count: &str) {
    let sql = format!(
        "select count(*) from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid() and {condition}"
    );
    wait_for(&format!("{count} sessions where {condition}"), || (database.sql(&sql) == count).then_some(()));
}

#[tokio::test]
async fn a_snapshot_outlives_its_first_holder_but_not_its_last() {
    let database = Database::with(TABLES);
    let route = route(&database, json!({}), json!({}));
    let mut plan = plan_of(&route).await;
    let mut tokens = token(&plan);
    database.sql("delete from s");
    let spare = route.source.hold(&tokens).await.unwrap().unwrap();
    tokens.push(spare.token());
    plan.snapshot = None;
    wait_for_sessions(&database, "true", "1");
    assert_eq!(sizes(&route, &plan, &tokens).await.unwrap(), [1000]);

    database.sql("select pg_terminate_backend(pid, 60000) from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid()");
    spare.lost().await;
    assert_eq!(sizes(&route, &plan, &tokens).await.unwrap_err().kind(), ErrorKind::SnapshotLost);
}

#[tokio::test]
async fn a_truncate_waits_for_the_job_and_a_reader_behind_it_says_so() {
    let database = Database::with(
        "create table s (id int) partition by list (id); create table leaf partition of s default; \
         insert into s values (1); create table t (id int)",
    );
    let route = route(&database, json!({}), json!({}));
    let plan = plan_of(&route).await;
    let mut truncate = database.psql().args(["-c", "truncate leaf"]).stdout(Stdio::null()).spawn().unwrap();
    wait_for_sessions(&database, "wait_event_type = 'Lock'", "1");
    let error = sizes(&route, &plan, &token(&plan)).await.unwrap_err();
    assert!(error.is_retryable() && error.to_string().contains("cannot lock s"), "{error}");
    drop(plan);
    assert!(truncate.wait().unwrap().success());
}

#[tokio::test]
async fn a_dropped_reader_stops_its_query() {
    let database = Database::with("create view s as select 1 id from pg_sleep(600); create table t (id int)");
    let route = route(&database, json!({}), json!({}));
    let plan = plan_of(&route).await;
    let mut session = route.source.session(&token(&plan)).await.unwrap();
    let mut reader = session.open(&plan.splits[0]).await.unwrap();
    let request = ReadRequest { native: None, limit: BatchLimit::default(), rejects: &mut Rejects::default() };
    assert!(tokio::time::timeout(Duration::from_millis(100), reader.next(request)).await.is_err());
    wait_for_sessions(&database, "wait_event = 'PgSleep'", "1");
    drop(reader);
    wait_for_sessions(&database, "wait_event = 'PgSleep'", "0");
}

/// Copies the first split, and either commits it or loses it.
async fn attempt(route: &Route, commit: bool, meanwhile: impl FnOnce()) -> (Attempt, Receipt) {
    let plan = plan_of(route).await;
    let attempt = Attempt { job: JobId(format!("{:x}", rand::random::<u64>())), task: 0, number: 1 };
    let (mut source, mut sink) =
        (route.source.session(&token(&plan)).await.unwrap(), route.sink.session().await.unwrap());
    let (mut reader, rejects) = (source.open(&plan.splits[0]).await.unwrap(), &mut Rejects::default());
    let request = WriteRequest { attempt: &attempt, split: &plan.splits[0], layout: &reader.layout() };
    let mut writer = sink.begin(request).await.unwrap();
    let (native, limit) = (writer.native(), BatchLimit::default());
    assert_eq!(native, Some("postgres-binary"));
    while let Some(batch) = reader.next(ReadRequest { native, limit, rejects }).await.unwrap() {
        writer.write(batch, rejects).await.unwrap();
    }
    let receipt = writer.prepare(rejects).await.unwrap().receipt;
    if commit {
        writer.commit().await.unwrap();
    }
    meanwhile();
    (attempt.clone(), receipt)
}

#[tokio::test]
async fn a_receipt_is_never_mistaken_for_a_strangers_transaction_after_a_crash() {
    // Nothing but a commit writes the log.
    let mut server =
        Postgres::start(&["fsync=off", "wal_writer_delay=10s", "synchronous_commit=off", "autovacuum=off"]);
    let database = server.database();
    database.sql("set synchronous_commit = on; create table s as select 1 id; create table t (like s); create unlogged table u (like s)");
    let route = route(&database, json!({}), json!({}));
    let mut crash = || {
        server.crash();
        database.sql("do $$ begin for i in 1..20 loop perform txid_current(); end loop; end $$");
        (0..3).for_each(|_| drop(database.sql("create temp table stranger ()")));
    };
    for (commit, outcome, rows) in [(false, Outcome::Aborted, ""), (true, Outcome::Committed, "1")] {
        let (attempt, receipt) = attempt(&route, commit, &mut crash).await;
        assert_eq!(route.sink.resolve(&attempt, Some(&receipt)).await.unwrap(), outcome);
        assert_eq!(database.sql("table t"), rows);
    }

    // Without a witness, a "committed" from after a crash is not believed.
    database.sql(
        "set synchronous_commit = on; create user lone password 'pg-s3cret'; grant insert on t to lone; \
        revoke execute on function pg_logical_emit_message(boolean, text, text) from public",
    );
    let route = super::planner::route(&database, json!({}), json!({"username": "lone"}));
    let (attempt, receipt) = attempt(&route, false, &mut crash).await;
    assert_ne!(route.sink.resolve(&attempt, Some(&receipt)).await.unwrap(), Outcome::Committed);
}

#[tokio::test]
async fn a_role_that_may_only_insert_can_copy_and_settle() {
    let database = Database::with(TABLES);
    let role = format!("{}_inserter", database.name);
    database.sql(&format!(
        "create user {role} password 'pg-s3cret'; grant insert on t to {role}; revoke temporary on database {} from public",
        database.name
    ));
    copy(&database, json!({}), json!({"username": role}), json!({"errorLimit": {"record": 5}})).succeeded();
    let route = route(&database, json!({}), json!({"username": role}));
    let (attempt, receipt) = attempt(&route, false, || ()).await;
    assert_eq!(route.sink.resolve(&attempt, Some(&receipt)).await.unwrap(), Outcome::Aborted);
    assert_copied(&database);
}

#[test]
fn a_crash_that_empties_an_unlogged_target_fails_the_job() {
    let mut server = Postgres::start(&["fsync=off"]);
    let target = server.database();
    target.sql("create unlogged table t (id int)");
    // The second table cannot be read until the first has been written and lost.
    let source = Database::with(
        "create table a as select 1 id; create sequence gate; create function wait() returns int language plpgsql as $$ \
           begin while pg_sequence_last_value('gate') is null loop perform pg_sleep(0.05); end loop; return 2; end $$; \
         create view b as select wait() id",
    );
    let drover = Drover::default();
    let job = job(source.reader("a, b", json!({})), target.writer("t", json!({})), json!({}));
    let mut run = Daemon::start(&mut drover.command(&["run", drover.save(&job)]), &drover.home.join("log"));
    run.wait_until(|| target.sql("table t") == "1");
    server.crash();
    source.sql("select nextval('gate')");
    assert_eq!(run.wait_for_exit().code(), Some(1));
    assert!(run.log().contains("empties an UNLOGGED table"), "{}", run.log());
}

#[test]
fn with_no_timeout_set_a_stalled_socket_is_given_up_and_a_slow_statement_is_not() {
    let database = Database::with("create table s as select generate_series(1, 50000) id; create table t (like s)");
    let proxy = Proxy::faulty(database.port, Fault::Stall, 100_000, 1);
    let reader = Database { port: proxy.port, ..database.clone() }.reader("s", json!({}));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let sleeper = json!({"preSql": ["select nextval('tries'), pg_sleep(23)"]});
            let other = Database::with(&format!("{TABLES}; create sequence tries"));
            copy(&other, json!({}), sleeper, json!({})).succeeded();
            assert_eq!(other.sql("select last_value from tries"), "1");
        });
        Drover::default().run(&job(reader, database.writer("t", json!({})), json!({}))).succeeded();
    });
    assert_eq!(proxy.faults_left(), 0);
    assert_copied(&database);
}

#[test]
fn rows_of_five_megabytes_keep_memory_bounded() {
    let database = Database::with(
        "create table s (id int, v text compression lz4); create table t (like s including all);
         insert into s select g, repeat(g % 10 || 'abcd', 1000000) from generate_series(1, 100) g",
    );
    let drover = Drover::default();
    let job = job(
        database.reader("s", json!({})),
        database.writer("t", json!({"postSql": ["select pg_sleep(600)"]})),
        json!({}),
    );
    let mut run = Daemon::start(&mut drover.command(&["run", drover.save(&job)]), &drover.home.join("log"));
    run.wait_until(|| database.sql("select count(*) from t") == "100");
    assert!(run.peak_memory() < 250_000_000, "500 MB of rows took {} bytes", run.peak_memory());
    assert_eq!(database.sql("select count(*) from s join t using (id) where s.v = t.v"), "100");
}
