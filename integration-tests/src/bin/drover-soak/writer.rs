//! An application that inserts, updates keys, deletes and alters, in SQL that PostgreSQL and MariaDB both take.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

pub const TABLES: [&str; 2] = ["keyed", "bare"];
pub const SETUP: &str = "create table keyed (id int primary key, code int unique, total int, note varchar(40));
    create table bare (kind int, total int, note varchar(40));
    insert into keyed values (0, 0, 0, 'first'); insert into bare values (0, 0, null), (0, 0, null);";
const ROUNDS_PER_ALTER: u32 = 25;
const MOST_NEW_COLUMNS: u32 = 40;

pub struct Writer {
    is_stopping: Arc<AtomicBool>,
    thread: JoinHandle<u32>,
}

impl Writer {
    /// `client` makes a command that runs the SQL. It may fail, since the source crashes at times.
    pub fn start(seed: u64, client: impl Fn(&str) -> Command + Send + 'static) -> Self {
        let is_stopping = Arc::new(AtomicBool::new(false));
        let (stop, mut rng) = (is_stopping.clone(), SmallRng::seed_from_u64(seed));
        let thread = thread::spawn(move || {
            let rounds = (1..).take_while(|_| !stop.load(Ordering::Relaxed));
            let has_succeeded = |round: &u32| {
                thread::sleep(Duration::from_millis(100));
                client(&statements(*round, &mut rng)).output().unwrap().status.success()
            };
            rounds.filter(has_succeeded).count() as u32
        });
        Self { is_stopping, thread }
    }

    /// Returns how many of its rounds were committed.
    pub fn stop(self) -> u32 {
        self.is_stopping.store(true, Ordering::Relaxed);
        self.thread.join().unwrap()
    }
}

fn statements(round: u32, rng: &mut SmallRng) -> String {
    let (alteration, table) = (round / ROUNDS_PER_ALTER, TABLES[rng.random_range(0..2)]);
    if round.is_multiple_of(ROUNDS_PER_ALTER) && alteration <= MOST_NEW_COLUMNS {
        return format!("alter table {table} add column extra{alteration} int default {alteration}");
    }
    let [changed, moved, deleted] = [(); 3].map(|()| rng.random_range(0..40));
    let rows: Vec<String> =
        (round * 10..round * 10 + 10).map(|id| format!("({id}, {id}, 0, 'round {round}')")).collect();
    format!(
        "begin;
         insert into keyed (id, code, total, note) values {};
         insert into bare (kind, total, note) values ({changed}, 0, null), ({changed}, 0, null), ({moved}, 0, 'round {round}');
         update keyed set total = total + 1 where abs(id) % 40 = {changed};
         update keyed set id = -id, code = -code where abs(id) % 40 = {moved};
         update bare set total = total + 1 where kind = {moved};
         delete from keyed where abs(id) % 80 = {deleted};
         delete from bare where kind = {deleted} and total > 2;
         commit",
        rows.join(", ")
    )
}
