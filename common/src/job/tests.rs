use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

fn variables(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect()
}

fn read(text: &str, pairs: &[(&str, &str)]) -> Result<Value, String> {
    let document = text::read(text, Some(&variables(pairs)));
    document.map(|document| document.root.into()).map_err(|error| error.to_string())
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, impl ToString>, phrases: &[&str]) -> String {
    let message = result.map_err(|error| error.to_string()).unwrap_err();
    assert!(phrases.iter().all(|phrase| message.contains(phrase)), "{message}");
    message
}

fn datax(setting: &str, siblings: &str) -> Result<Parsed> {
    let text = format!(
        "{{job: {{setting: {setting}, content: {{reader: {{name: 'r'}}, writer: {{name: 'w'}}}}}}, {siblings}}}"
    );
    Job::parse(&text, &ParseOptions::default())
}

#[test]
fn json_is_read_as_people_write_it() {
    let text = "\u{feff}// a job\r\n{ bare: 'it\\'s' /* and */ \"sql\": \"select\r\n\t1 // 2\",\u{a0}\n\
                list: [ // first\n 1 2, 1.10, 12345678901234567890123, -3.5, null, ], \
                escapes: '\\u0001\\001\\1\\x41\\N\\ud83d\\ude00', } // end";
    let expected = json!({
        "bare": "it's",
        "sql": "select\n\t1 // 2",
        "list": [1, 2, "1.10", "12345678901234567890123", -3.5, null],
        "escapes": "\u{1}\u{1}\u{1}A\\N😀",
    });
    assert_eq!(read(text, &[]), Ok(expected));
}

#[test]
fn a_syntax_error_gives_line_column_and_key_but_never_the_text() {
    assert_refused(read("{a: {\n  b: [1，2]}}", &[]), &["a.b[1] (line 2, column 8)", "ASCII punctuation"]);
    assert_refused(read("{a: [\n{b: 1]}", &[]), &["line 2, column 6", "opened on line 2"]);
    assert_refused(read("{a: 1} x", &[]), &["more text"]);
    assert_refused(read("", &[]), &["line 1, column 1"]);
    for text in ["{password: s3cret}", r#"{password: "a"s3cret"}"#, "{password: 's3cret}"] {
        let message = assert_refused(read(text, &[]), &["line 1"]);
        assert!(!message.contains("s3cret"), "{message}");
    }
}

#[test]
fn a_key_given_twice_counts_last_with_a_warning() {
    let parsed = datax("{speed: {channel: 2,\nchannel: 3}}", "").unwrap();
    assert_eq!(parsed.job.settings.channels, 3);
    assert_eq!(parsed.warnings, ["job.setting.speed.channel (line 2, column 1): given twice; the last one counts"]);
}

#[test]
fn size_and_nesting_past_the_limits_are_refused() {
    assert_refused(read(&format!("{{a: {}", "[".repeat(500_000)), &[]), &["nested at most 32 deep"]);
    assert_refused(read(&" ".repeat(2 << 20), &[]), &["larger than 1 MiB"]);
    assert_refused(read(&format!("{{a: '{}'}}", "$v ".repeat(2000)), &[("v", &"x".repeat(1000))]), &["at most 1 MiB"]);
    let many = format!("{{job: {{content: {{transformer: [{}]}}}}}}", "1,".repeat(5000));
    assert_eq!(assert_refused(Job::parse(&many, &ParseOptions::default()), &[]).lines().count(), 100);
}

#[test]
fn variables_are_filled_inside_and_outside_quotes() {
    let given = [("n", "3"), ("dt", "1"), ("dt_end", "2"), ("a.b", "c"), ("list", "\"x\", {y: 1}"), ("two", "x\",\"y")];
    let text = r#"{n: ${n}, where: "$dt $dt_end ${dt}_x ${a.b}", list: [${list}], column: ["${two}"]} // ${none}"#;
    let expected = json!({"n": 3, "where": "1 2 1_x c", "list": ["x", {"y": 1}], "column": ["x", "y"]});
    assert_eq!(read(text, &given), Ok(expected));
}

#[test]
fn a_value_stays_inside_its_string_and_is_not_expanded_again() {
    let given = [("sql", r#"select "a","b", '${tab}\d'"#), ("tab", "\\t"), ("pw", "a\"\\tb")];
    let expected = json!({"querySql": [given[0].1], "delimiter": "\t", "password": given[2].1});
    assert_eq!(read(r#"{querySql: ["${sql}"], delimiter: "$tab", password: "$pw"}"#, &given), Ok(expected));
}

#[test]
fn every_variable_without_a_value_is_named() {
    let text =
        "{a: '${one}', where: 'd = $two', table: ['t_$three'],\npath: '/$blank', password: '${four}', b: '${c:-1}'}";
    let phrases = ["variable one", "variable two", "variable three", "blank is empty", "variable four", "${c must be"];
    assert_refused(read(text, &[("blank", "")]), &phrases);
    assert_refused(read("{channel: $n}", &[]), &["channel (line 1, column 11): the variable n has no value"]);
    assert_refused(read("{a: '${PATH}'}", &[]), &["variable PATH has no value"]);
}

#[test]
fn a_dollar_in_sql_or_a_password_is_no_variable() {
    let sql = "select $1, j->'$.a', $$begin$$, $tag$x $tag$ from v$session, gv_$lock where a ~ 'b$'";
    let text = json!({"querySql": sql, "password": "$a$dt${b}", "pwd": "$ecret", "value": "$5 or $more"});
    assert_eq!(read(&text.to_string(), &[("dt", "1")]), Ok(text));
    assert_eq!(read(r"{where: '\u0024name'}", &[]), Ok(json!({"where": "$name"})));
}

#[test]
fn speed_follows_datax_and_takes_what_datax_refuses() {
    let speed = |speed: &str, core: &str| {
        let parsed =
            datax(&format!("{{speed: {speed}}}"), &format!("core: {{transport: {{channel: {{speed: {core}}}}}}}"));
        let Settings { channels, channels_guessed, job_rate, .. } = parsed.unwrap().job.settings;
        ((!channels_guessed).then_some(channels), job_rate.bytes)
    };
    assert_eq!(speed("{channel: '3', byte: -1, record: 0}", "{byte: -1}"), (Some(3), None));
    assert_eq!(speed("1048576", "{}"), (None, Some(1 << 20)));
    assert_eq!(speed("{channel: 3, byte: 3221225472}", "{}"), (Some(3), Some(3 << 30)));
    assert_eq!(speed("{channel: 2, byte: 400}", "{byte: 100}"), (Some(4), Some(400)));
    assert_eq!(speed("{channel: 9, byte: 400, record: 300}", "{byte: 100, record: 100}"), (Some(3), Some(400)));
    assert_eq!(speed("{channel: ''}", "{channel: 1}"), (None, None));
}

#[test]
fn no_dirty_row_is_allowed_unless_the_job_says_so() {
    let limit =
        |limit: &str| datax(&format!("{{errorLimit: {limit}}}"), "").map(|parsed| parsed.job.settings.error_limit);
    for none in ["null", "0", "{}", "{record: ''}", "{percentage: 0}", "{record: 0, percentage: 0.9}"] {
        assert_eq!(limit(none), Ok(ErrorLimit::Records(0)), "{none}");
    }
    assert_eq!(limit("{record: '5', percentage: 0.01}"), Ok(ErrorLimit::Records(5)));
    assert_eq!(limit("{percentage: '0.30'}"), Ok(ErrorLimit::Fraction(0.3)));
    assert_refused(
        limit("{record: -1, percentage: 2, recrod: 1}"),
        &["record (line 1", "0.02 for 2%", "did you mean record"],
    );
}

#[test]
fn a_second_content_entry_is_refused() {
    assert_refused(
        Job::parse("{job: {content: [{}, {}]}}", &ParseOptions::default()),
        &["job.content", "has 2 entries"],
    );
}

#[test]
fn variables_named_like_core_keys_are_defaults_that_the_job_overrides() {
    let given = [
        ("common.column.timeZone", "GMT+8"),
        ("common.column.extraFormats", "[\"yy\"]"),
        ("core.container.task.failOver.maxRetryTimes", "2"),
    ];
    let options = ParseOptions { variables: variables(&given), ..ParseOptions::default() };
    let text = "{job: {content: {reader: {name: 'r'}, writer: {name: 'w'}}}, common: {column: {timeZone: 'UTC'}}}";
    let Settings { column, max_attempts, .. } = Job::parse(text, &options).unwrap().job.settings;
    assert_eq!(
        (column.time_zone.as_deref(), column.extra_formats, max_attempts),
        (Some("UTC"), Some(vec!["yy".to_owned()]), 2)
    );
}

fn with_datasources(text: &str) -> Result<Parsed> {
    let folder = tempfile::tempdir().unwrap();
    let file = r#"{
        shop: {jdbcUrl: "jdbc:postgresql://a/shop", username: "me", password: {file: "password"}},
        shard: {jdbcUrl: "jdbc:postgresql://b/shop", username: "me", password: "s3cret"},
        other: {jdbcUrl: "jdbc:postgresql://c/x", username: {env: "CARGO_PKG_NAME"}, password: "0ther"},
        lake: {defaultFS: "hdfs://d:1", kerberosKeytabFilePath: "/keytab"},
        unset: {password: {env: "DROVER_NO_SUCH_VARIABLE"}},
    }"#;
    std::fs::write(folder.path().join("datasources.json"), file).unwrap();
    std::fs::write(folder.path().join("password"), "s3cret\r\n").unwrap();
    let datasources = Datasources::load(&folder.path().join("datasources.json")).unwrap();
    Job::parse(text, &ParseOptions { datasources, ..ParseOptions::default() })
}

fn reader_with(parameter: &str) -> Result<Value> {
    let text =
        format!("{{job: {{content: {{reader: {{name: 'r', parameter: {parameter}}}, writer: {{name: 'w'}}}}}}}}");
    with_datasources(&text).map(|parsed| parsed.job.reader.parameter.into())
}

#[test]
fn a_dataworks_job_becomes_the_same_typed_job() {
    let text = r#"{"type": "job", "version": "2.0",
        "steps": [
            {"stepType": "stream", "name": "Out", "category": "writer", "parameter": {"datasource": ""}},
            {"stepType": "postgresql", "name": "In", "category": "reader",
             "parameter": {"datasource": "shop", "table": "t", "column": ["a"]}}],
        "setting": {"errorLimit": {"strategy": "Ignore"}, "speed": {"concurrent": 3, "throttle": true, "mbps": "1.5"},
                    "common": {"column": {"timeZone": "UTC"}}},
        "order": {"hops": [{"from": "In", "to": "Out"}]}}"#;
    let Parsed { job, warnings } = with_datasources(text).unwrap();
    assert_eq!(
        (job.reader.name.as_str(), job.writer.name.as_str(), warnings.len()),
        ("postgresqlreader", "streamwriter", 0)
    );
    let connection = json!([{"jdbcUrl": "jdbc:postgresql://a/shop", "table": "t"}]);
    assert_eq!(
        Value::from(job.reader.parameter),
        json!({"column": ["a"], "connection": connection, "username": "me", "password": "s3cret"})
    );
    assert_eq!(job.positions["steps[1].parameter.connection[0].table"], (5, 50));
    let Settings { channels, job_rate, error_limit, column, .. } = job.settings;
    assert_eq!((channels, job_rate.bytes, error_limit), (3, Some(3 << 19), ErrorLimit::Unlimited));
    assert_eq!(column.time_zone.as_deref(), Some("UTC"));
    assert_eq!(with_datasources(&text.replace("true", "false")).unwrap().job.settings.job_rate, Rate::default());
    assert_refused(
        with_datasources(&text.replace("\"from\": \"In\", \"to\": \"Out\"", "from: 'Out', to: 'In'")),
        &["hops[0]"],
    );
    assert_refused(with_datasources(&text.replace("\"writer\"", "\"reader\"")), &["needs one reader, but has 2"]);
    assert_refused(with_datasources(&text.replace("shop", "")), &["datasource (line 5", "must name a database"]);
}

#[test]
fn each_connection_may_name_a_datasource() {
    let reader =
        reader_with("{connection: [{datasource: 'shop', table: 'a'}, {datasource: 'shard', table: 'b'}]}").unwrap();
    assert_eq!(reader["connection"][1], json!({"table": "b", "jdbcUrl": "jdbc:postgresql://b/shop"}));
    assert_eq!(reader_with("{datasource: 'other', table: 't'}").unwrap()["username"], env!("CARGO_PKG_NAME"));
    assert_eq!(reader_with("{datasource: 'lake', path: 'hdfs://d:1/a'}").unwrap()["defaultFS"], "hdfs://d:1");
    assert_refused(reader_with("{datasource: 'shpo1'}"), &["no datasource \"shpo1\""]);
    assert_refused(reader_with("{datasource: 'unset'}"), &["DROVER_NO_SUCH_VARIABLE is not set"]);
}

#[test]
fn a_job_cannot_send_a_stored_password_elsewhere_nor_fetch_one_itself() {
    for parameter in [
        "{datasource: 'shop', jdbcUrl: 'jdbc:postgresql://mine/x'}",
        "{datasource: 'shop', connection: [{jdbcUrl: ['jdbc:postgresql://mine/x']}]}",
        "{datasource: 'shop', connection: {jdbcUrl: 'jdbc:postgresql://mine/x'}}",
        "{connection: [{datasource: 'shop'}, {jdbcUrl: 'jdbc:postgresql://mine/x'}]}",
        "{connection: [{datasource: 'shop'}, {datasource: 'other'}]}",
        "{datasource: 'shop', host: 'mine', port: 1}",
        "{datasource: 'lake', path: ['/a', 'hdfs://d:11/a']}",
    ] {
        assert!(!assert_refused(reader_with(parameter), &["datasource"]).contains("s3cret"));
    }
    assert_eq!(reader_with("{password: {env: 'PATH'}}").unwrap(), json!({"password": {"env": "PATH"}}));
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![Just(Value::Null), any::<i64>().prop_map(Value::from), "[^$]{0,8}".prop_map(Value::from)];
    leaf.prop_recursive(3, 20, 4, |inner| {
        let object = prop::collection::vec(("[^$]{0,4}", inner.clone()), 0..4).prop_map(Value::from_iter);
        prop_oneof![prop::collection::vec(inner, 0..4).prop_map(Value::from), object]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn strict_json_is_read_as_any_parser_reads_it(value in any_json()) {
        let document = json!({"value": value});
        prop_assert_eq!(read(&format!("{document:#}"), &[]), Ok(document));
    }

    #[test]
    fn no_text_makes_the_reader_panic_or_hang(text in r#"\{[{}\[\]"'\\$:,/*uxv0d8é \n]{0,30}"#, value in r#"[{}"'\\$,/*uvé]{0,6}"#) {
        if let Err(message) = read(&text, &[("v", &value)]) {
            prop_assert!(message.contains("line "), "{}", message);
        }
    }
}
