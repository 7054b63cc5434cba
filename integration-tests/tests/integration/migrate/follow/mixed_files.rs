//! What the two jobs of a sync file must know of each other: a masked table's new name, and a cutover.

use drover_integration_tests::process::wait_for;
use drover_integration_tests::{Cluster, Daemon, Drover, Finished};

use super::sync_files::{MIXED, SHOP};
use super::{Pair, contents};

const USERS: &str = "create table orders (id int primary key, n int);
    create table users (id int primary key, email text, name text, born date); insert into users values (1, 'secret')";
const OTHERS: [&str; 2] = ["-p", "sync.part=others"];
const SWAP: &str = "alter table users rename to folk; create table users (like folk including all)";

fn file(goal: &str, entry: &str) -> String {
    format!("follow: {goal}\ntables:\n  '*': {{mode: follow}}\n  {entry}")
}

#[test]
fn a_running_follower_stops_before_it_copies_a_masked_table_of_the_other_job() {
    for (entry, change, problem) in [
        ("users: {mode: mirror, mask: {email: hash}}", "alter table users rename to folk", "names no table"),
        ("users: {mode: mirror, exclude: [email]}", SWAP, "has no mask for email"),
        ("'us*': {mode: mirror, mask: {email: null}}", SWAP, "has no mask for email"),
    ] {
        let (pair, file) = (Pair::with(USERS), file("forever", entry));
        let mut command = pair.sync_command("run", &file, &[]);
        let mut follower = Daemon::start(&mut command, &pair.user.home.join("follow.log"));
        follower.wait_for_log("mirror");
        pair.write(&["insert into orders values (1, 1)"]);
        follower.wait_until(|| pair.target.sql("select count(*) from orders") == "1");
        pair.write(&[change]);
        assert!(!follower.wait_for_exit().success() && follower.log().contains(problem), "{}", follower.log());
        pair.sync("run", &file, &[]).failed_with(&[problem]);
        assert!(!contents(&pair.target).contains("secret"), "{entry}");
    }
}

#[test]
fn a_copy_of_a_masked_table_stops_the_follower_and_other_new_tables_do_not() {
    let (pair, file) = (Pair::with(USERS), file("catchUp", "users: {mask: {email: hash}}"));
    pair.sync("run", &file, &[]).succeeded();
    pair.write(&["create table leads (id int primary key, email text); insert into leads values (1, 'public')"]);
    pair.sync("run", &file, &[]).succeeded();
    assert_eq!(pair.target.sql("select email from leads"), "public");
    pair.write(&["create table users_new (like users including all); insert into users_new table users"]);
    pair.sync("run", &file, &[]).failed_with(&["users_new", "or a copy of it"]);
    assert!(!contents(&pair.target).contains("secret"));
}

#[test]
fn a_table_that_is_renamed_together_with_its_masked_column_stops_the_follower() {
    let (pair, file) = (Pair::with(USERS), "follow: catchUp\ntables: {'*': {mode: follow, mask: {email: hash}}}");
    pair.sync("run", file, &[]).succeeded();
    pair.write(&["alter table users rename email to mail; alter table users rename to folk"]);
    pair.target.sql("drop table users");
    pair.sync("run", file, &[]).failed_with(&["may no longer hide"]);
    assert!(!contents(&pair.target).contains("secret"));
}

#[test]
fn a_follower_does_not_go_on_under_another_secret() {
    let (pair, file) = (Pair::with(USERS), file("catchUp", "users: {mask: {id: hash}}"));
    pair.sync("run", &file, &[]).succeeded();
    let mut command = pair.sync_command("run", &file, &[]);
    let changed: Finished = command.env("DROVER_MASK_KEY", "another secret, long enough").output().unwrap().into();
    changed.failed_with(&["changed in the reader's maskKey"]);
    pair.sync("run", &file, &[]).succeeded();
}

#[test]
fn the_other_tables_are_written_beside_a_first_follower_but_not_where_that_is_unknown() {
    let pair = Pair::with(SHOP);
    let mut command = pair.sync_command("run", MIXED, &["-p", "sync.part=followed"]);
    let mut follower = Daemon::start(&mut command, &pair.user.home.join("follow.log"));
    follower.wait_until(|| pair.has_tables());
    wait_for("a run of the other tables", || (pair.sync("run", MIXED, &OTHERS).code == Some(0)).then_some(()));
    pair.wait_until_equal(&mut follower);
    let elsewhere = Pair { source: pair.source.clone(), target: pair.target.clone(), user: Drover::default() };
    elsewhere.sync("run", MIXED, &OTHERS).failed_with(&["orders", "another machine"]);
}

#[test]
fn a_cluster_writes_no_other_table_once_a_cutover_has_begun() {
    let (pair, mut cluster) = (Pair::with(SHOP), Cluster::start(1));
    cluster.add_worker(2, None);
    let submit = |goal: &str, part: &str| -> Finished {
        let (path, source, target) = (cluster.user.home.join("sync.yaml"), pair.source.url(), pair.target.url());
        std::fs::write(&path, format!("source: {source}\ntarget: {target}\nfollow: {goal}{MIXED}")).unwrap();
        cluster.call(&["submit", path.to_str().unwrap(), "--wait", "-p", &format!("sync.part={part}")])
    };
    submit("catchUp", "followed").succeeded();
    submit("catchUp", "others").succeeded();
    pair.target.sql("insert into stock values (9999, 0)");
    pair.write(&["create index late on orders (n)"]);
    submit("cutover", "followed").failed_with(&["the index public.late is new", "run --cutover again"]);
    submit("catchUp", "others").failed_with(&["no job here follows it"]);
    submit("release", "followed").succeeded();
    submit("catchUp", "others").failed_with(&["no job here follows it"]);
    assert_eq!(pair.target.sql("select max(id) from stock"), "9999");
}
