//! The core suite. Each function is a test on every setup.

use serde_json::{Value, json};

use super::host::{Blow, Host, Interruption};
use super::site::{NULL, Site, assert_rows, row};
use super::stage::Setup;

const ROWS: u32 = 400;

fn create_table(site: &Site, keys: &str) {
    let time = site.pick("timestamptz", "datetime(6)");
    site.sql(&format!(
        "create table t (id int not null, code varchar(20), amount decimal(8, 2), changed {time} {keys})"
    ));
}

fn add_rows(site: &Site, ids: impl Iterator<Item = u32>, day: u32) {
    let rows = ids.map(|id| {
        let code =
            if id % 50 == 0 { NULL.to_owned() } else { format!("{}{id}", ["a", "B", "é", "中"][id as usize % 4]) };
        row([&id, &code, &format!("{id}.{day}"), &format!("2024-03-{day:02} 12:00:{:02}.5", id % 60)])
    });
    site.insert("t", &rows.collect::<Vec<_>>());
}

/// A full source, and an empty target with `keys`.
fn tables(keys: &str) -> impl FnOnce(&Site, &Site) {
    move |source, target| {
        create_table(source, ", primary key (id)");
        source.sql("create index by_code on t (code)");
        add_rows(source, 1..=ROWS, 1);
        source.analyze("t");
        create_table(target, keys);
    }
}

fn split_on(key: &str) -> Value {
    json!({"splitPk": key, "splitFactor": 3})
}

pub fn values_of_the_common_types_arrive_unchanged(setup: Setup) {
    let script = setup.server.pick(include_str!("postgres_values.sql"), include_str!("mysql_values.sql"));
    let stage = setup.stage(|source, target| {
        source.sql(script);
        target.sql(&format!("{script} truncate t"));
    });
    let exact = setup.server.pick(
        "set extra_float_digits = 3; select * from t",
        "set time_zone = '+00:00'; select t.*, single + 0e0, hex(bytes), hex(large), flags + 0 from t",
    );
    // A transformer makes Drover decode every value. This one drops no row.
    let decoding = json!([{"name": "dx_filter", "parameter": {"columnIndex": 0, "paras": ["<", "0"]}}]);
    for (transformers, mode) in [(json!([]), "insert"), (decoding.clone(), "insert"), (decoding, "update")] {
        let writing = json!({"writeMode": mode, "preSql": ["truncate table t"]});
        let mut job = stage.job(json!({}), writing, json!({"verify": true}));
        job["job"]["content"][0]["transformer"] = transformers;
        stage.host.run(&job, &[]).succeeded();
        stage.assert_same(exact);
    }
    if let Site::Mysql(_) = stage.source {
        stage.assert_same("select hex(western) from t");
    }
    stage.target.sql("drop table t");
    stage.copy(json!({}), json!({"createTable": true})).succeeded();
    stage.assert_same(exact);
}

pub fn splits_on_any_key_hold_each_row_once(setup: Setup) {
    let stage = setup.stage(tables(""));
    for key in ["id", "code", "amount", "changed", "auto"] {
        let run = stage.copy(split_on(key), json!({"preSql": ["truncate table @table"]})).succeeded();
        assert!(run.report()["splits"]["total"].as_u64() > Some(1), "not split on {key}: {}", run.stderr);
        stage.assert_copied();
    }
}

pub fn upserts_change_or_keep_the_rows_that_they_meet(setup: Setup) {
    let stage = setup.stage(tables(", primary key (id)"));
    let add_old_rows = || {
        stage.target.sql("truncate table t");
        add_rows(&stage.target, (1..=ROWS).step_by(3), 9);
    };
    for mode in ["update", setup.server.pick("update (id)", "replace")] {
        add_old_rows();
        stage.copy(split_on("id"), json!({"writeMode": mode})).succeeded();
        stage.assert_copied();
    }
    let skipping = json!({"writeMode": setup.server.pick("ignore", "insert ignore")});
    for (writing, dirty) in [(skipping, 0), (json!({}), ROWS.div_ceil(3))] {
        add_old_rows();
        let mut expected = stage.target.rows("select * from t");
        expected.extend(stage.source.rows("select * from t where id % 3 <> 1"));
        let job = stage.job(split_on("id"), writing, json!({"errorLimit": {"record": dirty}}));
        assert_eq!(stage.host.run(&job, &[]).succeeded().count("rowsDirty"), u64::from(dirty));
        assert_rows(&stage.target.rows("select * from t"), &expected);
    }
}

pub fn incremental_runs_copy_each_new_row_once(setup: Setup) {
    let stage = setup.stage(tables(""));
    let run = || {
        let written =
            stage.copy(json!({"incremental": {"column": "changed"}}), json!({})).succeeded().count("rowsWritten");
        stage.assert_copied();
        written
    };
    assert_eq!(run(), u64::from(ROWS));
    assert_eq!(run(), 0);
    // At the watermark, below it, and above it.
    add_rows(&stage.source, [599, 600].into_iter(), 1);
    add_rows(&stage.source, 601..=610, 2);
    assert_eq!(run(), 12);
}

pub fn verify_names_the_rows_that_differ(setup: Setup) {
    let stage = setup.stage(tables(", primary key (id)"));
    stage.host.run(&stage.job(split_on("id"), json!({}), json!({})), &["--verify"]).succeeded();
    stage.assert_copied();
    let verify = || stage.host.run(&stage.job(split_on("id"), json!({}), json!({"verify": "only"})), &[]);
    assert_eq!(verify().succeeded().report()["verification"]["rows"], ROWS);
    // A change of case alone, which most of MySQL's collations do not see.
    stage.target.sql("update t set code = 'A8' where id = 8");
    verify().failed_with(&["changed in t: (8), column code"]);
    stage.target.sql("update t set id = 999 where id = 7");
    verify().failed_with(&["missing in t: (7)", "extra in t: (999)"]);
}

pub fn a_killed_run_resumes_with_each_row_once(setup: Setup) {
    let mut stage = setup.stage(tables(""));
    let job = stage.job(split_on("id"), json!({"preSql": ["truncate table t"]}), json!({}));
    for failpoint in Interruption::IN_A_SPLIT {
        let killed = stage.host.run_interrupted(&job, &[], Interruption { blow: Blow::Kill, failpoint, hit: 3 });
        assert_eq!(killed.code, None, "{killed:?}");
        assert_eq!(stage.host.run(&job, &["--resume"]).succeeded().count("rowsWritten"), u64::from(ROWS));
        stage.assert_copied();
    }
}

pub fn a_cluster_that_loses_a_worker_copies_each_row_once(setup: Setup) {
    let mut stage = setup.stage(tables(""));
    stage.host = Host::cluster();
    let job = stage.job(split_on("id"), json!({}), json!({}));
    let kill = Interruption { blow: Blow::Kill, failpoint: "after-grant", hit: 3 };
    let mut run = stage.host.run_interrupted(&job, &[], kill);
    // No later worker can join a snapshot of MySQL.
    if setup.server.pick(false, true) {
        run.failed_with(&["snapshot is gone"]);
        run = stage.host.run(&job, &["--resume"]);
    }
    run.succeeded();
    stage.assert_copied();
}

/// The session leads to the schema `tenant`, where the tables have the same names as in the usual one.
pub fn a_jobs_session_holds_in_each_of_its_statements(setup: Setup) {
    let is_postgres = setup.server.pick(true, false);
    let tenant = |site: &Site| site.pick("tenant".to_owned(), format!("{}_tenant", site.schema()));
    let mut stage = setup.stage(|source, target| {
        tables(", primary key (id)")(source, target);
        for site in [source, target] {
            let (tenant, usual) = (tenant(site), site.schema());
            let like = if is_postgres { format!("(like {usual}.t including all)") } else { format!("like {usual}.t") };
            site.sql(&format!("create schema {tenant}; create table {tenant}.t {like}"));
        }
        source
            .sql(&format!("insert into {}.t select * from t where id > 1; delete from t where id > 1", tenant(source)));
        add_rows(target, 0..1, 1);
    });
    let session = |site: &Site| json!([format!("{} {}", site.pick("set search_path =", "use"), tenant(site))]);
    let mut reading = split_on("id");
    reading["session"] = session(&stage.source);
    let writing = json!({
        "session": session(&stage.target), "writeMode": "update",
        "preSql": ["delete from t", "insert into t (id) values (2)"], "postSql": ["delete from t where id = 0 or id = 3"],
    });
    let job = stage.job(reading, writing, json!({"verify": true}));
    let kill = Interruption { blow: Blow::Kill, failpoint: "after-grant", hit: 3 };
    assert_eq!(stage.host.run_interrupted(&job, &[], kill).code, None);
    stage.host.run(&job, &["--resume"]).succeeded();

    let expected = stage.source.rows(&format!("select * from {}.t where id <> 3", tenant(&stage.source)));
    assert_rows(&stage.target.rows(&format!("select * from {}.t", tenant(&stage.target))), &expected);
    assert_eq!(stage.target.sql("select id from t"), "0");
}

pub fn a_migration_brings_the_rows_and_the_schema(setup: Setup) {
    super::migration::assert_migrates(setup, setup.server);
}
