//! Deaths, odd answers, wrong addresses and bad keys.

use super::*;

#[test]
fn a_run_that_is_killed_around_its_commit_resumes_with_every_row_once() {
    let (_source, reader) = three_rows();
    for system in System::ALL {
        for failpoint in ["before-grant=kill", "after-grant=kill", "after-commit=kill"] {
            let (target, user) = (system.database(), Drover::default());
            target.create_table("t", "v string", false);
            let file = user.save(&job(reader.clone(), target.writer("t", json!({})), json!({})));
            let killed = user.command(&["run", file]).env("DROVER_FAILPOINT", failpoint).output().unwrap();
            assert_eq!(killed.status.code(), None, "{killed:?}");
            assert_eq!(rows(&target, "t").is_empty(), failpoint != "after-commit=kill", "{failpoint}");
            user.call(&["run", file, "--resume"]).succeeded();
            assert_eq!(rows(&target, "t"), THREE_ROWS, "{system:?} {failpoint}");
        }
    }
}

#[test]
fn a_late_publish_a_lost_answer_and_a_label_in_use_cost_no_row() {
    let (_source, reader) = three_rows();
    for system in System::ALL {
        let target = system.stand_in_database();
        for table in ["late_t", "mute_t", "taken_t"] {
            target.create_table(table, "v string", false);
            run(&reader, target.writer(table, json!({}))).succeeded();
            assert_eq!(rows(&target, table), THREE_ROWS, "{system:?} {table}");
        }
    }
}

#[test]
fn a_row_that_the_server_filters_stops_the_job_whatever_ratio_it_allows() {
    let source = Postgres::with("create table t as select g as id, 'a' as v from generate_series(99, 101) g");
    for system in System::ALL {
        let target = system.stand_in_database();
        target.create_table("parted_t", "v string", false);
        let writer = target.writer("parted_t", json!({"loadProps": {"max_filter_ratio": 1}}));
        run(&source.reader("t", json!({})), writer).failed_with(&["too many filtered rows", "_load_error_log"]);
        assert_eq!(rows(&target, "parted_t"), "");
    }
}

#[test]
fn a_bad_job_is_refused_before_its_pre_sql_empties_the_table() {
    let (_source, reader) = three_rows();
    for (system, other) in [(System::Doris, "starrockswriter"), (System::StarRocks, "doriswriter")] {
        let target = system.database();
        target.create_table("t", "v string", false);
        run(&reader, target.writer("t", json!({}))).succeeded();
        let emptying = |extra: Value| {
            let mut writer = target.writer("t", extra);
            writer["parameter"]["preSql"] = json!(["TRUNCATE TABLE @table"]);
            writer
        };
        for (extra, phrase) in [
            (json!({"column": ["id", "w"]}), "t has no column w"),
            (json!({"loadProps": {"where": "id > 1"}}), "is not passed on"),
            (json!({"labelPrefix": "a b"}), "labelPrefix"),
            (json!({"loadUrl": ["ftp://a"]}), "loadUrl must list"),
            (json!({"writeMode": "update"}), "has no UNIQUE KEY or PRIMARY KEY"),
            (json!({"writeMode": "overwrite"}), "cannot be overwritten"),
            (json!({"password": "wrong"}), "Access denied"),
        ] {
            run(&reader, emptying(extra)).failed_with(&[phrase]);
        }
        let mut mistaken = emptying(json!({}));
        mistaken["name"] = other.into();
        run(&reader, mistaken).failed_with(&[&format!("use {}writer", system.name())]);
        assert_eq!(rows(&target, "t"), THREE_ROWS);
        run(&reader, emptying(json!({}))).succeeded();
        assert_eq!(rows(&target, "t"), THREE_ROWS);
    }
}

#[test]
fn tls_is_checked_and_is_not_given_up_at_a_redirect() {
    let (_source, reader) = three_rows();
    for system in System::ALL {
        let (target, stand_in) = (system.stand_in_database(), system.stand_in());
        target.create_table("t", "v string", false);
        let writer = |options: &str, load_url: String| {
            let url = format!("jdbc:mysql://localhost:{}/{}?{options}", stand_in.port("sql"), target.name);
            target.writer("t", json!({"loadUrl": [load_url], "connection": [{"jdbcUrl": url, "table": ["t"]}]}))
        };
        let at = |port: &str| format!("localhost:{}", stand_in.port(port));
        let verified = format!("sslMode=VERIFY_IDENTITY&serverSslCert={}", stand_in.certificates.path("ca.crt"));
        run(&reader, writer("", format!("https://{}", at("https")))).failed_with(&["certificate"]);
        let refused = run(&reader, writer(&verified, at("httpsToHttp"))).failed_with(&["without TLS"]);
        assert!(!refused.stderr.contains(&target.password));
        run(&reader, writer(&verified, at("https"))).succeeded();
        assert_eq!(rows(&target, "t"), THREE_ROWS);
    }
}
