//! Runs the same statements in two databases, by their own clients, and compares what comes of each.

use std::io::{Read, Seek, Write};
use std::process::Command;

use drover_integration_tests::servers::{mysql, postgres};

const REFUSED: &str = "refused";
const MARK: &str = "=====";

/// What is compared, and what the client printed.
type Outcome = (String, String);

pub trait Client {
    /// One that goes on after an error, and what it must be told first.
    fn going_on(&self) -> (Command, &'static str);
}

impl Client for mysql::Database {
    fn going_on(&self) -> (Command, &'static str) {
        let mut client = self.client();
        client.args(["--force", "--unbuffered", "--raw"]);
        (client, "set sql_mode = 'STRICT_ALL_TABLES,ANSI_QUOTES', time_zone = '+00:00';")
    }
}

impl Client for postgres::Database {
    fn going_on(&self) -> (Command, &'static str) {
        let mut client = self.psql();
        client.args(["-v", "ON_ERROR_STOP=0", "-F", "\t", "-P", "null=NULL"]);
        (client, "set time zone 'UTC';")
    }
}

fn as_number(cell: &str) -> &str {
    match cell {
        "t" => "1",
        "f" => "0",
        _ if cell.contains('.') && cell.parse::<f64>().is_ok() => cell.trim_end_matches('0').trim_end_matches('.'),
        _ => cell,
    }
}

/// The rows of each statement, with booleans as numbers and decimals without their last zeros, or that it was refused and why.
fn outcomes(database: &dyn Client, statements: &[&str]) -> Vec<Outcome> {
    let ((mut client, settings), [mut script, mut output]) =
        (database.going_on(), [(); 2].map(|()| tempfile::tempfile().unwrap()));
    writeln!(script, "{settings}").unwrap();
    statements.iter().for_each(|sql| writeln!(script, "{};\nselect '{MARK}';", sql.trim_start_matches('!')).unwrap());
    script.rewind().unwrap();
    client.stdin(script).stdout(output.try_clone().unwrap()).stderr(output.try_clone().unwrap()).status().unwrap();
    let mut text = String::new();
    output.rewind().and_then(|()| output.read_to_string(&mut text)).unwrap();
    let outcome = |printed: &str| {
        let rows: Vec<String> =
            printed.lines().map(|row| row.split('\t').map(as_number).collect::<Vec<_>>().join("|")).collect();
        (if printed.contains("ERROR") { REFUSED.to_owned() } else { rows.join("\n") }, printed.to_owned())
    };
    let outcomes: Vec<_> = text.split_terminator(&format!("{MARK}\n")).map(outcome).collect();
    assert_eq!(outcomes.len(), statements.len(), "{text}");
    outcomes
}

/// Describes each statement that has another outcome in the target. With `are_marked`, also each that the source
/// refuses though it does not start with `!`, and the other way round.
pub fn differences(source: &dyn Client, target: &dyn Client, statements: &[&str], are_marked: bool) -> Vec<String> {
    let pairs = outcomes(source, statements).into_iter().zip(outcomes(target, statements));
    let difference = |(sql, (ours, theirs)): (&&str, (Outcome, Outcome))| {
        let is_unexpected = are_marked && sql.starts_with('!') != (ours.0 == REFUSED);
        // A random view may fail in the source, as by an overflow. It then has no result to keep.
        let has_no_result = sql.starts_with("select") && ours.0 == REFUSED;
        (is_unexpected || ours.0 != theirs.0 && !has_no_result)
            .then(|| format!("{sql}\nin the source:\n{}in the target:\n{}", ours.1, theirs.1))
    };
    statements.iter().zip(pairs).filter_map(difference).collect()
}

/// `script` has a statement on each line. Those that start with `!` must be refused.
#[track_caller]
pub fn assert_alike(source: &dyn Client, target: &dyn Client, script: &str) {
    let statements: Vec<&str> =
        script.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("--")).collect();
    let differences = differences(source, target, &statements, true);
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
