//! MySQL to MySQL: views, routines, triggers and events.

use drover_integration_tests::servers::mysql::{Database, Flavor, PASSWORD};

use super::migrate;
use super::mysql::url;

/// `DB` stands for the database's name.
const SHOP: &str = r#"
    create table orders (id int primary key, note varchar(20), total int);
    create table log (line varchar(30));
    insert into orders values (1, 'first', 10);
    create function taxed(n int) returns varchar(20) deterministic return concat(n * 2, '🙂');
    create view z_base as select o.id, taxed(o.total) as gross from orders o left join log on line = note;
    create view a_top as select id, gross, 'é' as mark, (select count(*) from log) as logged from z_base;
    create view abroad as select orders.id from orders join information_schema.engines on engine = 'InnoDB';
    create trigger DB.second before insert on DB.orders for each row set new.note = concat(new.note, '2');
    create trigger first before insert on orders for each row precedes second set new.note = concat(new.note, '1');
    create event nightly on schedule every 1 day starts '2037-01-01' do delete from DB.log;
    set sql_mode = 'ANSI_QUOTES,PIPES_AS_CONCAT';
    delimiter //
    create trigger logged after insert on orders for each row begin insert into DB."log" values ('new ' || new.id); end//
    create procedure buy(n int) begin declare note varchar(9) default 'a;' || 'b'; insert into orders values (n, note, n); end//
"#;
const APPLICATION: &str = "call buy(5); select * from orders; select * from log; select * from a_top order by id; select count(*) from abroad;
    select event_name, status, starts from information_schema.events where event_schema = database()";

pub fn trust_programs(flavor: Flavor) {
    flavor.shared().system.sql("set global log_bin_trust_function_creators = 1");
}

fn shop(flavor: Flavor) -> Database {
    let database = flavor.shared().database();
    database.sql(&SHOP.replace("DB", &database.name));
    database
}

fn administrator(database: &Database) -> Database {
    database.sql(&format!("create user if not exists boss identified by '{PASSWORD}'; grant all on *.* to boss"));
    database.as_user("boss")
}

#[test]
fn the_application_finds_its_views_routines_triggers_and_events_in_every_release() {
    use Flavor::*;
    for (from, to) in [(MariaDb, MariaDb), (MariaDb, Mysql96), (Mysql57, Mysql), (Mysql, MariaDb), (Mysql96, Mysql57)] {
        let (source, target) = (shop(from), to.shared().database());
        let (ours, theirs) = (url(&administrator(&source)), url(&administrator(&target)));
        let run = migrate(&ours, &theirs, &["--verify"]).succeeded();
        assert!(!run.stderr.contains("since only tables are"), "{}", run.stderr);
        assert_eq!(target.sql("select count(*) from log"), "0", "the copy fired a trigger");
        let done = target.sql(APPLICATION);
        assert_eq!(source.sql("select count(*) from log"), "0", "the target wrote to the source");
        assert_eq!(done, source.sql(APPLICATION), "{from:?} to {to:?}");
        assert!(done.contains("5|a;b12|5\nnew 5\n1|20🙂|é|1"), "{done}");

        migrate(&ours, &theirs, &["--verify", "--overwrite"]).succeeded();
        let again = APPLICATION.replace("(5)", "(6)");
        assert_eq!(target.sql(&again), source.sql(&again), "{from:?} to {to:?}");
        assert_eq!(target.sql("show tables"), source.sql("show tables"));
    }
}

#[test]
fn a_program_that_cannot_be_read_or_made_is_named_before_anything_is_changed() {
    trust_programs(Flavor::Mysql);
    let (source, target) = (shop(Flavor::MariaDb), Flavor::Mysql.shared().database());
    let (ours, theirs) = (url(&administrator(&source)), url(&target));
    let refused = |from: &str, flags: &[&str], phrases: &[&str]| {
        migrate(from, &theirs, &[flags, &["--dry-run"]].concat()).failed_with(phrases);
        let left = "show tables; select routine_name from information_schema.routines where routine_schema = database(); show events";
        assert_eq!(target.sql(left), "");
    };
    refused(&url(&source.read_only()), &[], &["view a_top", "SHOW VIEW"]);
    refused(&ours, &[], &["function taxed", "another definer", "--no-owner"]);
    source.sql("create view own as select sys_guid() as id; create table gone (id int); create view stale as select id from gone; drop table gone");
    refused(&ours, &["--no-owner"], &["view own", "sys_guid", "--exclude"]);

    let run = migrate(&ours, &theirs, &["--no-owner", "--exclude", "own", "--exclude", "nightly"]).succeeded();
    assert!(run.stderr.contains("cannot run them either: view stale"), "{}", run.stderr);
    assert_eq!(target.sql("call buy(2); select gross from a_top where id = 2; show events"), "4🙂");
}

#[test]
fn a_part_of_a_database_takes_the_triggers_of_its_tables_and_the_routines_that_it_calls() {
    let (source, target) = (shop(Flavor::MariaDb), Flavor::MariaDb.shared().database());
    let flags = ["--no-owner", "--include", "orders", "--include", "log", "--include", "z_base"];
    migrate(&url(&administrator(&source)), &url(&target), &flags).succeeded();
    let made = "select routine_name from information_schema.routines where routine_schema = database(); show tables;
        select count(*) from information_schema.triggers where trigger_schema = database(); show events";
    assert_eq!(target.sql(made), "taxed\nlog\norders\nz_base\n3");

    let target = Flavor::MariaDb.shared().database();
    let run = migrate(&url(&administrator(&source)), &url(&target), &["--no-owner", "--exclude", "log"]).succeeded();
    assert!(run.stderr.contains("need what is left out: view a_top, view z_base"), "{}", run.stderr);
}

#[test]
fn the_database_keeps_its_default_collation_and_an_enum_its_empty_label() {
    let source = Flavor::Mysql57.with(
        "alter database collate utf8mb4_unicode_ci; create table t (e enum('', 'a')); insert into t values (''), ('a')",
    );
    let target = Flavor::Mysql.shared().database();
    migrate(&url(&source), &url(&target), &["--verify"]).succeeded();
    assert_eq!(
        target.sql("select @@collation_database, group_concat(e + 0 order by e) from t"),
        "utf8mb4_unicode_ci|1,2"
    );
}

#[test]
fn views_with_subqueries_sequences_and_oracles_routines_arrive() {
    let source = Flavor::MariaDb.with(
        "create table t (id int, day date); insert into t values (1, '2020-01-01'); create table u (id int); create sequence q;
         create view shadow as with u (k) as (select id from t), shadow as (select k from u) select k from shadow;
         create view above as select k, extract(year from day) y, nextval(q) n from shadow, t;
         set sql_mode = oracle;\ndelimiter //
         create package pack as function f return int; end pack//
         create package body pack as function f return int as begin return 4; end; end pack//",
    );
    let target = Flavor::MariaDb.shared().database();
    for flags in [&[][..], &["--overwrite"]] {
        migrate(&url(&administrator(&source)), &url(&administrator(&target)), flags).succeeded();
        assert_eq!(target.sql("select k, y, n > 0 from above; set sql_mode = oracle; select pack.f()"), "1|2020|1\n4");
    }
    assert_eq!(source.sql("select nextval(q)"), "1");
}
