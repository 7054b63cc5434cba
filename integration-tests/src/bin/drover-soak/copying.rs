//! Copies a changing table again and again.

use drover_integration_tests::live_table::{LiveTable, ROWS};
use drover_integration_tests::servers::postgres::Postgres;

use crate::faults::{COMMON, Fault, Soak};

pub fn run(soak: &mut Soak, total: u32) -> String {
    let mut target = Postgres::start(&[]);
    let table = LiveTable::between(Postgres::shared(), &target);
    let mut job = table.job(6);
    job["job"]["setting"]["speed"]["channel"] = 4.into();
    job["job"]["content"][0]["reader"]["parameter"]["splitFactor"] = 10.into();
    let faults = [&COMMON[..], &["before-grant", "after-grant", "after-commit"].map(Fault::KillWorkerAt)].concat();

    let (mut jobs, mut retries) = (0, 0);
    while soak.count() < total {
        soak.job = soak.cluster.submit(&job);
        soak.harass(total, &faults, |fault| {
            if fault == Fault::CrashTarget {
                target.crash();
                return true;
            }
            let readers = "from pg_stat_activity where query ilike '%copy (%' and pid <> pg_backend_pid()";
            table.source.sql(&format!("select count(pg_terminate_backend(pid)) {readers}")) != "0"
        });
        let run = soak.cluster.finish(&soak.job).succeeded();
        assert_eq!(run.count("rowsWritten"), ROWS);
        table.assert_copied_once();
        table.empty_target();
        jobs += 1;
        retries += run.report()["splits"]["retries"].as_u64().unwrap();
        eprintln!("job {jobs} is exact; {} faults so far", soak.count());
    }
    format!("every copy of {jobs} was exact, and {retries} splits were tried again")
}
