//! Masks, and the ways by which a true value might still get out.

use drover_integration_tests::Drover;
use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres::{Database, Postgres};

use super::{Sync, finish, mysql_url};

const PEOPLE: &str = "create table people (id int primary key, email varchar(40), code char(4), born date, name varchar(9));
    create table visits (person bigint, email text);
    insert into people values (70001, 'ann@secret.example', 'WXYZ', '1990-01-02', 'Ann'), (70002, null, 'WXYZ', null, 'Bob');
    insert into visits values (70001, 'ann@secret.example')";
const MASKED: &str = "defaults: {mask: {email: hash}, mode: mirror}
tables:
  people: {mask: {id: hash, code: hash, born: null, name: {value: someone}}}
  visits: {mode: overwrite, mask: {person: hash}}
";

#[test]
fn a_hash_fits_its_column_and_is_the_same_in_every_table_and_system() {
    let (postgres, mysql) = (Database::with(PEOPLE), Flavor::MariaDb.with(PEOPLE));
    let copies = [postgres.url(), mysql_url(&mysql)].map(|source| {
        let target = Postgres::shared().database();
        let sync = Sync::between(&source, &target.url());
        (0..2).for_each(|_| drop(sync.call("run", MASKED, &["--verify"]).succeeded()));
        let joined = "select length(p.email), length(code), born, name, id in (70001, 70002) from people p \
            join visits v on person = id and v.email = p.email";
        assert_eq!(target.sql(joined), "16|4||someone|f");
        target.sql("select * from people order by email")
    });
    assert_eq!(copies[0], copies[1]);
    assert!(!copies[0].contains("secret") && !copies[0].contains("WXYZ"), "{}", copies[0]);
}

#[test]
fn a_mask_that_cannot_work_is_refused() {
    let (source, target) = (Database::with(PEOPLE), Postgres::shared().database());
    let sync = Sync::between(&source.url(), &target.url());
    for (job, problem) in [
        ("tables: {people: {mask: {emial: hash}}}", "mask names emial"),
        ("defaults: {mask: {phone: null}}\ntables: ['*']", "defaults: mask names phone"),
        ("tables: {people: {masks: {email: hash}}}", "did you mean mask?"),
        ("tables: {people: {mask: {email: hsah}}}", "must be hash, null"),
        ("tables: {people: {mask: {born: hash}}}", "hash takes text"),
        ("tables: {people: {mask: {id: null}}}", "part of the key"),
        ("tables: {people: {mask: {code: {value: too long}}}}", "longer than 4"),
        ("tables: {people: {mode: incremental, column: id, mask: {id: hash}}}", "watermark shows"),
    ] {
        sync.run(job).failed_with(&[problem]);
    }
    finish(sync.command("run", MASKED).env_remove("DROVER_MASK_KEY")).failed_with(&["DROVER_MASK_KEY"]);
    assert_eq!(target.sql("select count(*) from pg_tables where schemaname = 'public'"), "0");
}

#[test]
fn a_tables_own_entry_keeps_the_masks_of_a_pattern() {
    let (source, target) = (Database::with(PEOPLE), Postgres::shared().database());
    let job = "tables: {visits: {mode: append}, '*': {mask: {EMAIL: null}}}";
    Sync::between(&source.url(), &target.url()).run(job).succeeded();
    assert_eq!(target.sql("select count(email) from visits"), "0");
}

#[test]
fn no_dirty_row_difference_or_error_shows_a_masked_value() {
    let source = Database::with(PEOPLE);
    let target = Database::with("create table visits (person bigint check (person < 0), email text)");
    let sync = Sync::between(&source.url(), &target.url());
    let job = "errorLimit: 5\ntables: {visits: {mask: {email: hash}}}";
    let runs = [sync.run(job).succeeded(), sync.call("verify", job, &["--json"]).failed_with(&["missing"])];
    let failed =
        sync.run("tables: {visits: {where: 'email::int > 0', mask: {email: hash}}}").failed_with(&["not shown"]);

    std::fs::write(sync.user.home.join("in.csv"), "person,email\n-1,a@secret.example\n-2,b@secret.example,more\n")
        .unwrap();
    let from_file = Sync { ends: format!("source: in.csv\ntarget: {}\n", target.url()), ..sync };
    let loaded = from_file.run(job).succeeded();
    for run in runs.iter().chain([&loaded]) {
        let rows = from_file.user.dirty_rows(run);
        assert!(rows.len() == 1 && !format!("{rows:?}{run:?}").contains("secret"), "{rows:?}");
    }
    assert!(!failed.stderr.contains("secret"), "{}", failed.stderr);
}

#[test]
fn a_migration_masks_its_rows_and_keeps_their_foreign_keys() {
    let link =
        "; alter table visits modify person int; alter table visits add foreign key (person) references people (id)";
    let source = Flavor::MariaDb.with(&format!("{PEOPLE}{link}"));
    let (target, user) = (Postgres::shared().database(), Drover::default());
    let migrate = |flags: &[&str]| {
        let mut command = user.command(&["migrate", &mysql_url(&source), &target.url().replace(":pg-s3cret", "")]);
        finish(command.args(flags).envs([("DROVER_MASK_KEY", super::MASK_KEY), ("PGPASSWORD", "pg-s3cret")]))
    };
    migrate(&["--mask", "visits.name=null"]).failed_with(&["mask names visits.name"]);
    migrate(&["--mask", "id=null"]).failed_with(&["NOT NULL"]);
    let masks = ["email=hash", "people.id=hash", "vis*.person=hash", "name=value:someone"].map(|mask| ["--mask", mask]);
    migrate(&[masks.as_flattened(), &["--verify"]].concat()).succeeded();
    let joined =
        "select length(p.email), name, id = 70001 from people p join visits v on person = id and v.email = p.email";
    assert_eq!(target.sql(joined), "16|someone|f");
}

#[test]
fn a_changed_mask_reaches_old_rows_or_stops_the_job() {
    let (source, target) = (Database::with(PEOPLE), Postgres::shared().database());
    source.sql("alter table people add n int default 1");
    let sync = Sync::between(&source.url(), &target.url());
    let people = |masks: &str| format!("tables: {{people: {{mode: incremental, column: n, mask: {{{masks}}}}}}}");
    sync.run(&people("email: hash, code: hash")).succeeded();
    let first = target.sql("select max(email) from people");
    source.sql("alter table people alter code type varchar(8)");
    sync.run(&people("email: hash, code: hash")).succeeded();
    assert_eq!(target.sql("select min(length(code)) from people"), "8");
    let mut command = sync.command("run", &people("email: hash, code: hash"));
    finish(command.env("DROVER_MASK_KEY", "another secret, long enough")).succeeded();
    assert_ne!(target.sql("select max(email) from people"), first);
    sync.run(&people("email: hash, id: hash")).failed_with(&["masks of its key"]);

    let visits = "tables: {visits: {mode: incremental, column: person}}";
    let masked = visits.replace("person", "person, mask: {email: null}");
    let to_files = Sync::between(&source.url(), "lake/");
    for sync in [&sync, &to_files] {
        sync.run(visits).succeeded();
        sync.run(&masked).failed_with(&["twice"]);
    }
    to_files.run(&masked.replace("mask:", "to: masked, mask:")).succeeded();
}

#[test]
fn a_renamed_column_does_not_escape_a_shared_mask() {
    let (source, target) = (Database::with(PEOPLE), Postgres::shared().database());
    let (sync, job) =
        (Sync::between(&source.url(), &target.url()), "tables: {'*': {mode: append, mask: {email: null}}}");
    sync.run(job).succeeded();
    source.sql("alter table visits rename email to mail");
    sync.run(job).failed_with(&["mail is new there and has no mask"]);
}

#[test]
fn a_renamed_column_does_not_escape_a_shared_exclusion() {
    let copy = Postgres::shared().database();
    for target in [copy.url(), "{path: lake/, fileType: csv}".to_owned()] {
        let source = Database::with(PEOPLE);
        let sync = Sync::between(&source.url(), &target);
        let job = |excluded: &str| format!("defaults: {{mode: overwrite, exclude: [{excluded}]}}\ntables: ['*']");
        sync.run(&job("email")).succeeded();
        source.sql("alter table people add note text; alter table visits rename email to address");
        for _ in 0..2 {
            sync.run(&job("email")).failed_with(&["visits may have renamed email", "mask or exclude address"]);
        }
        sync.run(&job("email, address")).succeeded();
        source.sql("alter table visits drop address, add seen date");
        sync.run(&job("email")).failed_with(&["visits may have renamed address", "list it in `harmless`"]);
        sync.run(&job("email").replace("mode:", "harmless: seen, mode:")).succeeded();
        sync.run(&job("email")).succeeded();
    }
    assert_eq!(copy.sql("select to_json(visits) from visits"), r#"{"person":70001,"seen":null}"#);
}

#[test]
fn the_report_names_an_excluded_column_whose_values_stay_in_the_target() {
    let (source, target) = (Database::with(PEOPLE), Postgres::shared().database());
    let sync = Sync::between(&source.url(), &target.url());
    sync.run("tables: {people: {mode: mirror}}").succeeded();
    let run = sync.call("run", "tables: {people: {mode: mirror, exclude: email}}", &[]).succeeded();
    assert!(
        run.stderr.contains("the target keeps the values it has") && run.stderr.contains("people.email"),
        "{}",
        run.stderr
    );
}

#[test]
fn a_new_column_of_the_old_name_does_not_hide_a_renaming() {
    let (source, target) = (Database::with(PEOPLE), Postgres::shared().database());
    let (sync, job) =
        (Sync::between(&source.url(), &target.url()), "tables: {visits: {mode: append, mask: {email: hash}}}");
    sync.run(job).succeeded();
    source.sql("alter table visits rename email to mail; alter table visits add email text");
    sync.run(job).failed_with(&["may have renamed email", "mask or exclude mail"]);

    let source = Flavor::MariaDb.with(PEOPLE);
    let sync = Sync::between(&mysql_url(&source), &Postgres::shared().database().url());
    sync.run(job).succeeded();
    source.sql("alter table visits add amount int after person");
    sync.run(job).succeeded();
}

#[test]
fn an_unfinished_run_lets_no_hidden_column_through() {
    let source =
        Database::with("create table a (id int primary key, email text, n int); create table b (like a including all)");
    let target = Postgres::shared().database();
    let sync = Sync::between(&source.url(), &target.url());
    let job = |excluded: &str| {
        format!("channels: 1\ndefaults: {{mode: incremental, column: id, exclude: [{excluded}]}}\ntables: [a, b]")
    };
    sync.run(&job("email")).succeeded();
    target.sql("alter table b add constraint small check (n < 5)");
    source.sql("insert into a values (1, 'secret', 1), (2, 'secret', 1); insert into b values (1, 'secret', 9)");
    sync.run(&job("email")).failed_with(&["small"]);
    target.sql("alter table b drop constraint small");
    sync.run(&job("email, n")).failed_with(&["is unfinished, and would copy n as it is"]);
    source.sql("alter table b rename email to mail");
    sync.run(&job("email")).failed_with(&["b may have renamed email"]);
    assert_eq!(target.sql("table b"), "1|9");
}

#[test]
fn rows_are_not_merged_on_a_hash_that_may_repeat() {
    let (source, target) = (Database::with("create table t (code char(5) primary key)"), Postgres::shared().database());
    let sync = Sync::between(&source.url(), &target.url());
    sync.run("tables: {t: {mode: upsert, mask: {code: hash}}}").failed_with(&["hashes of 5 letters may repeat"]);
    sync.run("tables: {t: {mode: mirror, mask: {code: hash}}}").succeeded();
}
