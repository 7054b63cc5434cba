//! Makes one split of a plan's, for a target that is a single file. Its writer takes them as the parts of one.

use drover_common::Result;
use drover_common::work::{Spec, Split};

use serde::{Deserialize, Serialize};

use crate::{Plan, Source};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Joined {
    joined_splits: Vec<Split>,
}

pub fn join(plan: &mut Plan) -> Result<()> {
    let [first, more @ ..] = &plan.splits[..] else { return Ok(()) };
    if !more.is_empty() {
        let (table, label) = (first.table, format!("{} and {} more", first.label, more.len()));
        let estimated_rows = plan.splits.iter().map(|split| split.estimated_rows).sum();
        let spec = Spec::new(&Joined { joined_splits: std::mem::take(&mut plan.splits) })?;
        plan.splits = vec![Split { table, label, estimated_rows, spec }];
        plan.notes.push("The target is one file, so the splits are read one after another.".to_owned());
    }
    Ok(())
}

/// The splits as the source planned them.
pub fn members(split: &Split) -> Vec<Split> {
    split.spec.decode().map_or_else(|_| vec![split.clone()], |joined: Joined| joined.joined_splits)
}

/// What a split is read as, one after another.
pub fn parts(source: &dyn Source, split: &Split) -> Result<Vec<Split>> {
    Ok(members(split).iter().map(|member| source.parts(member)).collect::<Result<Vec<_>>>()?.concat())
}
