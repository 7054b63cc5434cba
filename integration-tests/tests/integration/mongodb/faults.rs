use drover_integration_tests::drover::plugin;
use drover_integration_tests::process::Signal;
use drover_integration_tests::servers::mongodb::{Database, Mongo};
use drover_integration_tests::{Daemon, Drover, job};
use serde_json::{Value, json};

use super::{columns, numbers};

const EACH_ONCE: &str = "sorted(one['n'] for one in db.t.find()) == list(range(600))";

fn kill(user: &Drover, job: &Value, point: &str) {
    let killed = user.command(&["run", user.save(job)]).env("DROVER_FAILPOINT", point).output().unwrap();
    assert_eq!(killed.status.code(), None, "{point}: {}", String::from_utf8_lossy(&killed.stderr));
}

#[test]
fn every_row_lands_once_wherever_the_process_is_killed() {
    let database = numbers(600);
    let (drop, without_id) = (json!({"type": "drop"}), columns(&[("n", "long")]));
    let connection = json!([{"jdbcUrl": database.url(), "table": ["t"]}]);
    for (read, writer) in [
        (Value::Null, database.writer("t", json!({"preSql": drop}))),
        (without_id.clone(), plugin("mongodbwriter", json!({"connection": connection, "preSql": drop}), json!({}))),
        (without_id, database.writer("t", json!({"preSql": drop, "writeMode": "replace (n)"}))),
    ] {
        // At `after-grant`, a split's documents are all in the collection.
        for point in ["step-after-commit=kill", "after-grant=kill@3"] {
            let (user, reader) =
                (Drover::default(), database.reader("numbers", json!({"column": read, "splitFactor": 2})));
            kill(&user, &job(reader, writer.clone(), json!({})), point);
            user.call(&["run", "job.json", "--resume"]).succeeded();
            assert_eq!(database.python(EACH_ONCE), true, "{point}: {writer}");
        }
    }
}

#[test]
fn inserts_that_cannot_be_undone_after_a_restart_stop_the_job() {
    let (source, mut server, user) = (numbers(600), Mongo::start(&["--wiredTigerCacheSizeGB=0.25"]), Drover::default());
    let target = server.database();
    let reader = source.reader("numbers", json!({"column": columns(&[("n", "long")])}));
    kill(&user, &job(reader, target.writer("t", json!({})), json!({})), "after-commit=kill");
    server.crash();
    user.call(&["run", "job.json", "--resume"]).failed_with(&["--assume"]);
    user.call(&["run", "job.json", "--resume", "--assume", "committed"]).succeeded();
    assert_eq!(target.python(EACH_ONCE), true);
}

#[test]
fn a_replica_set_is_read_at_one_point_in_time_on_request() {
    let (server, user) = (Mongo::replica_set(), Drover::default());
    let database: Database = server.database();
    // A majority has them before the snapshot is taken.
    database.python("db.numbers.insert_many({'n': n} for n in range(600))");
    let reader = database.reader("numbers", json!({"snapshot": true, "splitFactor": 3}));
    let file = user.save(&job(reader, database.writer("t", json!({})), json!({"speed": {"channel": 1}})));
    let mut run =
        Daemon::start(user.command(&["run", file]).env("DROVER_FAILPOINT", "mid-copy=freeze"), &user.home.join("log"));
    run.wait_for_log("failpoint mid-copy reached");
    database.python("db.numbers.update_many({}, {'$inc': {'n': 1000}}), db.numbers.delete_many({'n': {'$gt': 1500}})");
    let status = drover_integration_tests::wait_for("the job's end", || {
        run.exit_status().or_else(|| {
            run.signal(Signal::CONT);
            None
        })
    });
    assert!(status.success(), "{}", run.log());
    assert_eq!(database.python(EACH_ONCE), true);
}
