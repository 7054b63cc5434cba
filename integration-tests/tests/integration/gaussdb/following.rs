//! Following the log of a real openGauss. These run with `--include-ignored`.

use drover_integration_tests::servers::gaussdb::{ADMINISTRATOR, Database, Mode, PLAIN, VARIABLE, is_real};
use drover_integration_tests::servers::postgres;
use drover_integration_tests::{Daemon, Drover, Finished};

const SETUP: &str = "
    create table keyed (id serial primary key, price numeric(9,2), at timestamptz, day date, bytes bytea, body text);
    alter table keyed alter body set storage external;
    insert into keyed (price, at, day, bytes, body)
    select g / 4.0, '2024-11-03 01:30:00.5-05', '2024-02-29', '\\x00ff', repeat(md5(g::text), 200) from generate_series(1, 5) g;
    create table bare (n int, word text); alter table bare replica identity full; insert into bare values (1, 'a'), (1, 'a'), (2, null);
    create table parted (id int primary key) partition by range (id) (partition low values less than (10), partition high values less than (maxvalue));
    create table undone (id int primary key, n int) with (storage_type = ustore)";
const ROWS: &str = "select * from (select concat(id, ' ', price + 1, ' ', extract(epoch from at)::numeric(20,1), ' ', \
      to_char(day, 'YYYYMMDD'), ' ', encode(bytes, 'hex'), ' ', md5(body)) as line from keyed \
    union all select concat('bare', n, coalesce(word, '-')) from bare union all select concat('parted', id) from parted \
    union all select concat('undone', id, n) from undone) as lines order by line collate \"C\"";

struct Pair {
    user: Drover,
    source: Database,
    target: postgres::Database,
}

impl Pair {
    fn new(mode: Mode) -> Self {
        assert!(is_real(), "set {VARIABLE} to the folder of an installed openGauss");
        Self {
            user: Drover::default(),
            source: Database::with(mode, ADMINISTRATOR, SETUP),
            target: postgres::Database::with(""),
        }
    }

    fn run(&self, goal: &str) -> Finished {
        self.user.call(&["migrate", &self.source.url(), &self.target.url(), goal])
    }

    #[track_caller]
    fn follows(&self, sql: &str) {
        self.source.sql(sql);
        self.run("--catch-up").succeeded();
        assert_eq!(self.target.sql(ROWS), self.source.sql(ROWS));
    }
}

#[test]
#[ignore = "needs a real openGauss"]
fn changes_truncations_and_new_columns_arrive_once_in_each_mode() {
    for mode in [Mode::A, Mode::B, Mode::Pg] {
        let pair = Pair::new(mode);
        // Its rows are written while the slot is made and the snapshot is taken.
        let writes = "insert into bare values (9, 'meanwhile'); select pg_sleep(0.01);\n".repeat(300);
        std::fs::write(pair.user.home.join("writes.sql"), writes).unwrap();
        let mut writer = Daemon::start(
            pair.source.client().arg("-f").arg(pair.user.home.join("writes.sql")),
            &pair.user.home.join("log"),
        );
        pair.run("--catch-up").succeeded();
        writer.wait_for_exit();
        pair.follows(
            "update keyed set price = price + 1; update keyed set id = -1 where id = 1; delete from keyed where id = 2;
             insert into keyed (price, at, day, bytes, body) select price, at, day, bytes, body from keyed;
             update bare set n = 3 where n < 9; insert into parted values (1), (2); update parted set id = 20 where id = 2;
             insert into undone values (1, 1), (2, 2); update undone set n = 5; delete from undone where id = 1",
        );
        pair.follows("truncate bare; insert into bare values (4, 'after')");
        pair.follows("alter table parted truncate partition low");
        pair.follows(
            "alter table keyed add stock int default 7; update keyed set stock = 8 where id = 3;
             create table fresh (id int primary key); insert into fresh values (1)",
        );
        pair.follows("insert into fresh values (2)");
        pair.run("--cutover").succeeded();
        assert_eq!(pair.target.sql("select sum(stock), (select sum(id) from fresh) from keyed"), "57|3");
        assert_eq!(pair.target.sql("insert into keyed default values returning id"), "10");
        assert_eq!(
            pair.source.sql("select count(*) from pg_replication_slots where database = current_database()"),
            "0"
        );
    }
}

#[test]
#[ignore = "needs a real openGauss"]
fn the_writes_that_the_log_leaves_out_after_ddl_arrive_too() {
    let pair = Pair::new(Mode::A);
    pair.run("--catch-up").succeeded();
    for (number, ddl) in
        ["create temp table scratch (n int); drop table scratch", "comment on table keyed is 'x'"].iter().enumerate()
    {
        pair.follows(&format!(
            "begin; insert into bare values (4, 'logged'); {ddl}; insert into bare values (5, 'not logged');
             delete from keyed where id = {number} + 1; update keyed set body = '{number}' where id = 3; commit;
             update bare set n = 6 where n = 5"
        ));
    }
    pair.source.sql("insert into parted values (1)");
    let plain = pair.run("--catch-up").succeeded();
    assert!(!plain.stderr.contains("copying all tables"), "{plain:?}");

    let mut follow = pair.user.command(&["migrate", &pair.source.url(), &pair.target.url(), "--follow"]);
    let mut follower = Daemon::start(&mut follow, &pair.user.home.join("log"));
    for sql in [
        "insert into parted values (2)",
        "begin; comment on table bare is 'y'; delete from parted; commit",
        "delete from bare",
    ] {
        pair.source.sql(sql);
        follower.wait_until(|| pair.target.sql(ROWS) == pair.source.sql(ROWS));
    }
    drop(follower);
    pair.target.sql("insert into bare values (7, 'only here')");
    let refused = pair.run("--cutover");
    assert!(refused.code != Some(0) && refused.stderr.contains("The cutover has not begun"), "{refused:?}");
    pair.run("--release").succeeded();
}

#[test]
#[ignore = "needs a real openGauss"]
fn what_the_account_and_the_tables_lack_is_told_first() {
    let setup = "create table columns (n int) with (orientation = column); create table bare (n int)";
    let (source, target) = (Database::with(Mode::A, PLAIN, setup), postgres::Database::with(""));
    let run = Drover::default().call(&["migrate", &source.url(), &target.url(), "--follow"]);
    run.failed_with(&["ALTER ROLE plain REPLICATION", "is stored by columns", "REPLICA IDENTITY FULL"]);
}
