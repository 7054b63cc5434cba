//! `drover copy`: writes the sync file that its flags stand for, and runs it.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::ExitCode;

use clap::Args;
use clap::builder::PossibleValuesParser;
use drover_common::job::Datasources;
use drover_common::job::sync::{Address, GENERATED, Mode, OtherPartitions, password_variable};
use drover_common::{Error, Result};
use drover_proto::SubmitJobRequest;
use serde_json::{Map, Value, json};

use crate::arguments::{DatasourceFile, Resuming, assumption};
use crate::output::print;
use crate::passwords::with_secrets;
use crate::place::Place;

#[derive(Args)]
pub struct Copying {
    /// A database's URL, a datasource's name, a file, a folder that ends in /, or - for standard input
    source: String,
    /// The same, or - for standard output
    target: String,
    /// A table to copy, or a pattern with * and ?
    #[arg(long = "table", value_name = "NAME")]
    tables: Vec<String>,
    /// Copy the rows of this query
    #[arg(long, value_name = "SQL", conflicts_with = "tables")]
    query: Option<String>,
    /// The name in the target, in which * stands for the table's own
    #[arg(long, value_name = "NAME")]
    to: Option<String>,
    /// Copy only the rows that meet this condition
    #[arg(long = "where", value_name = "SQL")]
    filter: Option<String>,
    /// What to do with a target that has rows [default: refuse it]
    #[arg(long, value_parser = PossibleValuesParser::new(Mode::ALL.map(|(name, _)| name)))]
    mode: Option<String>,
    /// The column that the mode incremental follows
    #[arg(long, value_name = "COLUMN")]
    column: Option<String>,
    /// With the mode incremental: also delete the rows that the source no longer has
    #[arg(long)]
    deletes: bool,
    /// The columns that rows are matched by [default: the primary key]
    #[arg(long, value_name = "COLUMN,...", value_delimiter = ',')]
    key: Vec<String>,
    /// Columns to leave out
    #[arg(long, value_name = "COLUMN,...", value_delimiter = ',')]
    exclude: Vec<String>,
    /// Replace a column's values: COLUMN=hash, COLUMN=null or COLUMN=value:TEXT
    #[arg(long = "mask", value_name = "COLUMN=MASK", value_parser = column_and_mask)]
    masks: Vec<(String, Value)>,
    /// New columns that are no masked or excluded ones under another name
    #[arg(long, value_name = "COLUMN,...", value_delimiter = ',')]
    harmless: Vec<String>,
    /// Let a table lose more than half of its rows
    #[arg(long)]
    allow_shrink: bool,
    /// Write a folder for each value of this column
    #[arg(long, value_name = "COLUMN")]
    partition_by: Vec<String>,
    /// What an overwrite does with the partitions that get no rows
    #[arg(long, value_parser = PossibleValuesParser::new(OtherPartitions::CHOICES.map(|(name, _)| name)))]
    other_partitions: Option<String>,
    /// The text of NULL in the source's files, or else in the target's, such as '\N'. An empty one reads every line of bare delimiters as a row
    #[arg(long, value_name = "TEXT")]
    null: Option<String>,
    /// The format of the target's files, or of the source's if only that is files [default: by the extension]
    #[arg(long)]
    format: Option<String>,
    /// How many dirty rows are set aside before the job fails
    #[arg(long, value_name = "ROWS")]
    error_limit: Option<u64>,
    /// How many tasks run at once
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    channels: Option<u32>,
    /// Compare the copy with the source, under the copy's snapshot
    #[arg(long)]
    verify: bool,
    /// Print the sync file that does the same, without its passwords, and copy nothing
    #[arg(long, conflicts_with = "resume")]
    print_job: bool,
    #[command(flatten)]
    datasources: DatasourceFile,
    #[command(flatten)]
    resuming: Resuming,
    #[command(flatten)]
    place: Place,
}

/// The mask is as a job has it.
pub fn column_and_mask(text: &str) -> Result<(String, Value), &'static str> {
    const FORMS: &str = "write it as COLUMN=hash, COLUMN=null or COLUMN=value:TEXT";
    let (column, mask) = text.split_once('=').ok_or(FORMS)?;
    let mask = match mask {
        "hash" | "null" => mask.into(),
        _ => json!({"value": mask.strip_prefix("value:").ok_or(FORMS)?}),
    };
    Ok((column.to_owned(), mask))
}

pub async fn copy(arguments: Copying) -> Result<ExitCode> {
    let (datasources, mut passwords) = (arguments.datasources.load()?, BTreeMap::new());
    let source = end("source", &arguments.source, &datasources, &mut passwords)?;
    let target = end("target", &arguments.target, &datasources, &mut passwords)?;
    // A `$` in a flag is no variable.
    let job_text = yaml(&arguments.job(source, target)?, 0).replace("${", "$${");
    if arguments.print_job {
        return print(job_text.trim_end()).map(|()| ExitCode::SUCCESS);
    }
    if arguments.target == "-" && arguments.place.prints_json() {
        return Err(Error::user("the rows and --json cannot both go to standard output"));
    }
    let request = SubmitJobRequest {
        params: with_secrets(&job_text, passwords),
        job_text: format!("{GENERATED}{job_text}"),
        name: "copy".to_owned(),
        resume: arguments.resuming.resume,
        assume: assumption(arguments.resuming.assume),
        ..SubmitJobRequest::default()
    };
    arguments.place.run(request, datasources).await
}

/// An end's keys. A URL's password goes to `passwords`.
fn end(side: &str, text: &str, datasources: &Datasources, passwords: &mut BTreeMap<String, String>) -> Result<Value> {
    Ok(match Address::of(text) {
        _ if datasources.names().any(|name| name == text) => json!({"datasource": text}),
        Address::Name(name) => json!({"url": name}),
        Address::Path(path) if path == "-" || path.contains("://") => json!({"path": path}),
        Address::Path(path) => {
            let absolute = std::path::absolute(&path).map_err(|error| Error::user(format!("the {side}: {error}")))?;
            let slash = if absolute.is_dir() && !path.ends_with('/') && side == "target" { "/" } else { "" };
            json!({"path": format!("{}{slash}", absolute.display())})
        }
        Address::Database(url) => {
            passwords.extend(url.password.map(|password| (password_variable(side), password.expose().to_owned())));
            json!({"url": url.url.expose(), "username": url.username})
        }
    })
}

impl Copying {
    fn job(&self, mut source: Value, mut target: Value) -> Result<Map<String, Value>> {
        let (from_files, to_files) = (source.get("path").is_some(), target.get("path").is_some());
        if !from_files && !to_files && (self.format.is_some() || self.null.is_some()) {
            let flag = if self.format.is_some() { "--format" } else { "--null" };
            return Err(Error::user(format!("{flag} is for files, but both ends are databases")));
        }
        if let Some(format) = &self.format {
            (if to_files { &mut target } else { &mut source })["fileType"] = json!(format);
        }
        if let Some(text) = &self.null {
            (if from_files { &mut source } else { &mut target })["nullFormat"] = json!(text);
        }
        let names = self.names(from_files, to_files)?;
        let is_one_table = matches!(&names[..], [name] if !name.contains(['*', '?']));
        // As with `cp`, one table goes into the folder itself.
        let is_folder = target.get("path").and_then(Value::as_str).is_some_and(|path| path.ends_with('/'));
        let options = json!({
            "mode": self.mode,
            "query": self.query,
            "to": self.to.as_deref().or((is_one_table && is_folder).then_some(".")),
            "where": self.filter,
            "column": self.column,
            "deletes": self.deletes.then_some(true),
            "key": self.key,
            "exclude": self.exclude,
            "mask": self.masks.iter().cloned().collect::<Map<_, _>>(),
            "harmless": self.harmless,
            "allowShrink": self.allow_shrink.then_some(true),
            "partitionBy": self.partition_by,
            "otherPartitions": self.other_partitions,
        });
        let (defaults, own) = if names.len() == 1 { (Value::Null, options) } else { (options, Value::Null) };
        let tables: Map<String, Value> = names.into_iter().map(|name| (name, given(&own).into())).collect();
        let mut job = given(&json!({
            "source": given(&source),
            "target": given(&target),
            "channels": self.channels,
            "errorLimit": self.error_limit,
            "verify": self.verify.then_some(true),
            "defaults": given(&defaults),
        }));
        job.insert("tables".to_owned(), tables.into());
        Ok(job)
    }

    /// Those of the job's entries. A query and a file are named after their target.
    fn names(&self, from_files: bool, to_files: bool) -> Result<Vec<String>> {
        let file_name = Path::new(&self.source).file_name().and_then(|name| name.to_str()?.split('.').next());
        let stem = file_name.filter(|stem| from_files && !["", "-"].contains(stem) && !stem.contains(['*', '?']));
        match self.to.as_deref().or(stem).or(to_files.then_some("rows")) {
            _ if !self.tables.is_empty() => Ok(self.tables.clone()),
            _ if !from_files && self.query.is_none() => {
                Err(Error::user("say what to copy with --table or --query; --table '*' takes every table"))
            }
            Some(name) => Ok(vec![name.to_owned()]),
            None => Err(Error::user("name the target's table with --to")),
        }
    }
}

/// The keys that have a value.
fn given(keys: &Value) -> Map<String, Value> {
    let is_given = |value: &Value| !value.is_null() && *value != json!([]) && *value != json!({});
    let keys = keys.as_object().into_iter().flatten();
    keys.filter(|(_, value)| is_given(value)).map(|(key, value)| (key.clone(), value.clone())).collect()
}

/// Values are written as JSON, which is YAML too.
fn yaml(keys: &Map<String, Value>, depth: usize) -> String {
    let line = |(key, value): (&String, &Value)| {
        let is_word = !key.is_empty() && key.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
        let key = format!("{}{}", "  ".repeat(depth), if is_word { key.clone() } else { json!(key).to_string() });
        match value {
            Value::Object(inner) => format!("{key}:\n{}", yaml(inner, depth + 1)),
            _ => format!("{key}: {value}\n"),
        }
    };
    keys.iter().map(line).collect()
}
