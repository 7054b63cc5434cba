//! New columns whose defaults the source converts as it fills the table's rows.

use drover_integration_tests::process::output_of;
use drover_integration_tests::row_log::{self, url};
use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres::Postgres;
use drover_integration_tests::tool;

use super::{Pair, on_each_server};

on_each_server!(old_rows_get_the_value_that_the_source_gave_them);

const COLUMNS: [&str; 22] = [
    "decimal(5,2) default 1.005",
    "decimal(5,2) not null default -0.995",
    "decimal(9,2) default 1.5e2",
    "int default '7'",
    "int default 2.5",
    "int default 0x10",
    "timestamp null default '2024-07-01 12:00:00'",
    "timestamp(3) not null default '2024-01-01 00:00:00.5'",
    "datetime default '2024-02-29'",
    "date default '2024-02-29'",
    "time default '10:30:00'",
    "year default 24",
    "binary(3) default 'a'",
    "binary(3) not null",
    "varbinary(4) default x'00ff'",
    "varbinary(4) default _binary 'ab'",
    "bit default b'1'",
    "bit(12) not null default b'100000001'",
    "char(4) default 'a '",
    "varchar(4) default 12",
    "enum('a', 'B') default 'b'",
    "set('a', 'b') default 'b,a'",
];

/// The old row, which the target has filled, must equal a new one, which comes by the log.
fn old_rows_get_the_value_that_the_source_gave_them(flavor: Flavor) {
    let pair =
        Pair::copied(flavor, "create table t (id int primary key, code binary(2)); insert into t values (1, 'a')");
    let (postgres, file) = (Postgres::shared().database(), pair.user.home.join("target.db"));
    let others_catch_up = || {
        for target in [postgres.url(), format!("sqlite:{}", file.display())] {
            pair.user.call(&["migrate", &url(&pair.source), &target, "--catch-up"]).succeeded();
        }
    };
    others_catch_up();
    let added: Vec<String> = COLUMNS.iter().enumerate().map(|(place, sql)| format!("add c{place} {sql}")).collect();
    pair.follows(&format!(
        "set time_zone = system; alter table t {};
         set time_zone = '+05:30'; alter table t add c22 timestamp null default '2024-07-01 12:00:00';
         alter table t modify code binary(4); insert into t (id, code, c13) values (2, 'a', '')",
        added.join(", ")
    ));
    others_catch_up();
    let names: Vec<String> = (0..=COLUMNS.len()).map(|place| format!("c{place}")).chain(["code".to_owned()]).collect();
    let rows = postgres.sql(&format!("select distinct {} from t", names.join(", ")));
    assert!(rows.starts_with("1.01|-1.00|150.00|7|3|16|") && rows.lines().count() == 1, "{rows}");
    let quoted: Vec<String> = names.iter().map(|name| format!("quote({name})")).collect();
    let query = format!("select distinct {} from t", quoted.join(", "));
    let rows = output_of(std::process::Command::new(tool("sqlite3")).arg(&file).arg(query));
    assert_eq!(rows.lines().count(), 1, "{rows}");
}

#[test]
fn a_long_run_of_keys_is_changed_without_its_neighbours() {
    let setup = "create table t (id int primary key, n int); insert into t select cast(seq as signed) - 500, 0 from seq_1_to_2000";
    let pair = Pair::copied(Flavor::MariaDb, setup);
    pair.follows(
        "update t set n = 1 where id between -300 and 700 and id <> 5 or id % 7 = 0; delete from t where id > 1200",
    );
    pair.target.sql("delete from t where id = 100");
    pair.source.sql("update t set n = 2");
    pair.catch_up().failed_with(&["lacks a row"]);
}

#[test]
fn masks_must_let_the_target_repeat_a_cascade() {
    let setup = "create table parent (id int primary key, email varchar(20)); insert into parent values (11, 'secret'), (12, 'secret');
        create table child (id int primary key, owner int, foreign key (owner) references parent (id) on delete cascade);
        insert into child values (1, 11), (2, 12)";
    let mut pair = Pair::on(row_log::shared(Flavor::MariaDb), setup);
    let catch_up = |pair: &Pair| -> drover_integration_tests::Finished {
        pair.command("--catch-up").env("DROVER_MASK_KEY", "a key for the tests").output().unwrap().into()
    };
    pair.flags = vec!["--mask", "owner=null"];
    catch_up(&pair).failed_with(&["cascade to child.owner"]);
    pair.flags = vec!["--mask", "owner=hash", "--mask", "parent.id=hash", "--mask", "email=hash"];
    catch_up(&pair).succeeded();
    pair.source.sql(
        "delete from parent where id = 11; insert into parent values (13, 'secret'); insert into child values (3, 13)",
    );
    catch_up(&pair).succeeded();
    let joined =
        "select group_concat(c.id order by c.id), count(distinct email), max(email = 'secret'), count(*) = count(p.id)
        from child c left join parent p on p.id = owner";
    assert_eq!(pair.target.sql(joined), "2,3|1|0|1");
}
