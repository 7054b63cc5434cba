use std::{env, error::Error, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    let descriptors = PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin");
    let mut config = tonic_prost_build::configure()
        .file_descriptor_set_path(descriptors)
        .btree_map(".")
        .skip_debug([".drover.v1.Lease", ".drover.v1.SubmitJobRequest"])
        .type_attribute(".drover.v1.Counts", "#[derive(serde::Deserialize)]");
    for message in ["Job", "Counts", "SplitCounts", "Split", "Worker"] {
        let serialize = r#"#[derive(serde::Serialize)] #[serde(rename_all = "camelCase", default)]"#;
        config = config.type_attribute(format!(".drover.v1.{message}"), serialize);
    }
    for (field, function) in [
        ("Job.state", "job_state"),
        ("Split.state", "split_state"),
        ("Job.submitted_at", "timestamp"),
        ("Job.started_at", "timestamp"),
        ("Job.ended_at", "timestamp"),
        ("Job.snapshot_at", "timestamp"),
    ] {
        let attribute = format!(r#"#[serde(serialize_with = "crate::json::{function}")]"#);
        config = config.field_attribute(format!(".drover.v1.{field}"), attribute);
    }
    config.compile_protos(&["drover/v1/jobs.proto", "drover/v1/workers.proto"], &["."])?;
    Ok(())
}
