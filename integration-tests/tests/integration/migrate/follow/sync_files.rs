//! Sync files in which some tables are followed, and masks on changes.

use std::process::Command;

use drover_integration_tests::{Cluster, Daemon, Finished};

use super::super::path_with_pg_dump;
use super::{Pair, contents};

pub const SHOP: &str = "
    create table orders (id int primary key, n int); create table stock (id int primary key, n int);
    create table ref_units (id int primary key, n int); create table events (id int primary key, n int);
    insert into orders values (1, 1), (2, 2); insert into stock table orders;
    insert into ref_units table orders; insert into events table orders";
pub const MIXED: &str = "
tables:
  '*': {mode: follow}
  'ref_*': {mode: overwrite}
  stock: {mode: mirror}
  events: {mode: incremental, column: id}
";
const PEOPLE: &str = "
    create table people (id int primary key, email varchar(9), phone text, name text, body text, at date);
    alter table people alter body set storage external;
    insert into people select g, 'secret' || g, 'secret', 'secret', repeat(md5(g::text), 200), now() from generate_series(1, 4) g;
    create table visits (person int, email text); alter table visits replica identity full;
    insert into visits values (1, 'secret1'), (1, 'secret1'), (2, null)";
const MASKED: &str = "
follow: catchUp
defaults: {mode: follow, mask: {email: hash}}
tables:
  '*':
  people: {mask: {id: hash, phone: null, name: {value: someone}}}
  visits: {mask: {person: hash}}
";

impl Pair {
    pub fn sync_command(&self, verb: &str, rest: &str, flags: &[&str]) -> Command {
        let file = format!("source: {}\ntarget: {}\n{rest}", self.source.url(), self.target.url());
        std::fs::write(self.user.home.join("sync.yaml"), file).unwrap();
        let mut command = self.user.command(&[verb, "sync.yaml"]);
        command.args(flags).env("PATH", path_with_pg_dump()).env("DROVER_MASK_KEY", "a key for the tests");
        command
    }

    pub fn sync(&self, verb: &str, rest: &str, flags: &[&str]) -> Finished {
        self.sync_command(verb, rest, flags).output().unwrap().into()
    }

    fn change_shop(&self, id: u32) {
        let changed = ["orders", "stock", "ref_units"].map(|table| {
            format!("insert into {table} values ({id}, 0); update {table} set n = n + 1; delete from {table} where id = {id} - 2;")
        });
        self.source.sql(&format!("{} insert into events values ({id}, 0)", changed.concat()));
    }
}

#[test]
fn each_run_of_a_mixed_file_brings_every_table_up_to_date_in_its_own_mode() {
    let (pair, file) = (Pair::with(SHOP), format!("follow: catchUp{MIXED}"));
    let checked = pair.sync("check", &file, &[]).succeeded();
    assert_eq!(checked.stdout.matches("The job is valid").count(), 2, "{checked:?}");
    for id in 3..6 {
        pair.sync("run", &file, &[]).succeeded();
        pair.assert_equal();
        pair.sync("verify", &file, &[]).succeeded();
        pair.change_shop(id);
    }
    assert_eq!(pair.source.sql("select tablename from pg_publication_tables"), "orders");
    pair.sync("run", &format!("follow: release{MIXED}"), &[]).succeeded();
    assert_eq!(pair.kept(), "0|0");
}

#[test]
fn only_the_followed_tables_of_a_mixed_file_are_cut_over_and_no_later_run_writes_the_others() {
    let (pair, nightly) = (Pair::with(SHOP), format!("follow: catchUp{MIXED}"));
    let (cutover, alone) = (format!("follow: cutover{MIXED}"), ["-p", "sync.part=followed"]);
    pair.sync("run", &nightly, &[]).succeeded();
    pair.sync("run", &cutover, &[]).failed_with(&["tables that are not followed", "sync.part=followed"]);
    pair.sync("run", &nightly.replace("'*'", "orders"), &[]).failed_with(&["run the old job with --release"]);
    assert!(pair.sync("run", &cutover, &alone).succeeded().stderr.contains("cutover  done"));
    assert_eq!(pair.kept(), "0|0");
    pair.target.sql("insert into stock values (9999, 0)");
    for file in [nightly.as_str(), MIXED] {
        pair.sync("run", file, &[]).failed_with(&["already made its cutover", "In a sync file"]);
        pair.sync("run", file, &["-p", "sync.part=others"]).failed_with(&["no job here follows it"]);
    }
    pair.sync("run", &cutover, &["-p", "sync.part=others"]).failed_with(&["only for the followed tables"]);
    assert_eq!(pair.target.sql("select max(id) from stock"), "9999");
}

#[test]
fn a_mixed_file_is_submitted_only_as_far_as_its_followed_tables_catch_up() {
    let (pair, mut cluster) = (Pair::with(SHOP), Cluster::start(1));
    cluster.add_worker(2, None);
    pair.target.sql("create table orders (id int primary key, n int); insert into orders values (9999, 0)");
    let (path, source, target) = (cluster.user.home.join("sync.yaml"), pair.source.url(), pair.target.url());
    std::fs::write(&path, format!("source: {source}\ntarget: {target}\nfollow: catchUp{MIXED}")).unwrap();
    let submitted: Finished = cluster.command(&["submit", path.to_str().unwrap()]).output().unwrap().into();
    submitted.failed_with(&["already has rows", "In a sync file"]);
    assert_eq!(cluster.call(&["jobs", "--json"]).stdout.lines().count(), 1);
}

#[test]
fn a_table_that_both_jobs_would_take_or_neither_is_refused_before_any_is_written() {
    let pair = Pair::with(
        r#"create schema z; create table stock (id int primary key); create table z.stock (id int primary key);
        create table "Users" (id int primary key); insert into z.stock values (1);
        create table u (id int primary key); create table uc (primary key (id)) inherits (u);
        create table parts (id int primary key) partition by list (id); create table ref_1 partition of parts default;
        create table ref_2 (id int primary key)"#,
    );
    let file = |entry: &str| format!("follow: catchUp\ntables:\n  '*': {{mode: follow}}\n  {entry}");
    for (entry, problem) in [
        ("stock: {mode: mirror}", "z.stock would be neither followed nor copied"),
        ("'ref_*': {mode: mirror}", "ref_1 would be neither followed nor copied"),
        ("users: {mode: mirror}", "write it as Users"),
        ("u: {mode: mirror}", "u is read with the rows of uc"),
        ("ref_2: {mode: overwrite, to: stock}", "would be written to the table of stock"),
        ("gone: {mode: mirror, mask: {id: hash}}", "has masks, but names no table"),
    ] {
        pair.sync("run", &file(entry), &[]).failed_with(&[problem]);
        assert!(!pair.has_tables() && pair.kept() == "0|0", "{entry}");
    }
    pair.sync("run", &file("public.stock: {mode: mirror}"), &[]).succeeded();
    pair.assert_equal();
}

#[test]
fn the_keys_of_a_pattern_that_is_not_followed_apply_only_to_its_own_tables() {
    let pair = Pair::with(&format!("{SHOP}; alter table ref_units add email text default 'secret'"));
    let entry = "'ref_*': {mode: overwrite, where: id = 1, mask: {email: {value: x}}}";
    pair.sync("run", &format!("follow: catchUp\ntables:\n  '*': {{mode: follow}}\n  {entry}"), &[]).succeeded();
    assert_eq!(pair.target.sql("select email, (select count(*) from orders) from ref_units"), "x|2");
}

#[test]
fn a_mask_that_misses_a_child_of_its_table_is_refused_at_the_start_and_later() {
    let child = |name: &str| {
        format!("create table {name} (primary key (id)) inherits (u); insert into {name} values (1, 'secret')")
    };
    let pair = Pair::with(&format!("create table u (id int primary key, email text); {}", child("uc")));
    let file = "follow: catchUp\ndefaults: {mode: follow}\ntables:\n  '*':\n  u: {mask: {email: hash}}\n";
    pair.sync("run", file, &[]).failed_with(&["misses the rows that public.u has in public.uc"]);
    pair.run(&["--mask", "u.email=null"]).failed_with(&["misses the rows"]);
    let file = format!("{file}  uc: {{mask: {{email: hash}}}}");
    pair.sync("run", &file, &[]).succeeded();
    pair.write(&[&child("late")]);
    pair.sync("run", &file, &[]).failed_with(&["misses the rows that public.u has in public.late"]);
    assert!(!contents(&pair.target).contains("secret"));
}

#[test]
fn the_other_tables_of_a_mixed_file_are_refreshed_while_its_follower_runs() {
    let pair = Pair::with(SHOP);
    let mut follower = Daemon::start(&mut pair.sync_command("run", MIXED, &[]), &pair.user.home.join("follow.log"));
    // The report of the other tables.
    follower.wait_for_log("mirror");
    pair.wait_until_equal(&mut follower);
    pair.change_shop(3);
    pair.sync("run", MIXED, &["-p", "sync.part=others"]).succeeded();
    pair.wait_until_equal(&mut follower);
    drop(follower);
    pair.sync("run", &format!("follow: release{MIXED}"), &[]).succeeded();
    assert_eq!(pair.kept(), "0|0");
}

#[test]
fn changes_are_masked_just_as_a_fresh_copy_is() {
    let pair = Pair::with(PEOPLE);
    pair.sync("run", MASKED, &[]).succeeded();
    pair.write(&[
        "insert into people values (70001, 'secret', 'secret', 'secret', 'short'); insert into visits values (3, 'secret3')",
        "update people set email = 'secret9', phone = 'secret9' where id = 1; update people set id = 50 where id = 2",
        "delete from people where id = 3; update visits set email = 'secret2' where person = 2",
        "delete from visits where ctid = (select min(ctid) from visits where person = 1)",
        "create table late (email text primary key); insert into late values ('secret1')",
    ]);
    pair.sync("run", MASKED, &[]).succeeded();
    let fresh = Pair { source: pair.source.clone(), ..Pair::with("") };
    fresh.sync("run", &MASKED.replace("follow: catchUp", "").replace("mode: follow,", ""), &[]).succeeded();
    assert_eq!(contents(&pair.target), contents(&fresh.target));
    assert_eq!(
        pair.target.sql("select count(*), count(*) filter (where p::text like '%secret%') from people p"),
        "4|0"
    );
    pair.sync("verify", MASKED, &[]).succeeded();
}

#[test]
fn a_masked_column_or_table_that_is_renamed_stops_the_job_for_good() {
    for rename in ["alter table people rename phone to mobile", "alter table people rename to folk"] {
        let pair = Pair::with(PEOPLE);
        pair.sync("run", MASKED, &[]).succeeded();
        pair.write(&[rename]);
        pair.target.sql(rename);
        pair.sync("run", MASKED, &[]).failed_with(&["may no longer hide", "`follow: release`"]);
        assert!(!contents(&pair.target).contains("secret"), "{rename}");
    }
}
