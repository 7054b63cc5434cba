use std::{env, error::Error, path::PathBuf};

/// What is read from JSON: in the store, or from the console.
#[rustfmt::skip]
const READ: &[&str] = &[
    "Counts", "SubmitJobRequest", "GetJobRequest", "ListJobsRequest", "CancelJobRequest", "ResumeJobRequest",
    "ListSplitsRequest", "ListDirtyRowsRequest", "ListWorkersRequest", "GetSplitMapRequest", "GetThroughputRequest",
    "ListDatasourcesRequest", "Database", "ListTablesRequest", "DescribeTableRequest", "PreviewRowsRequest",
    "MatchColumnsRequest", "Mapping", "CheckJobRequest", "RerunJobRequest", "GetJobTextRequest", "GetAccessRequest",
    "AddScheduleRequest", "ScheduleName", "ListSchedulesRequest", "RunScheduleRequest", "TableCounts",
    "GetBreakdownRequest",
];

/// What is written as JSON: by `--json`, or to the console.
#[rustfmt::skip]
const WRITTEN: &[&str] = &[
    "Job", "Counts", "SplitCounts", "Split", "Worker", "SubmitJobResponse", "ListJobsResponse", "ListSplitsResponse",
    "ListDirtyRowsResponse", "ListWorkersResponse", "SplitMap", "SplitCell", "Throughput", "Reading", "Verification",
    "ListDatasourcesResponse", "Datasource", "System", "ListTablesResponse", "DescribeTableResponse", "TableColumn",
    "PreviewRowsResponse", "PreviewRow", "PreviewValue", "MatchColumnsResponse", "ColumnPair", "CheckJobResponse",
    "Excerpt", "Watermark", "TableWatermark", "Following", "TableCounts", "Breakdown", "StageProgress", "TableProgress",
    "JobText", "Access", "Schedule", "ScheduledRun", "ListSchedulesResponse", "RunScheduleResponse", "PlannedRun",
];

const WITH_PASSWORDS: [&str; 5] = ["AddScheduleRequest", "Lease", "SubmitJobRequest", "Database", "CheckJobRequest"];

fn main() -> Result<(), Box<dyn Error>> {
    let descriptors = PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin");
    let path = |name: &str| format!(".drover.v1.{name}");
    let mut config = tonic_prost_build::configure()
        .file_descriptor_set_path(descriptors)
        .btree_map(".")
        .skip_debug(WITH_PASSWORDS.map(path))
        .field_attribute(
            path("Counts.tables"),
            r#"#[serde(skip_serializing_if = "std::collections::BTreeMap::is_empty")]"#,
        )
        .field_attribute(path("SubmitJobRequest.job"), "#[serde(skip)]");
    for (messages, derived) in [(READ, "Deserialize"), (WRITTEN, "Serialize")] {
        for message in messages {
            config = config.type_attribute(path(message), format!("#[derive(serde::{derived})]"));
        }
    }
    for message in READ.iter().chain(WRITTEN).collect::<std::collections::BTreeSet<_>>() {
        config = config.type_attribute(path(message), r#"#[serde(rename_all = "camelCase", default)]"#);
    }
    for (field, function) in [
        ("Job.state", "job_state"),
        ("Split.state", "split_state"),
        ("ColumnPair.fit", "fit"),
        ("Job.submitted_at", "timestamp"),
        ("Job.started_at", "timestamp"),
        ("Job.ended_at", "timestamp"),
        ("Job.snapshot_at", "timestamp"),
        ("Job.paused_at", "timestamp"),
        ("Job.scheduled_for", "timestamp"),
        ("Schedule.next_at", "timestamp"),
        ("Schedule.last_success_at", "timestamp"),
        ("ScheduledRun.time", "timestamp"),
        ("ScheduledRun.state", "job_state"),
        ("Watermark.moved_at", "timestamp"),
    ] {
        config =
            config.field_attribute(path(field), format!(r#"#[serde(serialize_with = "crate::json::{function}")]"#));
    }
    config.compile_protos(&["drover/v1/jobs.proto", "drover/v1/schedules.proto", "drover/v1/workers.proto"], &["."])?;
    Ok(())
}
