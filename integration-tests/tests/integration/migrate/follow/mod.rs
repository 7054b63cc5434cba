//! `drover migrate --follow`, `--catch-up` and `--cutover`, from PostgreSQL.

mod changes;
mod checks;
mod cluster;
mod cutover;
mod failover;
mod faults;
mod lost_targets;
mod mixed_files;
mod other_systems;
mod schema;
mod sync_files;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

use drover_integration_tests::process::{Daemon, output_of, wait_for};
use drover_integration_tests::servers::postgres::{Database, Postgres, Release};
use drover_integration_tests::{Drover, Finished};

const LOGICAL: [&str; 4] = ["wal_level=logical", "fsync=off", "max_replication_slots=60", "max_wal_senders=60"];
const ONE_TABLE: &str = "create table t (id int primary key, v text); insert into t values (1, 'a'), (2, 'b')";

/// Tables for [`Pair::start_writer`]. Its transactions keep the sum of `balance` at 0.
const BANK: &str = "
    create table accounts (id int primary key, balance int not null, code int not null unique);
    insert into accounts select g, 0, g from generate_series(1, 50) g;
    create table journal (amount int, note text); alter table journal replica identity full;
    create procedure work() language sql as $$
        update accounts set balance = balance + 1 where id = (select min(id) from accounts);
        update accounts set balance = balance - 1, id = id + 50 where id = (select min(id) from accounts);
        update accounts set balance = balance + 7 where code = 1;
        update accounts set balance = balance - 7 where code = 2;
        insert into journal values (7, 'twice'), (7, 'twice'), (txid_current() % 5, null);
        delete from journal where ctid = (select max(ctid) from journal where amount = 7);
    $$";

/// A new slot waits for every open transaction of its server, so a test that keeps one open has a server of its own.
fn logical(release: Release) -> &'static Postgres {
    static SHARED: [OnceLock<Postgres>; Release::ALL.len()] = [const { OnceLock::new() }; _];
    SHARED[release as usize].get_or_init(|| Postgres::start_release(release, &LOGICAL))
}

/// A source and a target, and the user who migrates the one to the other.
struct Pair {
    source: Database,
    target: Database,
    user: Drover,
}

impl Pair {
    fn with(setup: &str) -> Self {
        Self::between(logical(Release::V15).database(), Postgres::shared().database(), setup)
    }

    fn between(source: Database, target: Database, setup: &str) -> Self {
        source.sql(setup);
        Self { source, target, user: Drover::default() }
    }

    /// One whose first copy is made.
    #[track_caller]
    fn copied(setup: &str) -> Self {
        let pair = Self::with(setup);
        pair.catch_up();
        pair
    }

    fn command(&self, flags: &[&str]) -> Command {
        super::command(&self.user, &self.source.url(), &self.target.url(), flags)
    }

    fn run(&self, flags: &[&str]) -> Finished {
        self.command(flags).output().unwrap().into()
    }

    #[track_caller]
    fn catch_up(&self) -> Finished {
        self.run(&["--catch-up", "--json"]).succeeded()
    }

    /// Each statement is a transaction of its own.
    #[track_caller]
    fn write(&self, statements: &[&str]) {
        let arguments = statements.iter().flat_map(|sql| ["-c", sql]);
        output_of(self.source.psql().args(arguments));
    }

    /// Writes, catches up, and compares all rows.
    #[track_caller]
    fn assert_follows(&self, statements: &[&str]) {
        self.write(statements);
        self.catch_up();
        self.assert_equal();
    }

    #[track_caller]
    fn assert_equal(&self) {
        assert_eq!(contents(&self.target), contents(&self.source));
    }

    fn follow(&self) -> Daemon {
        Daemon::start(&mut self.command(&["--follow"]), &self.user.home.join("follow.log"))
    }

    #[track_caller]
    fn wait_until_equal(&self, follower: &mut Daemon) {
        follower.wait_until(|| self.has_tables() && contents(&self.target) == contents(&self.source));
    }

    fn has_tables(&self) -> bool {
        self.target.sql("select count(*) > 0 from pg_tables where schemaname = 'public'") == "t"
    }

    /// For [`BANK`].
    fn start_writer(&self) -> Daemon {
        let script = self.user.home.join("writer.sql");
        std::fs::write(&script, "call work() \\watch 0.02\n").unwrap();
        Daemon::start(self.source.psql().arg("-f").arg(script), &self.user.home.join("writer.log"))
    }

    fn stop_writer(&self, writer: Daemon) {
        drop(writer);
        let others = "select count(*) from pg_stat_activity where datname = current_database() and query like 'call%'";
        wait_for("the writer's session to end", || (self.source.sql(others) == "0").then_some(()));
    }

    /// Its slots, and its publications.
    fn kept(&self) -> String {
        self.source.sql(
            "select (select count(*) from pg_replication_slots where database = current_database()), count(*) from pg_publication",
        )
    }
}

/// Every table's rows, as the server prints them.
fn contents(database: &Database) -> String {
    let database = database.as_superuser();
    let tables = database.sql(
        "select oid::regclass from pg_class \
         where relkind = 'r' and oid >= 16384 and relpersistence <> 't' and relname !~ '^drover_follower_'",
    );
    let mut tables: Vec<&str> = tables.lines().collect();
    tables.sort_unstable();
    let rows = |table: &&str| {
        format!(
            "select $${table}$$, string_agg(case when length(text) > 600 then md5(text) else text end, ' ' order by text) \
             from (select whole::text collate \"C\" as text from only {table} whole) rows;"
        )
    };
    database.sql(&format!(
        "set extra_float_digits = 3; set timezone = 'UTC'; {}",
        tables.iter().map(rows).collect::<String>()
    ))
}

/// A session that has run `sql` in a transaction, which it commits when it is told to.
struct OpenTransaction(Child);

impl OpenTransaction {
    fn begin(database: &Database, sql: &str) -> Self {
        let mut session = database.psql().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        writeln!(session.stdin.as_mut().unwrap(), "begin; {sql}; select 'ready';").unwrap();
        BufReader::new(session.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        Self(session)
    }

    fn commit(mut self) {
        writeln!(self.0.stdin.take().unwrap(), "commit;").unwrap();
        assert!(self.0.wait().unwrap().success());
    }
}
