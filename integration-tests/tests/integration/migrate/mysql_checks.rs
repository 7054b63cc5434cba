//! What a migration from MySQL keeps as it is among releases, and what it finds out before it changes the target.

use drover_integration_tests::servers::mysql::{Database, Flavor, PASSWORD};
use drover_integration_tests::servers::postgres::{self, Postgres};

use super::migrate;
use super::mysql::url;

const OLD: &str = "create table t (id int primary key); insert into t values (7)";

#[track_caller]
fn assert_refused_untouched(source: &Database, target: &Database, phrases: &[&str]) {
    let state = || target.sql("show tables; show create table t; select * from t");
    let before = state();
    for flags in [&["--overwrite", "--dry-run"][..], &["--overwrite"]] {
        migrate(&url(source), &url(target), flags).failed_with(phrases);
    }
    assert_eq!(state(), before);
}

#[test]
fn every_release_migrates_to_every_other_with_its_defaults_collations_and_counters() {
    const SCHEMA: &str = r"
        create table parent (id int auto_increment primary key, part int not null, check (part >= 0),
            face varchar(9) default '🙂', said varchar(20) not null default 'it''s 🙂\\', bytes varbinary(4) default x'ff80',
            old varchar(5) charset latin1, legacy varchar(4) charset gbk default x'FE9F', at timestamp not null,
            ratio float default 1.2345678, unique key pair (part, id)) charset utf8mb4 auto_increment = 501;
        insert into parent (id, part, at) values (1, 1, '2024-01-01');
        create table child (id int primary key, part int, check (id > 0), foreign key (part) references parent (part));
        insert into child values (1, 1)";
    let collations = "select group_concat(collation_name order by ordinal_position) from information_schema.columns \
        where table_schema = database() and column_name in ('face', 'old')";
    for from in Flavor::ALL {
        let is_strict = [Flavor::Mysql, Flavor::Mysql96].contains(&from);
        let source = from.with(&format!(
            "{} set explicit_defaults_for_timestamp = on; {SCHEMA}",
            if is_strict { "set restrict_fk_on_non_standard_key = off;" } else { "" }
        ));
        for to in Flavor::ALL {
            let target = to.with(OLD);
            let run = migrate(&url(&source.read_only()), &url(&target), &["--verify"]).succeeded();
            assert_eq!(
                target.sql(
                    "insert into parent (part, at) values (2, '2024-01-01');
                     select id, hex(face), hex(said), hex(bytes), hex(legacy), round(ratio, 7) from parent order by id"
                ),
                ["1", "501"].map(|id| format!("{id}|F09F9982|6974277320F09F99825C|FF80|FE9F|1.2345678")).join("\n"),
                "{from:?} to {to:?}"
            );
            let expected = match to {
                Flavor::MariaDb if is_strict => "utf8mb4_uca1400_nopad_ai_ci,latin1_swedish_ci".to_owned(),
                Flavor::Mysql57 if is_strict => "utf8mb4_unicode_520_ci,latin1_swedish_ci".to_owned(),
                _ => source.sql(collations),
            };
            assert_eq!(target.sql(collations), expected, "{from:?} to {to:?}");
            assert_eq!(run.stderr.contains("utf8mb4_0900_ai_ci is now"), expected != source.sql(collations));
            let definitions = target.sql("show tables; show create table parent; show create table child");
            assert!(
                definitions.starts_with("child\nparent\nt\nparent|") && definitions.contains("REFERENCES `parent`")
            );
            assert!(!definitions.to_lowercase().contains("current_timestamp"), "{definitions}");
        }
    }
}

#[test]
fn what_the_target_would_refuse_is_found_before_it_drops_a_table() {
    let old = || Flavor::MariaDb.with(OLD);
    let late_index = Flavor::Mysql.with("create table t (id int primary key, key doubled ((id * 2)))");
    assert_refused_untouched(&late_index, &old(), &["nothing was changed", "`t`: You have an error"]);
    let own_type = Flavor::MariaDb.with("create table a (id int); create table t (id inet6)");
    assert_refused_untouched(&own_type, &Flavor::Mysql.with(OLD), &["nothing was changed", "inet6"]);

    let invalid = Flavor::MariaDb.with("create table t (e enum('a')); set sql_mode = ''; insert into t values ('b')");
    assert_refused_untouched(&invalid, &old(), &["t.e holds the empty text"]);
    let unshown = Flavor::MariaDb.with("create table t (e enum('a', '🙂')); insert into t values ('🙂')");
    assert_refused_untouched(&unshown, &old(), &["t.e has a value that the server shows as ?"]);

    let source = Flavor::Mysql.with("create table t (id varchar(9) primary key); create table v (id int)");
    let referred = Flavor::Mysql.with(&format!("{OLD}; create table mine (t int, foreign key (t) references t (id))"));
    assert_refused_untouched(&source, &referred, &["`mine`", "incompatible"]);
    let viewed = Flavor::Mysql.with(&format!("{OLD}; create view v as select 1"));
    assert_refused_untouched(&source, &viewed, &["`v` is a view in the target"]);
}

#[test]
fn a_sequence_is_carried_over_and_its_default_uses_the_targets() {
    let source = Flavor::MariaDb.with(
        "create sequence q start with 5 increment by 2 nocache; create table t (id int default nextval(q), v int);
         insert into t (v) values (1), (2)",
    );
    let target = Flavor::MariaDb.with(OLD);
    migrate(&url(&source), &url(&target), &["--overwrite", "--verify"]).succeeded();
    assert_eq!(target.sql("insert into t (v) values (3); select group_concat(id) from t; show tables"), "5,7,9\nq\nt");
    assert_eq!(source.sql("select nextval(q)"), "9");
    assert_refused_untouched(&source, &Flavor::Mysql.with(OLD), &["nextval"]);
}

#[test]
fn into_postgres_counters_defaults_and_rules_are_exact_for_a_user_who_may_only_read() {
    for flavor in Flavor::ALL {
        let source = flavor.with(
            "create table user (id int auto_increment primary key, face varchar(9) default '🙂', bytes varbinary(4) default x'ff80',
               ratio float default 1.2345678);
             create table user_id_seq (user int, constraint owner foreign key (user) references user (id) on delete cascade);
             insert into user (id) values (7);
             create trigger logged after insert on user for each row set @x = 1",
        );
        let (from, target) = (url(&source.read_only()), Postgres::shared().database());
        // MySQL 8 keeps for a day what it has once shown of a counter.
        source.sql("select auto_increment from information_schema.tables where table_schema = database()");
        source.sql("insert into user (id) values (500); delete from user where id = 500");
        let run = migrate(&from, &target.url(), &["--verify"]).succeeded();
        assert!(run.stderr.contains("any triggers, routines, events that the source has"), "{}", run.stderr);
        assert_eq!(target.sql(r#"insert into "user" default values returning *"#), r"501|🙂|\xff80|1.2345678");
        assert_eq!(target.sql("select confdeltype from pg_constraint where conname = 'owner'"), "c");
        let run = migrate(&url(&source), &target.url(), &["--overwrite"]).succeeded();
        assert!(run.stderr.contains("trigger logged") && !run.stderr.contains("not seen"), "{}", run.stderr);
    }
}

#[test]
fn what_postgres_would_refuse_of_a_mysql_schema_is_found_before_it_drops_a_table() {
    let target = postgres::Database::with(&format!("{OLD}; create type mood as enum ()"));
    let source = Flavor::MariaDb.with("create table t (id int primary key); create table mood (id int)");
    migrate(&url(&source), &target.url(), &["--overwrite"]).failed_with(&["nothing was changed", "mood"]);
    assert_eq!(target.sql("table t"), "7");
}

#[test]
fn tables_and_columns_that_the_user_cannot_read_are_never_left_out_unsaid() {
    for flavor in [Flavor::MariaDb, Flavor::Mysql] {
        let source = flavor.with(&format!(
            "create table open (id int); create table secret (id int primary key); create table partly (a int, b int invisible);
             create table child (id int, foreign key (id) references secret (id));
             create user narrow identified by '{PASSWORD}'; grant select on open to narrow"
        ));
        let (from, target) = (url(&source.as_user("narrow")), flavor.shared().database());
        for flag in ["--verify", "--verify-only"] {
            let run = migrate(&from, &url(&target), &[flag]).succeeded();
            assert!(run.stderr.contains("not seen: any table on which the user has no right"), "{}", run.stderr);
        }
        source.sql("grant select (a) on partly to narrow; grant select on child to narrow");
        for flag in ["--overwrite", "--verify-only"] {
            migrate(&from, &url(&target), &[flag]).failed_with(&["source's table partly", "source's table secret"]);
        }
        migrate(&from, &url(&target), &["--overwrite", "--include", "open"]).succeeded();
    }
}
