//! Sync files in which some tables are followed, and masks on changes.

use std::process::Command;

use drover_integration_tests::{Daemon, Finished};

use super::super::path_with_pg_dump;
use super::{Pair, contents};

const SHOP: &str = "
    create table orders (id int primary key, n int); create table stock (id int primary key, n int);
    create table ref_units (id int primary key, n int); create table events (id int primary key, n int);
    insert into orders values (1, 1), (2, 2); insert into stock table orders;
    insert into ref_units table orders; insert into events table orders";
const MIXED: &str = "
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
    fn sync_command(&self, verb: &str, rest: &str, flags: &[&str]) -> Command {
        let file = format!("source: {}\ntarget: {}\n{rest}", self.source.url(), self.target.url());
        std::fs::write(self.user.home.join("sync.yaml"), file).unwrap();
        let mut command = self.user.command(&[verb, "sync.yaml"]);
        command.args(flags).env("PATH", path_with_pg_dump()).env("DROVER_MASK_KEY", "a key for the tests");
        command
    }

    fn sync(&self, verb: &str, rest: &str, flags: &[&str]) -> Finished {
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
    pair.sync("run", &format!("follow: cutover{MIXED}"), &[]).succeeded();
    pair.assert_equal();
    assert_eq!(pair.kept(), "0|0");
}

#[test]
fn the_other_tables_of_a_mixed_file_are_refreshed_while_its_follower_runs() {
    let pair = Pair::with(SHOP);
    let mut follower = Daemon::start(&mut pair.sync_command("run", MIXED, &[]), &pair.user.home.join("follow.log"));
    follower.wait_until(|| pair.target.sql("select to_regclass('orders') is not null") == "t");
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
        pair.sync("run", MASKED, &[]).failed_with(&["may no longer hide"]);
        assert!(!contents(&pair.target).contains("secret"), "{rename}");
    }
}
