//! A source table that keeps changing, and a judge of whether a copy shows it as it once was.

use serde_json::{Value, json};

use crate::job;
use crate::process::{Daemon, Scratch, wait_for};
use crate::servers::postgres::{Database, Postgres};

pub const ROWS: u64 = 8000;

/// Each change touches every split, moves a row from one to another, and records the table's checksum.
const SOURCE: &str = "
    create table live (id int primary key, version int not null, note text not null);
    insert into live select g * 10, 0, repeat(md5(g::text), 3) from generate_series(1, 8000) g;
    analyze live;
    create table history (version serial, checksum text);
    create procedure change() language sql as $$
        update live set version = version + 1 where id / 10 % 199 = (select count(*) % 199 from history);
        update live set id = 80011 - id where id = (select count(*) * 130 % 80000 from history);
        insert into history (checksum)
        select count(*) || '|' || sum(hashtextextended(whole_row::text, 0)::numeric) from live whole_row;
    $$;
    call change()";

/// No key, so that a doubled row is not hidden. `statements` counts the runs of preSql and postSql.
const TARGET: &str = "create table live (id int, version int, note text); create table statements (name text)";

pub struct LiveTable {
    _writer: Daemon,
    pub source: Database,
    pub target: Database,
    _folder: Scratch,
}

impl Default for LiveTable {
    fn default() -> Self {
        Self::between(Postgres::shared(), Postgres::shared())
    }
}

impl LiveTable {
    pub fn between(source: &Postgres, target: &Postgres) -> Self {
        let (source, target, folder) = (source.database(), target.database(), Scratch::default());
        source.sql(SOURCE);
        target.sql(TARGET);
        std::fs::write(folder.join("writer.sql"), "call change() \\watch 0.2\n").unwrap();
        let writer = Daemon::start(source.psql().arg("-f").arg(folder.join("writer.sql")), &folder.join("writer.log"));
        Self { _writer: writer, source, target, _folder: folder }
    }

    /// Eight splits on the primary key, slowed so that the source changes between them.
    pub fn job(&self, seconds: u64) -> Value {
        let reader = self.source.reader("live", json!({"splitPk": "id"}));
        let statement = |name| format!("insert into statements values ('{name}')");
        let writer = self.target.writer("live", json!({"preSql": [statement("pre")], "postSql": [statement("post")]}));
        job(reader, writer, json!({"speed": {"channel": 2, "record": ROWS / seconds}}))
    }

    pub fn copied_rows(&self) -> u64 {
        self.target.sql("select count(*) from live").parse().unwrap()
    }

    pub fn wait_for_a_commit(&self) {
        wait_for("a split to commit", || (self.copied_rows() > 0).then_some(()));
    }

    pub fn statements(&self) -> String {
        self.target.sql("select string_agg(name, ',' order by name desc) from statements")
    }

    /// The target is the source at one moment, although the source went on, and each statement ran once.
    #[track_caller]
    pub fn assert_copied_once(&self) {
        let checksum = self.target.checksum("live");
        let versions = format!(
            "select count(*) from history where version > (select version from history where checksum = '{checksum}')"
        );
        assert_ne!(self.source.sql(&versions), "0", "the source never had {checksum}, or did not change after that");
        assert_eq!(self.statements(), "pre,post");
    }

    pub fn empty_target(&self) {
        self.target.sql("truncate live, statements");
    }
}
