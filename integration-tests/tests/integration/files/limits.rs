//! Files and jobs that ask too much: they are refused quickly and in little memory, or simply work.

use std::fs;
use std::process::Command;

use drover_integration_tests::cluster::Cluster;
use drover_integration_tests::drover::{binary, plugin};
use drover_integration_tests::process::output_of;
use drover_integration_tests::{Drover, Finished, job};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::place::Place;
use super::{odd_files, print, pyarrow, python, writer};

/// Far less than any of the bombs unpacks to, and more than a build for tests takes to start.
const LITTLE_MIB: u64 = 250;

/// Runs a job with 128 descriptors, and also returns the most memory that it took, in MiB.
pub fn measured(drover: &Drover, job: &Value) -> (Finished, u64) {
    const SCRIPT: &str = "import resource, subprocess, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
code = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10, file=sys.stderr)
sys.exit(code)";
    let mut command = Command::new("python3");
    command.args(["-c", SCRIPT]).arg(binary()).args(["run", drover.save(job), "--json"]);
    let run = Finished::from(
        command.current_dir(&*drover.home).env("XDG_STATE_HOME", drover.home.join("state")).output().unwrap(),
    );
    let mib = run.stderr.lines().last().unwrap().parse().unwrap();
    (run, mib)
}

/// The reader that a file's extension asks for.
fn reader(home: &std::path::Path, name: &str) -> Value {
    let keys = json!({"defaultFS": "file:///", "path": home.join(name)});
    let format = match name.split_once('.').unwrap().1 {
        format @ ("orc" | "parquet" | "csv") => json!({"fileType": format}),
        codec => json!({"fileType": "csv", "compress": codec, "skipHeader": name.starts_with("header")}),
    };
    plugin("hdfsreader", keys, format)
}

fn counting(reader: Value) -> Value {
    job(reader, plugin("streamwriter", json!({"print": false}), json!({})), json!({}))
}

#[test]
fn a_file_that_unpacks_or_claims_to_unpack_past_a_limit_is_refused_in_little_memory() {
    let drover = odd_files("bombs");
    let too_wide = "more than 16384 columns";
    for (name, phrase) in [
        ("commas.csv", too_wide),
        ("commas.gzip", too_wide),
        ("commas.bzip2", too_wide),
        ("commas.zip", too_wide),
        ("later.gzip", "line 1001: there are more than 16384 columns"),
        ("blank.gzip", "no row in the first 4 MiB"),
        ("header.gzip", "the header is longer than 4 MiB"),
        ("chunk.hadoop-snappy", "chunks of more than 16 MiB"),
        ("wide.parquet", too_wide),
        ("deep.parquet", "nested more than 64 deep"),
        ("groups.parquet", "its footer is damaged"),
        ("footer.parquet", "larger than 64 MiB"),
        ("page.parquet", "2000 MiB after decompression"),
        ("wide.orc", too_wide),
        ("footer.orc", "a block unpacks to more"),
        ("snappy.orc", "a block unpacks to more"),
        ("block.orc", "blocks of more than 8 MiB"),
        ("cycle.orc", "do not form a tree"),
    ] {
        let (run, mib) = measured(&drover, &counting(reader(&drover.home, name)));
        run.failed_with(&[name, phrase]);
        assert!(mib < LITTLE_MIB, "{name} took {mib} MiB");
    }
    let (run, mib) = measured(&drover, &counting(reader(&drover.home, "line.gzip")));
    run.failed_with(&["line 1001: a row is longer than 256 MiB"]);
    assert!(mib < 256 + LITTLE_MIB, "an endless line took {mib} MiB");
    let (run, mib) = measured(&drover, &counting(reader(&drover.home, "repeats.parquet")));
    assert_eq!(run.succeeded().count("rowsRead"), 600);
    assert!(mib < LITTLE_MIB, "a dictionary took {mib} MiB");
}

#[test]
fn a_bomb_fails_its_own_job_and_no_server() {
    let mut cluster = Cluster::start(1);
    cluster.add_worker(2, None);
    let home = cluster.user.home.to_owned();
    output_of(python("odd_files.py").arg("bombs").arg(&home));
    let rows = plugin("streamreader", json!({"column": [{"value": "a"}], "sliceRecordCount": 1000}), json!({}));
    let healthy = cluster.submit(&counting(rows));
    for name in ["commas.gzip", "later.gzip", "cycle.orc", "deep.parquet", "page.parquet"] {
        cluster.run(&counting(reader(&home, name))).failed_with(&[name]);
    }
    assert_eq!(cluster.finish(&healthy).succeeded().count("rowsWritten"), 2000);
    assert!(cluster.coordinators[0].exit_status().is_none() && cluster.workers[0].exit_status().is_none());
}

#[test]
fn a_damaged_file_gives_an_error_and_no_panic() {
    let (drover, mut random) = (Drover::default(), SmallRng::seed_from_u64(1));
    pyarrow("write", &[&*drover.home]);
    for name in ["zstd.orc", "fine.orc", "zstd.parquet", "int96.parquet"] {
        let (whole, mut refusals) = (fs::read(drover.home.join(name)).unwrap(), 0);
        for _ in 0..8 {
            let mut bytes = whole.clone();
            (0..6).for_each(|_| bytes[random.random_range(4..whole.len())] = random.random());
            fs::write(drover.home.join(name), bytes).unwrap();
            let run = print(&drover, reader(&drover.home, name), json!({}));
            let is_calm = !["panicked", "internal error"].iter().any(|word| run.stderr.contains(word));
            assert!(matches!(run.code, Some(0 | 1)) && is_calm, "{name}: {}", run.stderr);
            refusals += run.code.unwrap();
        }
        assert!(refusals > 0, "{name}");
    }
}

#[test]
fn a_job_of_too_many_splits_is_refused_by_the_check() {
    let drover = Drover::default();
    fs::write(drover.home.join("in.csv"), "1\n".repeat(150_000)).unwrap();
    let job = counting(plugin("txtfilereader", json!({"path": "in.csv", "splitSize": 1}), json!({})));
    drover.call(&["check", drover.save(&job)]).failed_with(&["more than 200000 splits", "raise splitSize"]);
}

#[test]
fn many_files_and_many_entries_of_an_archive_need_few_descriptors() {
    const SCRIPT: &str = "import os, zipfile
os.mkdir('in')
with zipfile.ZipFile('in.zip', 'w') as archive:
    for number in range(500):
        text = f'a,b\\n{number},0\\n' if number % 2 == 0 else f'b,a\\n0,{number}\\n'
        archive.writestr(f'{number}.csv', text)
        with open(f'in/{number:03}.csv', 'w') as file:
            file.write(text)";
    let drover = Drover::default();
    output_of(Command::new("python3").args(["-c", SCRIPT]).current_dir(&*drover.home));
    for keys in [json!({"path": "in"}), json!({"path": "in.zip", "compress": "zip"})] {
        let reader = plugin("txtfilereader", keys, json!({"skipHeader": true}));
        measured(&drover, &job(reader, writer("txtfilewriter", json!({"sync": false})), json!({}))).0.succeeded();
        assert_eq!(
            Place::local(&drover.home).text(),
            (0..500).map(|number| format!("{number},0\n")).collect::<String>()
        );
    }
}

#[test]
fn a_huge_value_goes_into_parquet_with_no_further_copies() {
    const SCRIPT: &str = "import glob; from pyarrow import parquet
rows = parquet.read_table(glob.glob('out/*')[0]).to_pylist()
print([(row['a'], row['b'] and len(row['b']), row['b'] == '0123456789' * 4_000_000) for row in rows])";
    let drover = Drover::default();
    fs::write(drover.home.join("in.csv"), format!("a,b\n1,x\n2,\n3,{}\n4,y\n", "0123456789".repeat(4_000_000)))
        .unwrap();
    let source = plugin("txtfilereader", json!({"path": "in.csv", "skipHeader": true, "nullFormat": ""}), json!({}));
    let (_, reading) = measured(&drover, &counting(source.clone()));
    for compress in ["snappy", "zstd", "gzip", "none"] {
        let (run, mib) =
            measured(&drover, &job(source.clone(), writer("parquetwriter", json!({"compress": compress})), json!({})));
        run.succeeded();
        // Two copies of 38 MiB and the writer's code, but not a third.
        assert!(mib < reading + 110, "{compress} took {mib} MiB, and reading alone {reading}");
        let mut pyarrow = Command::new(super::tools_folder().join("pyarrow/bin/python"));
        let seen = output_of(pyarrow.args(["-c", SCRIPT]).current_dir(&*drover.home));
        assert_eq!(seen.trim(), "[('1', 1, False), ('2', None, False), ('3', 40000000, True), ('4', 1, False)]");
    }
    let back = drover.run(&counting(plugin("parquetreader", json!({"path": "out"}), json!({}))));
    assert_eq!(back.succeeded().count("rowsRead"), 4);
}
