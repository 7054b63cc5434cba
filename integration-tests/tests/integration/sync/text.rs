//! The text of a sync file, as people write it and as they should not.

use drover_common::Job;
use drover_common::job::{ParseOptions, sync};
use drover_connector_api::FileAccess;
use drover_engine::Route;
use drover_integration_tests::Drover;
use drover_integration_tests::drover::repository;

const ENDS: &str = "source: postgresql://me:s3cret@127.0.0.1/a\ntarget: mysql://me@127.0.0.1/b\n";

fn parse(text: &str) -> Result<Job, String> {
    parse_part(text, None)
}

fn parse_part(text: &str, part: Option<&str>) -> Result<Job, String> {
    let variables = [("day", "x', y: {z"), ("maskKey", super::MASK_KEY)].into_iter();
    let variables = variables.chain(part.map(|part| (sync::PART, part)));
    let variables = variables.map(|(name, value)| (name.into(), value.into())).collect();
    let options = ParseOptions { variables, ..ParseOptions::default() };
    let job = Job::parse(text, &options).map_err(|error| error.to_string())?.job;
    let route = Route::new(&job, drover_connectors::ALL, FileAccess::Anywhere).map_err(|error| error.to_string())?;
    assert_eq!(route.warnings, [""; 0]);
    Ok(job)
}

#[test]
fn a_mistake_is_told_of_with_its_line_and_column_and_no_password() {
    let bomb: String = (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))).collect();
    for (rest, problem) in [
        ("tables:\n  t: {mode: overwite}", "tables.t.mode (line 4, column 7): \"overwite\" is not one of"),
        ("tables:\n  t:\n  t:", "tables.t (line 5, column 3): is given twice"),
        ("tables:\n  *: {}", "line 4, column"),
        ("tables:\n\tt:", "line 4, column"),
        ("tabels: [t]", "did you mean tables?"),
        ("tables: {t: {where: 'day = ${dya}'}}", "the variable dya has no value"),
        ("tables: {t: {column: at}}", "column belongs to the mode incremental"),
        ("tables: {t: {mode: follow}, u: }", "choose with -p sync.part=followed"),
        ("tables: {'*': {exclude: [a]}, t: {mode: follow}}", "so it takes no exclude"),
        ("tables: {'a*': {mode: follow}, '*z': }", "give it a mode of its own"),
        ("tables: {'*': {mode: follow}, 'a*': {mode: mirror}, ab: {mode: follow}}", "take a table back from a*"),
        ("follow: catchUp\ntables: [t]", "needs a table with the mode follow"),
        ("tables: [t]\n---\ntables: [u]", "line 5, column 1: a second document"),
        (&format!("tables: {}{}", "[".repeat(40), "]".repeat(40)), "at most 32 deep"),
        (&format!("a0: &a0 x\n{bomb}"), "larger than 8 MiB"),
    ] {
        let error = parse(&format!("{ENDS}{rest}")).unwrap_err();
        assert!(error.contains(problem) && !error.contains("s3cret"), "{rest}: {error}");
    }
    for source in
        ["postgress://me:s3cret@h/a", "postgresql:/me:s3cret@h/a", "me:s3cret@h/a", "postgresql://h/a", "shop"]
    {
        let error = parse(&format!("source: {source}\ntarget: out/\ntables: [t]")).unwrap_err();
        assert!(error.contains("source") && !error.contains("s3cret"), "{source}: {error}");
    }
}

#[test]
fn the_ways_to_write_one_job_give_the_same_job() {
    let plain = format!("{ENDS}tables:\n  a: {{mode: mirror}}\n  b: {{mode: mirror, to: \"007\"}}\n");
    let json = r#"{"source": "postgresql://me@127.0.0.1/a", "target": {"url": "mysql://127.0.0.1/b", "username": "me"},
        "tables": {"a": {"mode": "mirror"}, "b": {"mode": "mirror", "to": "007"}}}"#;
    let merged =
        format!("---\n# nightly\n{ENDS}tables:\n  a: &same\n    mode: Mirror\n  b:\n    <<: *same\n    to: 007\n");
    for text in [&format!("\u{feff}{}", plain.replace('\n', "\r\n")), &plain.replace('\n', "\r"), json, &merged] {
        assert_eq!(parse(text).unwrap().fingerprint(), parse(&plain).unwrap().fingerprint(), "{text}");
    }
}

#[test]
fn a_variable_is_only_ever_text() {
    let job = parse(&format!("{ENDS}tables:\n  t:\n    where: a = ${{day}} or b = '$1 $${{day}}'")).unwrap();
    assert_eq!(job.sync.unwrap().entries[0].options.filter.as_deref(), Some("a = x', y: {z or b = '$1 ${day}'"));
}

#[test]
fn the_manuals_sync_files_are_valid_and_the_schema_knows_their_keys() {
    let read = |path: &str| std::fs::read_to_string(repository().join(path)).unwrap();
    let pages = ["docs/warehouse.md", "docs/masks.md", "docs/how-to-load-a-warehouse.md"].map(read).concat();
    let example = read("examples/warehouse.yaml");
    let blocks = pages.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next());
    for text in blocks.chain([example.as_str()]) {
        let text = if text.contains("source:") { text.to_owned() } else { format!("{ENDS}{text}") };
        let parts: Vec<&str> = sync::parts(&text, &Default::default()).iter().map(|part| part.name).collect();
        for part in if parts.is_empty() { vec![None] } else { parts.into_iter().map(Some).collect() } {
            assert_eq!(parse_part(&text, part).err(), None, "{text}");
        }
    }
    let schema: serde_json::Value =
        serde_json::from_str(&Drover::default().call(&["schema"]).succeeded().stdout).unwrap();
    let modes = &schema["properties"]["tables"]["additionalProperties"]["properties"]["mode"]["examples"];
    assert!(modes.as_array().unwrap().contains(&"mirror".into()), "{modes}");
}
