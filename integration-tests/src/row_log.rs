//! MySQL servers whose row log is followed, and a judge of whether two of their databases are equal.

use std::sync::OnceLock;

use crate::servers::mysql::{Database, Flavor, Mysql, PASSWORD};

/// Has the rights that the manual names for a source, and no other.
pub const FOLLOWER: &str = "drover_follower";

/// Only MySQL 5.7 has no GTIDs. Each is in a zone that turns its clocks back.
pub fn start(flavor: Flavor, id: u32, settings: &[&str]) -> Mysql {
    let id = format!("server-id={id}");
    let mut all = vec!["log-bin=bin", "binlog-format=ROW", "log-slave-updates=1", "local-infile=1", &id];
    all.extend(["gtid-mode=ON", "enforce-gtid-consistency=ON"].into_iter().filter(|_| flavor == Flavor::Mysql));
    all.extend(settings);
    let server =
        Mysql::start(flavor, if flavor == Flavor::MariaDb { "Europe/Berlin" } else { "America/Chicago" }, &all);
    server.system.sql(&format!(
        "create user {FOLLOWER} identified by '{PASSWORD}';
         grant select, lock tables, show view, trigger on `test%`.* to {FOLLOWER};
         grant replication slave, replication client on *.* to {FOLLOWER}"
    ));
    server
}

/// For tests that do nothing to the server itself.
pub fn shared(flavor: Flavor) -> &'static Mysql {
    static SERVERS: [OnceLock<Mysql>; 4] = [const { OnceLock::new() }; 4];
    SERVERS[flavor as usize].get_or_init(|| start(flavor, 1, &["innodb-flush-log-at-trx-commit=2", "sync-binlog=0"]))
}

pub fn url(database: &Database) -> String {
    database.jdbc_url().replace("jdbc:mysql://", &format!("mysql://{}:{PASSWORD}@", database.user))
}

/// Each row of each table, with the name and the bytes of each value, in order.
#[track_caller]
pub fn contents(database: &Database) -> Vec<String> {
    let queries = database.sql(
        "set group_concat_max_len = 1000000;
         select concat('select ''', table_name, ''', ', group_concat(
                  concat('''', column_name, ''', hex(cast(`', column_name, if(data_type = 'float', '` * 1e0', '`'), ' as binary))')
                  order by column_name), ' from `', table_name, '`;')
         from information_schema.columns where table_schema = database() and table_name not like 'drover_follower_%'
         group by table_name",
    );
    let mut rows: Vec<String> =
        database.sql(&format!("set time_zone = '+00:00'; {queries}")).lines().map(Into::into).collect();
    rows.sort();
    rows
}

#[track_caller]
pub fn assert_equal(source: &Database, target: &Database) {
    let (ours, theirs) = (contents(source), contents(target));
    for (ours, theirs) in ours.iter().zip(&theirs) {
        let cells = || ours.split('|').zip(theirs.split('|'));
        let differences = cells().zip(cells().skip(1)).filter(|(_, (one, other))| one != other);
        let differences: Vec<_> =
            differences.map(|((name, _), (one, other))| format!("{name}: {one:.200} <> {other:.200}")).collect();
        assert!(ours == theirs, "{:?}, in {ours:.60}: {differences:#?}", source.flavor);
    }
    assert_eq!(ours.len(), theirs.len(), "{:?}", source.flavor);
}
