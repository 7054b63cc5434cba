//! A job that waits for a lock in its target says whose it is.

use drover_integration_tests::Cluster;
use drover_integration_tests::servers::mysql::{Flavor, Mysql, PASSWORD};
use drover_integration_tests::servers::postgres::Database;

use super::*;

const READ_ONLY_TOKEN: &str = "token-of-watchers-0123";

fn waits(job: &Value) -> &str {
    job["waitingFor"].as_str().unwrap()
}

fn wait_for_blocker(cluster: &Cluster, id: &str, blocker: &str) -> Value {
    cluster
        .wait_until(id, blocker, |job| waits(job).starts_with("a lock in the target") && waits(job).contains(blocker))
}

#[test]
fn an_upsert_and_a_truncate_name_the_process_that_blocks_them() {
    let database = Database::with(
        "create table s as select 1 id, 'new' v; create table merged (id int primary key, v text);
         insert into merged values (1, 'old'); create table emptied (like s)",
    );
    let mut cluster = Cluster::start_in(&TOKENS, 1, &["--read-only-token", READ_ONLY_TOKEN]);
    cluster.add_worker(2, None);
    let mut holder = database.psql();
    holder.args(["-c", "update merged set v = 'held'; table emptied; select pg_sleep(600)"]).env("PGAPPNAME", "shop");
    let _holder = Daemon::start(&mut holder, &cluster.user.home.join("holder.log"));
    let sleeper = "select pid from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'";
    let pid = wait_for("the locks", || Some(database.sql(sleeper)).filter(|pid| !pid.is_empty()));
    let [upsert, truncate] =
        [("merged", json!({"writeMode": "update"})), ("emptied", json!({"preSql": ["truncate emptied"]}))].map(
            |(table, keys)| {
                cluster.submit(&job(database.reader("s", json!({})), database.writer(table, keys), json!({})))
            },
        );

    let blocked = wait_for_blocker(&cluster, &upsert, &format!("process {pid} (user "));
    assert!(waits(&blocked).contains(", shop, ") && waits(&blocked).contains("blocks split 0 (s"), "{blocked}");
    assert!(!waits(&blocked).contains("held"), "{blocked}");
    assert!(blocked["counts"]["targetMicros"].as_u64().unwrap() >= 5_000_000, "{blocked}");
    wait_for_blocker(&cluster, &truncate, "blocks preSql[0]");
    let watched: Finished =
        cluster.command(&["status", &upsert]).env("DROVER_TOKEN", READ_ONLY_TOKEN).output().unwrap().into();
    let watched = watched.succeeded().stdout;
    assert!(!watched.contains("split 0"), "{watched}");

    database.sql(&format!("select pg_terminate_backend({pid})"));
    for id in [upsert, truncate] {
        assert_eq!(waits(&cluster.finish(&id).succeeded().report()), "");
    }
    assert_eq!(database.sql("select v from merged union all select v from emptied"), "new\nnew");
}

#[test]
fn mysql_names_the_blocking_session_as_far_as_the_account_may_see() {
    let mysql = Mysql::start(Flavor::Mysql, "UTC", &["performance-schema=1"]);
    let mut cluster = Cluster::start_with(1, &[]);
    cluster.add_worker(8, None);
    let (mut expected, mut holders) = (Vec::new(), Vec::new());
    for server in [&mysql, Flavor::MariaDb.shared()] {
        let database = server.database();
        database.sql(&format!(
            "create table added (v char(3) primary key); create table emptied (v text); create table unseen (v text);
             create user if not exists observer identified by '{PASSWORD}'; grant all on {}.* to observer;
             grant process on *.* to observer; grant select on performance_schema.* to observer",
            database.name
        ));
        let mut holder = database.client();
        holder.args(["-e", "begin; insert into added values ('row'); select * from emptied, unseen; do sleep(600)"]);
        let daemon = Daemon::start(&mut holder, &cluster.user.home.join(format!("holder-{}.log", database.port)));
        let sleeper = "select id from information_schema.processlist where db = database() and info like 'do sleep%'";
        let session = wait_for("the locks", || Some(database.sql(sleeper)).filter(|id| !id.is_empty()));
        let (named, unnamed) = (format!("session {session} (user root"), "another session".to_owned());
        let observer = database.as_user("observer");
        let patient = json!({"session": ["set innodb_lock_wait_timeout = 3600"]});
        let emptying = json!({"preSql": ["truncate @table"]});
        let writers = [
            (observer.writer("added", patient), &named),
            // MariaDB's performance_schema is off unless it is asked for.
            (
                observer.writer("emptied", emptying.clone()),
                if database.flavor == Flavor::Mysql { &named } else { &unnamed },
            ),
            (database.writer("unseen", emptying), &unnamed),
        ];
        for (writer, blocker) in writers {
            expected.push((
                cluster.submit(&job(made_up_rows(1), writer, json!({"speed": {"channel": 1}}))),
                blocker.clone(),
            ));
        }
        holders.push((database, session, daemon));
    }
    for (id, blocker) in &expected {
        wait_for_blocker(&cluster, id, blocker);
    }
    for (database, session, _) in &holders {
        database.sql(&format!("kill {session}"));
    }
    for (id, _) in &expected {
        cluster.finish(id).succeeded();
    }
}
