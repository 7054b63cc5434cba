//! `bin/datax.py`, called as schedulers call it, under Python 2 and 3.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;

use drover_integration_tests::cluster::Cluster;
use drover_integration_tests::drover::{binary, repository};
use drover_integration_tests::process::{Scratch, Signal, tools_folder};
use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres::Database;
use drover_integration_tests::{Daemon, Finished, job, tool, wait_for};
use serde_json::{Value, json};

const FAILURE: &str = "经DataX智能分析,该任务最可能的错误原因是:";

/// A folder laid out like an installed DataX.
struct Installation {
    home: Scratch,
    python: PathBuf,
}

impl Installation {
    fn new(python: PathBuf) -> Self {
        let home = Scratch::default();
        fs::create_dir(home.join("bin")).unwrap();
        fs::copy(repository().join("bin/datax.py"), home.join("bin/datax.py")).unwrap();
        std::os::unix::fs::symlink(binary(), home.join("bin/drover")).unwrap();
        Self { home, python }
    }

    fn for_each_python() -> [Self; 2] {
        [tools_folder().join("python2/bin/python2"), tool("python3")].map(Self::new)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.python);
        command.arg("bin/datax.py").args(arguments).current_dir(&*self.home);
        command.env("XDG_STATE_HOME", self.home.join("state")).env("LC_ALL", "C").env_remove("DROVER_COORDINATOR");
        command
    }

    fn call(&self, arguments: &[&str]) -> Finished {
        self.command(arguments).output().unwrap().into()
    }

    fn run(&self, options: &[&str], job: &Value) -> Finished {
        self.call(&[options, &[self.save(job)]].concat())
    }

    fn save(&self, job: &Value) -> &'static str {
        fs::write(self.home.join("jobTmp-1.conf"), job.to_string()).unwrap();
        "jobTmp-1.conf"
    }
}

/// Prints the value six times.
fn printing(value: &str) -> Value {
    let reader = json!({"name": "streamreader", "parameter": {"column": [{"value": value}], "sliceRecordCount": 3}});
    job(reader, json!({"name": "streamwriter"}), json!({}))
}

/// As datax-web reads a summary line.
#[track_caller]
fn summary<'a>(run: &'a Finished, label: &str) -> &'a str {
    let lines: Vec<&str> = run.stdout.lines().filter(|line| line.contains(label)).collect();
    assert_eq!(lines.len(), 1, "{label} in {}", run.stdout);
    lines[0].split_once(':').unwrap().1.trim()
}

fn count_lines(run: &Finished, wanted: &str) -> usize {
    run.stdout.lines().filter(|line| *line == wanted).count()
}

#[test]
fn dolphinscheduler_gets_its_rows_and_the_summary_of_datax() {
    for datax in Installation::for_each_python() {
        let options = [
            "--jvm=-Xms1G -Xmx1G -Dj=0",
            "-p",
            "-Da='1' -Db='数 y=z' -Dsystem.biz.date='2' -Dunused=''",
            "--jobid",
            "7",
        ];
        let run = datax.run(&options, &printing("$j ${a} ${b} ${system.biz.date}")).succeeded();
        assert_eq!((count_lines(&run, "0 1 数 y=z 2"), run.stderr.as_str()), (6, ""));
        assert!(run.stdout.contains("DataX jobId [7] completed successfully.") && !run.stdout.contains("\"jobId\""));
        assert_eq!(count_lines(&run, "读出记录总数                    :                   6"), 1);
        assert_eq!(summary(&run, "读写失败总数"), "0");
        for (label, unit) in [("任务总计耗时", "s"), ("任务平均流量", "B/s"), ("记录写入速度", "rec/s")]
        {
            summary(&run, label).strip_suffix(unit).unwrap().parse::<u32>().unwrap();
        }
        for label in ["任务启动时刻", "任务结束时刻"] {
            let time: jiff::Timestamp = format!("{}+08", summary(&run, label)).parse().unwrap();
            assert!(jiff::Timestamp::now().duration_since(time).as_mins().abs() < 30);
        }
    }
}

#[test]
fn datax_web_puts_all_options_into_one_argument() {
    for datax in Installation::for_each_python() {
        let variables = r#"-p"-DlastTime='1'" "-DcurrentTime='2'""#;
        for argument in [variables.to_owned(), format!(r#"-j"-Xms2G" "-Xmx2G"" "{variables}"#)] {
            let run = datax.run(&[&argument], &printing("${lastTime} ${currentTime}")).succeeded();
            assert_eq!(count_lines(&run, "'1' '2'"), 6);
        }
    }
}

#[test]
fn failures_have_the_exit_codes_of_datax_and_no_summary() {
    for datax in Installation::for_each_python() {
        let failures = [
            datax.run(&[], &printing("${day}")).failed_with(&["variable day has no value"]),
            datax.run(&["-p", "-Dday=1 2"], &printing("${day}")).failed_with(&["quote a value with spaces"]),
            datax.call(&["没有.json"]).failed_with(&["cannot read"]),
        ];
        assert!(failures.iter().all(|run| run.stdout.contains(FAILURE) && !run.stdout.contains("读出记录总数")));
        assert_eq!((datax.call(&[]).code, datax.call(&["--nonsense", "job.json"]).code), (Some(255), Some(2)));

        let mut dry = printing("row");
        dry["job"]["setting"]["dryRun"] = json!("true");
        let run = datax.run(&[], &dry).succeeded();
        assert!(count_lines(&run, "row") == 0 && !run.stdout.contains("读出记录总数"));
    }
}

#[test]
fn dirty_and_filtered_rows_are_counted_as_datax_counts_them() {
    let datax = Installation::new(tool("python3"));
    let database = Database::with("create table t as select unnest(array['ok', 'fine', '', 'drop', 'drop']) as word");
    let mut job =
        job(database.reader("t", json!({})), json!({"name": "streamwriter"}), json!({"errorLimit": {"record": 1}}));
    let step = |name, paras| json!({"name": name, "parameter": {"columnIndex": 0, "paras": paras}});
    job["job"]["content"][0]["transformer"] = json!([step("dx_filter", ["=", "drop"]), step("dx_substr", ["1", "1"])]);
    let run = datax.run(&[], &job).succeeded();
    let labels = ["读出记录总数", "读写失败总数", "成功记录总数", "失败记录总数", "过滤记录总数"];
    assert_eq!(labels.map(|label| summary(&run, label)), ["3", "1", "4", "1", "2"]);
    job["job"]["setting"]["errorLimit"] = json!({"record": 0});
    datax.run(&[], &job).failed_with(&["errorLimit"]);
}

#[test]
fn a_mysql_server_keeps_its_own_zone() {
    let chicago = Flavor::Mysql.with(
        "create table s (at timestamp); insert into s values ('2024-01-01 20:00:00'), ('2023-12-31 20:00:00'); \
         create table t (instant timestamp, clock datetime, back timestamp)",
    );
    let datax = Installation::new(tool("python3"));
    let reader = |column| chicago.reader("s", json!({"column": [column], "where": "date(at) = '2024-01-01'"}));
    let printed = datax.run(&[], &job(reader("at"), json!({"name": "streamwriter"}), json!({}))).succeeded();
    assert_eq!(count_lines(&printed, "2024-01-01 20:00:00"), 1);
    datax.run(&[], &job(reader("at, at, concat(at)"), chicago.writer("t", json!({})), json!({}))).succeeded();
    assert_eq!(chicago.sql("select * from t"), ["2024-01-01 20:00:00"; 3].join("|"));
}

#[test]
fn the_zone_is_gmt_8_unless_core_json_or_the_job_names_another() {
    let database = Database::with("create table t as select timestamptz '2024-01-01 00:00:00.5+00'");
    for datax in Installation::for_each_python() {
        let mut job = job(database.reader("t", json!({})), json!({"name": "streamwriter"}), json!({}));
        assert_eq!(count_lines(&datax.run(&[], &job).succeeded(), "2024-01-01 08:00:00.5"), 1);
        let core =
            json!({"common": {"column": {"timeZone": "GMT+3", "datetimeFormat": "yyyy-MM-dd HH:mm:ss"}}, "entry": {}});
        fs::create_dir(datax.home.join("conf")).unwrap();
        fs::write(datax.home.join("conf/core.json"), core.to_string()).unwrap();
        assert_eq!(count_lines(&datax.run(&[], &job).succeeded(), "2024-01-01 03:00:00.5"), 1);
        job["common"] = json!({"column": {"timeZone": "UTC"}});
        assert_eq!(count_lines(&datax.run(&[], &job).succeeded(), "2024-01-01 00:00:00.5"), 1);
    }
}

#[test]
fn a_signal_cancels_the_query_even_if_it_kills_the_launcher() {
    let [python2, python3] = Installation::for_each_python();
    for (datax, signal, code) in
        [(&python2, Signal::TERM, Some(143)), (&python3, Signal::QUIT, Some(143)), (&python3, Signal::KILL, None)]
    {
        let database = Database::with("create view slow as select pg_sleep(600)::text");
        let file = datax.save(&job(database.reader("slow", json!({})), json!({"name": "streamwriter"}), json!({})));
        let mut launcher = Daemon::start(&mut datax.command(&[file]), &datax.home.join("log"));
        let sleepers = || {
            database.sql(
                "select count(*) from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'",
            )
        };
        launcher.wait_until(|| sleepers() == "1");
        launcher.signal(signal);
        assert_eq!(launcher.wait_for_exit().code(), code);
        wait_for("the query to end", || (sleepers() == "0").then_some(()));
    }
}

#[test]
fn a_job_may_come_from_a_url() {
    for datax in Installation::for_each_python() {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/job", server.local_addr().unwrap());
        std::thread::spawn(move || {
            let (mut client, _) = server.accept().unwrap();
            BufReader::new(&client).lines().find(|line| line.as_ref().unwrap().is_empty());
            write!(client, "HTTP/1.0 200 OK\r\n\r\n{}", printing("row")).unwrap();
        });
        let run = Finished::from(datax.command(&[&url]).env("no_proxy", "127.0.0.1").output().unwrap());
        assert_eq!(count_lines(&run.succeeded(), "row"), 6);
    }
}

#[test]
fn a_skeleton_has_the_keys_of_its_plugins() {
    for datax in Installation::for_each_python() {
        let skeleton: Value =
            serde_json::from_str(&datax.call(&["-r", "postgresqlreader", "-w", "streamwriter"]).succeeded().stdout)
                .unwrap();
        assert_eq!(skeleton["job"]["content"][0]["reader"]["parameter"]["connection"][0]["jdbcUrl"], json!([]));
        datax
            .call(&["-r", "hbase11xreader", "-w", "streamwriter"])
            .failed_with(&["no reader hbase11xreader", "streamreader"]);
    }
}

#[test]
fn with_a_coordinator_the_job_runs_on_the_cluster() {
    let (datax, mut cluster) = (Installation::new(tool("python3")), Cluster::start(1));
    cluster.add_worker(2, None);
    let mut command = datax.command(&["-p-Dword=far", datax.save(&printing("$word"))]);
    let run = Finished::from(command.env("DROVER_COORDINATOR", &cluster.addresses[0]).output().unwrap()).succeeded();
    assert_eq!((summary(&run, "读出记录总数"), count_lines(&run, "far")), ("6", 0));
    assert_eq!(cluster.workers[0].log().lines().filter(|line| *line == "far").count(), 6);
}
