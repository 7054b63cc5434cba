//! `drover migrate`: writes the job that copies a whole database, and runs it or shows its plan.

use std::process::ExitCode;

use clap::Args;
use drover_common::job::sync::MASK_KEY;
use drover_common::job::{Datasources, ParseOptions, Verify};
use drover_common::work::{Stage, Work};
use drover_common::{Error, Job, Result};
use drover_connector_api::database::Script;
use drover_connector_api::sql::JdbcUrl;
use drover_connector_api::{Connector, FileAccess, Moment};
use drover_connectors::ALL;
use drover_engine::follow::Goal;
use drover_engine::{Route, migrate};
use drover_proto::SubmitJobRequest;
use indicatif::HumanCount;
use serde_json::{Value, json};

use crate::arguments::{Resuming, assumption};
use crate::follow::FollowFlags;
use crate::output::print;
use crate::passwords;
use crate::place::Place;

#[derive(Args)]
pub struct Migrate {
    /// postgresql://user@host/database, or mysql://, sqlite:, opengauss://, oracle://; the password may be in DROVER_SOURCE_PASSWORD, PGPASSWORD, ~/.pgpass or MYSQL_PWD
    #[arg(value_name = "SOURCE_URL")]
    source: String,
    /// A database, with DROVER_TARGET_PASSWORD, or a folder for Parquet files: a path, s3:// or hdfs://
    #[arg(value_name = "TARGET_URL")]
    target: String,
    /// Take only the tables whose name or schema.name matches one of these; * and ? are wildcards
    #[arg(long, value_name = "PATTERN")]
    include: Vec<String>,
    /// Leave out the tables that match
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<String>,
    /// Replace the target's tables even if they hold rows
    #[arg(long)]
    overwrite: bool,
    /// Carry over neither owners nor privileges
    #[arg(long)]
    no_owner: bool,
    /// Between two systems: put all names in lower case
    #[arg(long)]
    lowercase: bool,
    /// Between two systems: choose a type, as in 'tinyint(1)=smallint' or 'people.born=date else null'
    #[arg(long, value_name = "RULE")]
    cast: Vec<String>,
    /// Replace a column's values, in all tables or as TABLE.COLUMN in one: COLUMN=hash, =null or =value:TEXT
    #[arg(long = "mask", value_name = "COLUMN=MASK", value_parser = crate::copy::column_and_mask)]
    masks: Vec<(String, Value)>,
    /// How many tasks run at once
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    channels: Option<u32>,
    /// Set aside up to so many rows that the target cannot hold, and go on
    #[arg(long, value_name = "ROWS")]
    error_limit: Option<u64>,
    /// Compare the copy with the source, under the copy's snapshot; with --cutover, compare them before it
    #[arg(long)]
    verify: bool,
    /// Copy nothing, and compare the tables as they are now
    #[arg(long, conflicts_with_all = ["verify", "overwrite"])]
    verify_only: bool,
    /// Print the plan and the DDL, and change nothing
    #[arg(long, conflicts_with = "resume")]
    dry_run: bool,
    #[command(flatten)]
    following: FollowFlags,
    #[command(flatten)]
    resuming: Resuming,
    #[command(flatten)]
    place: Place,
}

pub async fn migrate(arguments: Migrate) -> Result<ExitCode> {
    let verify = match (arguments.verify_only, arguments.verify) {
        (true, _) => Verify::Only,
        (false, true) => Verify::AfterCopying,
        (false, false) => Verify::No,
    };
    let goal = arguments.following.goal();
    let log = ALL.of_url(&arguments.source).and_then(|source| source.change_log);
    let compares = verify != Verify::No || log.is_some_and(|log| !log.is_complete());
    if goal != Some(Goal::Cutover) || !compares {
        return arguments.run(goal, verify).await;
    }
    if arguments.dry_run {
        return arguments.run(Some(Goal::VerifiedCutover), verify).await;
    }
    // The source keeps its log unless the tables are found equal.
    for (goal, verify) in [(Some(Goal::CatchUp), Verify::No), (None, Verify::Only)] {
        let status = arguments.run(goal, verify).await?;
        if status != ExitCode::SUCCESS {
            eprintln!("The cutover has not begun. Tables differ also while the source is still being written");
            return Ok(status);
        }
    }
    arguments.run(Some(Goal::VerifiedCutover), Verify::No).await
}

impl Migrate {
    async fn run(&self, goal: Option<Goal>, verify: Verify) -> Result<ExitCode> {
        // A `$` in a password or a pattern is no variable.
        let text = self.job(goal, verify)?.to_string().replace('$', r"\u0024");
        let job = Job::parse(&text, &ParseOptions::default())?.job;
        if self.dry_run {
            return show_plan(&job).await;
        }
        let resume = match self.following.goal() {
            Some(_) => goal.is_some_and(|goal| goal != Goal::Release),
            None => self.resuming.resume,
        };
        let request = SubmitJobRequest {
            job_text: text,
            name: "migrate".to_owned(),
            resume,
            assume: assumption(self.resuming.assume),
            ..SubmitJobRequest::default()
        };
        self.place.run(request, Datasources::default()).await
    }

    fn job(&self, goal: Option<Goal>, verify: Verify) -> Result<Value> {
        let mut reader = login("source", &self.source, migrate::can_be_source)?;
        (reader["include"], reader["exclude"]) = (json!(self.include), json!(self.exclude));
        if !self.masks.is_empty() {
            (reader["mask"], reader[MASK_KEY]) = (self.masks.iter().cloned().collect(), json!(passwords::mask_key()));
        }
        if let Some((word, _)) = Goal::ALL.iter().find(|(_, named)| Some(*named) == goal) {
            reader["follow"] = json!(word);
        }
        let mut writer = match self.target.split_once("://").map(|(scheme, _)| scheme) {
            Some("s3" | "s3a" | "hdfs" | "file") => json!({"path": self.target}),
            // A URL with a typing mistake must not become a folder, whose name would hold its password.
            None if !self.target.contains([':', '@']) => {
                let path =
                    std::path::absolute(&self.target).map_err(|error| Error::user(format!("the target: {error}")))?;
                json!({"path": path.to_string_lossy()})
            }
            _ => login("target", &self.target, migrate::can_be_target)?,
        };
        (writer["overwrite"], writer["keepOwners"]) = (self.overwrite.into(), (!self.no_owner).into());
        // A job without them stays the job that an earlier release began.
        if self.lowercase {
            writer["lowercase"] = true.into();
        }
        if !self.cast.is_empty() {
            writer["cast"] = json!(self.cast);
        }
        let verify = if verify == Verify::Only { json!("only") } else { json!(verify == Verify::AfterCopying) };
        let content = json!({
            "reader": {"name": migrate::READER, "parameter": reader},
            "writer": {"name": migrate::WRITER, "parameter": writer},
        });
        let mut setting = json!({"speed": {"channel": self.channels}, "verify": verify});
        if let Some(rows) = self.error_limit {
            setting["errorLimit"] = json!({"record": rows});
        }
        Ok(json!({
            "job": {"setting": setting, "content": [content]},
            // No instant becomes a wall-clock time, and this zone never repeats an hour.
            "common": {"column": {"timeZone": "UTC"}},
        }))
    }
}

/// Takes the login out of a URL, so that a changed password makes no other job.
fn login(side: &str, url: &str, is_able: fn(&Connector) -> bool) -> Result<Value> {
    let connector = ALL.of_url(url).filter(|connector| is_able(connector));
    if connector.and_then(|connector| connector.database).is_some_and(|database| !database.has_logins()) {
        return Ok(json!({"connection": [{"jdbcUrl": url}]}));
    }
    // Oracle's `thin:user/password@host` is no URL from which the login could be taken.
    let Some(Connector { schemes, .. }) = connector.filter(|_| !url.contains(":thin:")) else {
        return Err(Error::user(format!("the {side}'s URL must start with {}", migrate::schemes(ALL, is_able))));
    };
    let parsed = JdbcUrl::parse(url, schemes, 0).map_err(|error| error.context(format!("the {side}")))?;
    let no_user =
        || Error::user(format!("the {side}'s URL names no user; write it as {}://user@host/database", schemes[0]));
    let usual = || passwords::password_for(side, url, parsed.option("user")?);
    let password = parsed.option("password").map(str::to_owned).or_else(usual);
    let (location, options) = url.split_at(url.find('?').unwrap_or(url.len()));
    let (scheme, location) = location.split_once("://").unwrap_or_default();
    let url = format!("{scheme}://{}{options}", location.rsplit('@').next().unwrap_or_default());
    let username = parsed.option("user").ok_or_else(no_user)?;
    Ok(json!({"username": username, "password": password, "connection": [{"jdbcUrl": url}]}))
}

/// As SQL, in which all but the DDL is a comment.
async fn show_plan(job: &Job) -> Result<ExitCode> {
    let route = Route::new(job, ALL, FileAccess::Anywhere)?;
    let plan = route.plan(&route.check(Moment::BeforePreparing).await?).await?;
    plan.notes.iter().try_for_each(|note| comment(note))?;
    print_stages(&plan.before)?;
    if !plan.splits.is_empty() {
        print(format!("\n-- Stage copy, in {} tasks", plan.splits.len()))?;
    }
    for split in &plan.splits {
        comment(&format!("{}: about {} rows", split.label, HumanCount(split.estimated_rows)))?;
    }
    print_stages(&plan.after)?;
    if !plan.leftovers.is_empty() {
        print(format!("\n{}", plan.leftovers.trim_end()))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn print_stages(stages: &[Stage]) -> Result<()> {
    for stages in stages.chunk_by(|one, next| one.kind == next.kind) {
        let tasks: Vec<&Work> = stages.iter().flat_map(|stage| &stage.tasks).collect();
        print(format!("\n-- Stage {}, in {} tasks", stages[0].kind.name(), tasks.len()))?;
        for task in tasks {
            let Some(script) = task.as_step().map(Script::of).transpose()?.flatten() else {
                comment(task.label())?;
                continue;
            };
            script.statements.iter().try_for_each(|sql| print(format!("{};", sql.trim_end_matches(';'))))?;
            script.ask_source.iter().try_for_each(|sql| comment(&format!("What the source then gives for:\n{sql}")))?;
        }
    }
    Ok(())
}

fn comment(text: &str) -> Result<()> {
    print(format!("-- {}", text.replace(['\n', '\r'], "\n-- ")))
}
