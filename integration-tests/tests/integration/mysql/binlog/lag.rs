//! A follower's lag, on a cluster: in the metrics, and on the console.

use drover_integration_tests::browser::{Browser, http_client};
use drover_integration_tests::row_log::{self, url};
use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::{Cluster, Daemon, wait_for};

use super::Pair;

#[test]
fn a_target_that_is_held_up_shows_as_lag_in_the_metrics_and_the_console() {
    let pair = Pair::on(
        row_log::shared(Flavor::MariaDb),
        "create table items (id int primary key); insert into items values (1)",
    );
    let mut cluster = Cluster::start_with(1, &["--http", "127.0.0.1:0"]);
    cluster.add_worker(2, None);
    let mut follow = cluster.command(&["migrate", &url(&pair.source), &url(&pair.target), "--follow", "--on-cluster"]);
    let client = Daemon::start(&mut follow, &pair.user.home.join("log"));
    let id =
        wait_for("the job's id", || Some(client.log().split_once("Submitted job ")?.1.split_once('\n')?.0.to_owned()));
    cluster.wait_until(&id, "following", |job| job["stage"] == "follow");
    let address = cluster.coordinators[0].http_address();
    let metric = |name: &str| -> Option<f64> {
        let text = http_client().get(format!("http://{address}/metrics")).send().ok()?.text().ok()?;
        text.lines()
            .find_map(|line| line.strip_prefix(&format!("drover_follow_{name}{{job_id=\"{id}\"}} "))?.parse().ok())
    };

    let lock = format!("'{}'", pair.target.name);
    pair.target.sql(&format!("xa start {lock}; delete from items; xa end {lock}; xa prepare {lock}"));
    pair.source.sql("update items set id = 2");
    wait_for("lag", || (metric("lag_seconds")? > 1.0 && metric("lag_bytes")? > 0.0).then_some(()));
    pair.target.sql(&format!("xa rollback {lock}"));
    wait_for("no lag", || (metric("lag_seconds")? == 0.0 && metric("changes_per_second")? == 0.0).then_some(()));

    let browser = Browser::open(&format!("http://{address}/#/jobs/{id}"));
    browser.wait_for_text("#following", "Changes applied\n1");
    browser.click("#language");
    browser.wait_for_text("#following", "延迟");
    assert_eq!(browser.faults(), Vec::<String>::new());
}
