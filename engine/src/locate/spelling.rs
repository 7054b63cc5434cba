//! The footprint of a job that was stored without one, and whose servers no longer let its login in.

use drover_common::Job;
use drover_common::footprint::{Footprint, Purpose};
use drover_connector_api::{Connectors, FileAccess};

use crate::Route;
use crate::incremental::{TARGET_KEYS, spelling};

/// If `earlier` spells its names as `later` does, they are taken to resolve alike.
pub fn footprint_by_spelling(
    connectors: Connectors,
    earlier: &Job,
    later: &Job,
    resolved: &Footprint,
) -> Option<Footprint> {
    let names = |Job { reader, writer, .. }: &Job| {
        let source = spelling(reader, &["connection", "where", "session", "path", "include", "exclude"]);
        [
            reader.name.clone().into(),
            source,
            writer.name.clone().into(),
            spelling(writer, &TARGET_KEYS),
            spelling(writer, &["session"]),
        ]
    };
    if names(earlier) != names(later) {
        return None;
    }
    let Footprint { purpose, options, incremental, .. } =
        Route::new(earlier, connectors, FileAccess::Anywhere).ok()?.outline.footprint;
    let (sources, targets) = (resolved.sources.clone(), resolved.targets.clone());
    let effects = if purpose == Purpose::Copy { resolved.clone() } else { Footprint::default() };
    Some(Footprint { purpose, options, incremental, sources, targets, ..effects })
}
