//! Recognises the folders of Delta, Hudi and Iceberg tables.
//!
//! Only such a table's log says which of its files count. The others hold rows that were deleted or replaced.

use drover_common::{Error, Result};

use super::store::{Entry, Location, Store, join};

/// What lies in a table's folder, or in one of its partitions, and the format that puts it there.
const MARKS: [(&str, &str); 2] = [(super::delta::LOG, "Delta"), (".hoodie", "Hudi")];
const ICEBERG_LOG: &str = "metadata";

fn refusal(location: &Location, folder: &str, format: &str) -> Error {
    let advice = match format {
        "Delta" => "read it with that folder as the only path, and write it with deltawriter or the format delta",
        _ => "Drover neither reads nor writes that format, so go by way of plain Parquet or ORC in another folder",
    };
    Error::user(format!(
        "{} holds a table in the {format} format, where only the table's log says which files count; {advice}",
        location.show(folder)
    ))
}

/// `children` are all that lies in `folder`.
pub async fn refuse(store: &dyn Store, location: &Location, folder: &str, children: &[Entry]) -> Result<()> {
    for child in children {
        if let Some((_, format)) = MARKS.iter().find(|(mark, _)| child.name().starts_with(mark)) {
            return Err(refusal(location, folder, format));
        }
        if child.is_folder && child.name() == ICEBERG_LOG && has_iceberg_log(store, folder).await? {
            return Err(refusal(location, folder, "Iceberg"));
        }
    }
    Ok(())
}

/// The same for the table that `folder` would belong to if it were a partition, or Iceberg's folder of data.
pub async fn refuse_above(store: &dyn Store, location: &Location, mut folder: &str) -> Result<()> {
    while let Some((parent, name)) = folder.rsplit_once('/').or((!folder.is_empty()).then_some((".", folder)))
        && (name.contains('=') || name == "data")
    {
        folder = parent;
        match format_of(store, folder).await {
            Ok(Some(format)) => return Err(refusal(location, folder, format)),
            Err(error) if error.is_retryable() => return Err(error),
            // The job may well have no right to what lies above its path.
            Ok(None) | Err(_) => {}
        }
    }
    Ok(())
}

async fn format_of(store: &dyn Store, folder: &str) -> Result<Option<&'static str>> {
    for (mark, format) in MARKS {
        if store.stat(&join(folder, mark)).await?.is_some() {
            return Ok(Some(format));
        }
    }
    Ok(has_iceberg_log(store, folder).await?.then_some("Iceberg"))
}

async fn has_iceberg_log(store: &dyn Store, folder: &str) -> Result<bool> {
    Ok(store.list(&join(folder, ICEBERG_LOG)).await?.iter().any(|entry| entry.name().contains(".metadata.json")))
}
