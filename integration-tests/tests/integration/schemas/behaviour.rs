//! From MySQL and MariaDB to PostgreSQL.

use drover_integration_tests::Cluster;
use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres::{Postgres, Release};

use super::application::assert_alike;
use super::{assert_has, leftovers, leftovers_of, migrate, url};

/// What MySQL 5.7 lacks.
const EXPRESSIONS: &str = r#"
    create table items (
        id int primary key, token char(36) not null default (uuid()), packed binary(16) default (unhex(replace(uuid(), '-', ''))),
        note text not null default (''), quoted text default ('it''s é'), doc json not null default ('{}'), list json default (json_array()),
        due date not null default (curdate() + interval 7 day), utc datetime default (utc_timestamp()), three int default (1 + 2),
        mail varchar(20), price decimal(6,2) check (price > 0), low int, high int, state varchar(5), flag tinyint(1),
        odd varchar(9) default (soundex('x')),
        constraint ordered check (low <= high and high - low < 2147483648 + 9), constraint known check (state in ('new', 'done')),
        constraint mail check (mail regexp '^[a-z]+@.+$' and mail not like '%.invalid'), constraint filled check (state <> '' or flag = 1),
        constraint either check (low is null xor high is not null),
        constraint sounds check (soundex(mail) <> 'Z000'), constraint early check (state < 'x')
    ) charset utf8mb4"#;

const EXPRESSION_STATEMENTS: &str = r#"
    insert into items (id) values (1), (2)
    select count(distinct token), count(distinct packed), min(length(token)), min(length(packed)) from items
    select note, quoted, doc, list, three, due = current_date + interval '7' day, utc > '2021-01-01' from items where id = 1
    !insert into items (id, price) values (3, 0)
    !insert into items (id, low, high) values (3, 2, 1)
    !insert into items (id, low) values (3, 2)
    insert into items (id, low, high) values (3, -2147483648, 1)
    insert into items (id, state, mail) values (4, 'NEW', 'Ann@x')
    !insert into items (id, state) values (5, 'old')
    !insert into items (id, mail) values (5, '1@x')
    !insert into items (id, mail) values (5, 'a@x.INVALID')
    !insert into items (id, doc) values (5, '{')
    select count(*) from items"#;

fn shop_behaves(flavor: Flavor, release: Release) {
    let (source, target) = (flavor.with(include_str!("shop.sql")), Postgres::shared_of(release).database());
    let has_expressions = flavor != Flavor::Mysql57;
    if has_expressions {
        source.sql(EXPRESSIONS);
    }
    let left = leftovers(&url(&source), &target.url(), &[]);
    assert_has(
        &left,
        &["sounding: nothing in the target", "soundex(`users`.`first`)", "sounding_too: it reads sounding"],
    );
    assert_has(
        &left,
        &["anyone: it takes first from any one row", "set @deleted = old.id", "function answer", "xmin is now xmin_"],
    );
    assert!(left.lines().all(|line| line.is_empty() || line.starts_with("-- ")), "{left}");
    assert_eq!(target.sql("select profile -> 'tags' ->> 0, pg_typeof(profile) from users where id = 1"), "a|jsonb");
    assert_eq!(
        target.sql("select obj_description('countries'::regclass), col_description('users'::regclass, 2)"),
        "where|the login"
    );
    assert_eq!(target.sql("select tableoid::regclass from visits order by id"), "visits_old\nvisits_recent");
    assert_eq!(target.sql("select count(*) from pg_class where relkind = 'p'"), "4");
    if release != Release::V11 {
        assert_eq!(target.sql("select attgenerated from pg_attribute where attname = 'full_name'"), "s");
    }
    let login = "prepare login(varchar) as select id from users where email = $1 and token = 'abc'; execute login('ANN@example.com')";
    assert_eq!(target.sql(login), "1");
    assert_eq!(target.sql("select count(*) from users where 'abc' = token"), "1");
    assert_eq!(target.sql("select salt from users where id = 1"), r"\xff80");
    // All that it made is replaced.
    leftovers(&url(&source), &target.url(), &["--overwrite"]);
    assert_alike(&source, &target, include_str!("shop_statements.sql"));
    if has_expressions {
        assert_has(&left, &["items.odd: ", "items.sounds: ", "items.early: it depends on the order of text"]);
        assert_alike(&source, &target, EXPRESSION_STATEMENTS);
    }
}

#[test]
fn a_shop_from_mariadb_behaves_in_postgres_15() {
    shop_behaves(Flavor::MariaDb, Release::V15);
}

#[test]
fn a_shop_from_mysql_5_behaves_in_postgres_11() {
    shop_behaves(Flavor::Mysql57, Release::V11);
}

#[test]
fn a_shop_from_mysql_8_behaves_in_postgres_18() {
    shop_behaves(Flavor::Mysql, Release::V18);
}

#[test]
fn a_shop_from_mysql_9_behaves_in_postgres_11() {
    shop_behaves(Flavor::Mysql96, Release::V11);
}

#[test]
fn accents_are_ignored_too_where_both_servers_compare_by_unicodes_rules() {
    let source = Flavor::Mysql.with(
        "create table t (name varchar(9) primary key, mail varchar(9), unique key ((left(mail, 3)))) charset utf8mb4;
         insert into t values ('José', 'ann@x')",
    );
    let target = Postgres::shared_of(Release::V18).owned_database();
    assert_eq!(leftovers(&url(&source), &target.url(), &[]), "");
    let statements = "select mail from t where name = 'JOSE' and name like 'jos%'
        !insert into t values ('jose', null)
        !insert into t values ('Ann', 'ÁNN@y')";
    assert_alike(&source, &target, statements);
}

#[test]
fn an_owner_who_may_not_install_citext_keeps_the_unique_keys_and_is_told() {
    let source = Flavor::MariaDb.with("create table t (mail varchar(9) primary key); insert into t values ('a@x')");
    let target = Postgres::shared_of(Release::V11).owned_database();
    assert_has(&leftovers(&url(&source), &target.url(), &[]), &["have citext installed", "permission denied"]);
    assert_alike(&source, &target, "!insert into t values ('A@X')");

    target.as_superuser().sql("create extension citext");
    leftovers(&url(&source), &target.url(), &["--overwrite"]);
    assert_alike(&source, &target, "select mail from t where mail = 'A@X'");
}

#[test]
fn a_default_from_a_mariadb_sequence_goes_on_beyond_its_numbers() {
    let source = Flavor::MariaDb.with(
        "create sequence tickets start 100 increment 5 nocache; create table t (n int not null default nextval(tickets), x int);
         insert into t (x) values (1), (2)",
    );
    let target = Postgres::shared().database();
    for flags in [&[][..], &["--overwrite"]] {
        assert_eq!(leftovers(&url(&source), &target.url(), flags), "");
    }
    assert_alike(&source, &target, "insert into t (x) values (3)\nselect n from t order by x");
}

#[test]
fn json_that_jsonb_would_change_stays_text() {
    let source = Flavor::MariaDb
        .with(r#"create table t (nul json, twice json); insert into t values ('"\\u0000"', '{"b": [{"a": {"a": "}"}, "c": 1, "a": 2}]}')"#);
    let target = Postgres::shared().database();
    assert_has(&leftovers(&url(&source), &target.url(), &[]), &["t.nul", "t.twice"]);
    assert_alike(&source, &target, "select * from t");
}

#[test]
fn views_that_depend_on_zerofill_short_years_or_zero_dates_are_named() {
    let source = Flavor::MariaDb.with(
        r#"create table t (n int(5) zerofill, y year, day date, doc json);
           insert into t values (42, 2020, '0000-00-00', '[{"a": {"a": 1}}, {"a": 2}]');
           create view invoices as select concat('INV-', n) code from t; create view short as select n from t where y = 20;
           create view plain as select n + 1 next from t where y = 2020"#,
    );
    let target = Postgres::shared().database();
    let left = leftovers(&url(&source), &target.url(), &[]);
    assert_has(&left, &["invoices: it takes a ZEROFILL", "short: it has a year of two", "t.day: they are NULL now"]);
    assert_eq!(target.sql("select next, pg_typeof(doc) from plain, t"), "43|jsonb");
}

#[test]
fn the_leftovers_come_from_a_cluster_and_are_in_the_dry_run() {
    let source = Flavor::MariaDb.with("create table t (id int); create view v as select crc32(id) c from t");
    let (from, to) = (url(&source), Postgres::shared().database().url());
    assert_has(&migrate(&from, &to, &["--dry-run"]).0.succeeded().stdout, &["crc32(`t`.`id`)"]);
    let mut cluster = Cluster::start(1);
    cluster.add_worker(1, None);
    let run = cluster.call(&["migrate", &from, &to, "--on-cluster"]).succeeded();
    assert_has(&leftovers_of(&run), &["v: nothing in the target is known to behave as crc32()", "crc32(`t`.`id`)"]);
}
