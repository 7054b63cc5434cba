//! Microsoft's client and FreeTDS accept the stand-in for SQL Server, so what Drover's tests show on it is about TDS.

use std::process::Command;

use drover_integration_tests::drover::repository;
use drover_integration_tests::process::{Scratch, output_of, tool, tools_folder};
use drover_integration_tests::servers::sqlserver::{Database, Login, is_real};

/// A type, a literal, and what Microsoft's client makes of it. FreeTDS keeps all of these in a text file.
const PLAIN_VALUES: [[&str; 3]; 22] = [
    ["tinyint", "255", "255"],
    ["smallint", "-32768", "-32768"],
    ["bigint", "9223372036854775807", "9223372036854775807"],
    ["bit", "1", "1"],
    ["decimal(30,10)", "-12345678901234567890.0123456789", "-12345678901234567890.0123456789"],
    ["money", "-922337203685477.5807", "-922337203685477.5807"],
    ["smallmoney", "214748.3647", "214748.3647"],
    ["real", "1.5", "1.5"],
    ["float", "1e300", "1e+300"],
    ["date", "'2024-02-29'", "2024-02-29"],
    ["datetime", "'2024-01-31T08:00:00.003'", "2024-01-31 08:00:00.003000"],
    ["smalldatetime", "'2024-01-31T08:01:00'", "2024-01-31 08:01:00"],
    ["char(4)", "'ab'", "ab  "],
    ["varchar(10)", "'café'", "café"],
    ["nchar(2)", "N'é'", "é "],
    ["nvarchar(max)", "N'漢😀'", "漢😀"],
    ["binary(3)", "0x01", "0x010000"],
    ["varbinary(max)", "0xdeadbeef", "0xdeadbeef"],
    ["uniqueidentifier", "'6F9619FF-8B86-D011-B42D-00C04FC964FF'", "6f9619ff-8b86-d011-b42d-00c04fc964ff"],
    ["text", "'old'", "old"],
    ["ntext", "N'旧'", "旧"],
    ["image", "0x02", "0x02"],
];
const OTHER_VALUES: [[&str; 3]; 5] = [
    ["date", "'0001-01-01'", "0001-01-01"],
    ["time(6)", "'23:59:59.123456'", "23:59:59.123456"],
    ["datetime2(6)", "'9999-12-31 23:59:59.999999'", "9999-12-31 23:59:59.999999"],
    ["datetimeoffset(3)", "'2024-01-31 23:00:00.5 -05:30'", "2024-01-31 23:00:00.500000-05:30"],
    ["xml", "'<a>b</a>'", "<a>b</a>"],
];

/// Makes `name` with a row of the values and a row of nulls, and returns how those read.
fn fill(database: &Database, name: &str, values: &[[&str; 3]]) -> String {
    let part = |place: usize| values.iter().map(|value| value[place]).collect::<Vec<_>>();
    let columns: Vec<String> = part(0).iter().enumerate().map(|(place, kind)| format!("c{place} {kind}")).collect();
    database.sql(&format!("CREATE TABLE {name} (id int NOT NULL, {})", columns.join(", ")));
    database.sql(&format!("INSERT INTO {name} VALUES (1, {}) INSERT INTO {name} (id) VALUES (2)", part(1).join(", ")));
    format!("1|{}\n2{}", part(2).join("|"), "|NULL".repeat(values.len()))
}

#[test]
fn microsofts_client_reads_every_type_and_an_error_undoes_only_its_statement() {
    let database = Database::with("CREATE TABLE keyed (id int PRIMARY KEY)");
    let expected = fill(&database, "every", &[&PLAIN_VALUES[..], &OTHER_VALUES].concat());
    assert_eq!(database.sql("SELECT * FROM every ORDER BY id"), expected);

    database.sql("BEGIN TRANSACTION; INSERT INTO keyed VALUES (1)");
    let error = database.try_sql("INSERT INTO keyed VALUES (2), (1)").unwrap_err();
    assert!(error.contains("Integrity constraint violation"), "{error}");
    assert_eq!(database.sql("COMMIT TRANSACTION; SELECT id FROM keyed"), "1");
}

#[test]
fn freetds_copies_a_table_out_and_bulk_loads_it_again() {
    let (database, folder) = (Database::with(""), Scratch::default());
    let expected = fill(&database, "original", &PLAIN_VALUES);
    database.sql("SELECT * INTO loaded FROM original WHERE 1 = 0");
    let Login { host, port, user, password } = &database.login;
    for step in [["original", "out"], ["loaded", "in"]] {
        let mut freebcp = Command::new(tool("freebcp"));
        freebcp.args(step).arg(folder.join("rows")).args(["-c", "-S", &format!("{host}:{port}")]);
        output_of(freebcp.args(["-D", &database.name, "-U", user, "-P", password]).env("LC_ALL", "C.UTF-8"));
    }
    assert_eq!(database.sql("SELECT * FROM loaded ORDER BY id"), expected);
}

#[test]
fn microsofts_client_binds_parameters_rolls_back_and_cancels_with_only_its_login_encrypted() {
    let database =
        Database::with("CREATE TABLE calls (id int, name nvarchar(max), price decimal(9,2), seen datetime2(6))");
    let Login { host, port, user, password } = &database.login;
    let mut python = Command::new(tools_folder().join("mssql/bin/python"));
    python.arg(repository().join("integration-tests/python/sqlserver_calls.py"));
    python.arg(format!("Server={host},{port};Database={};UID={user};PWD={password};Encrypt=no", database.name));
    // Babelfish has no WAITFOR.
    python.args((!is_real()).then_some("--cancel"));
    assert_eq!(output_of(&mut python), if is_real() { "1\n" } else { "cancelled\n1\n" });
    assert_eq!(database.sql("SELECT id, LEN(name), price, seen FROM calls"), "1|5000|-1.25|2024-01-31 08:00:00.123456");
}
