//! A value that comes by the log equals the one that comes by the copy.

use std::process::Command;

use drover_integration_tests::process::output_of;
use drover_integration_tests::row_log::{self, url};
use drover_integration_tests::servers::mysql::Flavor;
use drover_integration_tests::servers::postgres::Postgres;
use drover_integration_tests::tool;

use super::{Pair, on_each_server};

on_each_server!(
    every_type_is_followed_into_mysql_with_and_without_a_key,
    other_systems_get_the_same_from_the_log_as_from_the_copy
);

/// Each type with its values, between semicolons.
const TYPES: &[(&str, &str)] = &[
    ("tinyint", "-128; 127"),
    ("tinyint unsigned", "255; 0"),
    ("smallint", "-32768"),
    ("smallint unsigned", "65535"),
    ("mediumint", "-8388608; 8388607; -1"),
    ("mediumint unsigned", "16777215"),
    ("int(5) unsigned zerofill", "4294967295; 7"),
    ("bigint", "-9223372036854775808; 9007199254740993"),
    ("bigint unsigned", "18446744073709551615; 1"),
    ("boolean", "true; false"),
    ("float", "1.1; -3.4e38; 1e-30; 16777217"),
    ("float(7,3)", "1.234"),
    ("double", "0.1; 1.7976931348623157e308; -5e-300"),
    ("decimal(10,0)", "-9999999999; 0"),
    ("decimal(5,5)", "-0.00001; 0.99999; 0"),
    ("decimal(18,9) unsigned", "123456789.000000001; 0.5"),
    ("decimal(65,30)", "-12345678901234567890123456789012345.123456789012345678901234567891; 1000000000.000000001"),
    ("bit(1)", "1; 0"),
    ("bit(13)", "8191; 256"),
    ("bit(64)", "18446744073709551615; 49"),
    ("year", "1901; 2155; 0"),
    ("date", "'1000-01-01'; '9999-12-31'; '0000-00-00'"),
    ("time", "'-838:59:59'; '838:59:59'; '00:00:00'; '12:34:56'"),
    ("time(1)", "'-00:00:00.1'; '-01:02:03.9'; '23:59:59.9'"),
    ("time(4)", "'-00:00:01.0001'; '100:00:00.9999'"),
    ("time(6)", "'-12:00:00.000001'; '00:00:00.999999'"),
    ("datetime", "'9999-12-31 23:59:59'; '0000-00-00 00:00:00'"),
    ("datetime(3)", "'2024-03-10 02:30:00.123'"),
    ("datetime(6)", "'1000-01-01 00:00:00.000001'"),
    // Chicago's and Berlin's clocks showed these times twice.
    ("timestamp null", "'2024-11-03 06:30:00'; '2024-11-03 07:30:00'; '2024-10-27 00:30:00'; '2024-10-27 01:30:00'; 0"),
    ("timestamp(5) null", "'1970-01-01 00:00:01.00001'; '2038-01-19 03:14:07.99999'"),
    ("char(5)", "'a '; ''; ' é😀'"),
    ("char(255)", "repeat('😀', 255); 'NULL'"),
    ("varchar(20)", r#"'a '; 'A'; 'it''s\\N\t\n"'; ''"#),
    ("varchar(300)", "repeat('é', 300)"),
    ("tinytext", "'x'"),
    ("mediumtext", "repeat('long ', 14000)"),
    ("binary(4)", "x'61000000'; x'00'; x'20202020'"),
    ("varbinary(9)", "x'00ff5c0927'; ''"),
    ("longblob", "x'000a0d'; repeat(x'ff', 300)"),
    ("enum('a','it''s','2','é\\\\')", r"'it''s'; '2'; 'é\\'; 'a'"),
    ("enum('é','b') character set latin1", "'é'"),
    ("set('a','b','c','d','e','f','g','h','i')", "'a,i'; ''; 'b'"),
    ("point", "point(1, 2)"),
    ("varchar(9) character set latin1", "'é€'; 'E'"),
    ("char(9) character set gbk", "'中文'"),
    ("text character set sjis", "'表ソ'"),
    ("char(3) character set utf16", "'😀 a'"),
    ("char(3) character set utf32", "'é '"),
    ("varchar(3) character set ucs2", "'中 '"),
    ("varchar(3) character set utf8", "'中'"),
    (
        "json",
        r#"'{"b": [1, -40000, 3000000000, 18446744073709551615, true, null, {}], "é": "\\"\\u0001\\n😀"}';
           '[1.5, 1e15, 1e-16, 0.000001, 2.0, -1.25e300]'; '"text"'; 'null'; json_array(repeat('x', 70000), 70000, 1)"#,
    ),
];
const MARIADB_TYPES: &[(&str, &str)] = &[
    ("uuid", "'123e4567-e89b-12d3-a456-426655440000'; '00000000-0000-0000-0000-000000000000'"),
    ("inet6", "'1::'; '::ffff:1.2.3.4'; '1:0:2:3:4:5:6:7'; '::1.2.3.4'; '::'"),
    ("inet4", "'10.0.0.0'"),
    ("varchar(300) compressed", "repeat('a', 200); 'b'; ''"),
    ("blob compressed", "repeat('ab', 900)"),
];
const MYSQL_TYPES: &[(&str, &str)] = &[
    ("varchar(9) character set gb18030", "'😀中'"),
    // Values of SQL's own types, which a target's `JSON` keeps only as their text.
    ("json", "json_array(date '2024-02-29', time '-01:02:03.5', timestamp '2024-01-02 03:04:05.6', x'ff00', 12.5)"),
];

/// The definitions of the columns, and the rows. The last row is all NULL.
fn columns_and_rows(flavor: Flavor) -> (String, Vec<String>) {
    let types = [TYPES, if flavor == Flavor::MariaDb { MARIADB_TYPES } else { MYSQL_TYPES }].concat();
    let columns: Vec<String> =
        types.iter().enumerate().map(|(place, (type_, _))| format!("c{place} {type_}")).collect();
    let row = |number: usize| {
        let values = types.iter().map(|(_, values)| values.split(';').nth(number).unwrap_or("null"));
        format!("({number}, {})", values.collect::<Vec<_>>().join(","))
    };
    (columns.join(", "), (0..6).map(row).collect())
}

fn every_type_is_followed_into_mysql_with_and_without_a_key(flavor: Flavor) {
    let (columns, rows) = columns_and_rows(flavor);
    let pair = Pair::copied(
        flavor,
        &format!("create table keyed (id int primary key, {columns}); create table bare (id int, {columns})"),
    );
    let rows = rows.join(",");
    pair.follows(&format!(
        "set time_zone = '+00:00'; create table made (id int, {columns});
         insert into keyed values {rows}; insert into bare values {rows}, {rows}; insert into made values {rows}"
    ));
    pair.follows(
        "update keyed set id = id + 10; update bare set id = 7 order by id limit 9; delete from made where id < 5",
    );
    pair.follows("delete from bare");
}

fn other_systems_get_the_same_from_the_log_as_from_the_copy(flavor: Flavor) {
    let (columns, rows) = columns_and_rows(flavor);
    let insert = |table: &str| format!("set time_zone = '+00:00'; insert into {table} values {};", rows.join(","));
    let setup = format!("create table copied (id int, {columns}); create table logged like copied;");
    let Pair { user, source, .. } = Pair::on(row_log::shared(flavor), &(setup + &insert("copied") + &insert("logged")));
    let (postgres, file) = (Postgres::shared().database(), user.home.join("target.db"));
    let catch_up = || {
        for target in [postgres.as_superuser().url(), format!("sqlite:{}", file.display())] {
            user.call(&["migrate", &url(&source), &target, "--catch-up"]).succeeded();
        }
    };
    catch_up();
    source.sql("delete from logged");
    catch_up();
    source.sql(&insert("logged"));
    catch_up();

    let query = |table| format!("select * from {table} order by id");
    let [copied, logged] = ["copied", "logged"].map(|table| {
        postgres.as_superuser().sql(&query(table))
            + &output_of(Command::new(tool("sqlite3")).arg(&file).args([".mode quote", &query(table)]))
    });
    assert!(copied.len() > 140_000, "{copied}");
    assert_eq!(copied.split(['|', ',']).zip(logged.split(['|', ','])).find(|(one, other)| one != other), None);
    assert_eq!(copied.len(), logged.len());
}

#[test]
fn rows_are_found_by_keys_of_any_type() {
    for flavor in [Flavor::MariaDb, Flavor::Mysql57, Flavor::Mysql] {
        let keys = [
            ("bigint unsigned", "18446744073709551615", "18446744073709551614"),
            ("decimal(30,10)", "12345678901234567890.0000000001", "12345678901234567890.0000000002"),
            ("float", "1.1", "1.2"),
            ("varchar(9) character set latin1", "'é'", "'it''s'"),
            ("varchar(9) character set sjis", "'表'", "'ソ'"),
            ("varchar(9) character set utf16", "'😀'", "'b'"),
            ("binary(3)", "x'00'", "x'5c27'"),
            ("timestamp(3) default 0", "'2024-11-03 06:30:00.5'", "'2024-11-03 07:30:00.5'"),
            ("date", "'0000-00-00'", "'2024-01-01'"),
            ("bit(9)", "49", "1"),
            ("year", "0", "2000"),
            ("enum('2','1')", "'1'", "'2'"),
        ];
        let each = |sql: &dyn Fn(usize, &str, &str, &str) -> String| -> String {
            keys.iter().enumerate().map(|(place, (type_, one, other))| sql(place, type_, one, other)).collect()
        };
        let setup = each(&|n, type_, one, other| {
            format!(
                "set time_zone = '+00:00'; create table one{n} (k {type_} primary key, v int);
                 create table two{n} (k {type_}, j int, v int, primary key (k, j));
                 insert into one{n} values ({one}, 1), ({other}, 2); insert into two{n} select k, 1, v from one{n};"
            )
        });
        let pair = Pair::copied(flavor, &setup);
        pair.follows(&each(&|n, _, _, _| format!("update one{n} set v = v + 2; update two{n} set v = v + 2;")));
        pair.follows(&each(&|n, _, _, _| format!("delete from one{n} where v = 3; delete from two{n} where v = 4;")));
    }
}
