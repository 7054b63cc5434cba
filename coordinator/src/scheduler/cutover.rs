//! A sync file's other tables are written only while its followed ones can go on. After that, the target may be the
//! application's.
//!
//! The job that made a cutover expires, and other machines never knew of it. A follower does not expire. So the rule
//! asks for a follower, and not for the absence of a cutover.

use drover_common::location::{Likeness, Server, overlap};
use drover_common::work::JobId;
use drover_common::{Error, Result};

use super::{Run, Scheduler};

impl Scheduler {
    pub(super) fn refuse_after_cutover(&self, id: &JobId) -> Result<()> {
        let followed = self.jobs[id].footprint.as_ref().map_or(&[][..], |footprint| &footprint.followed[..]);
        let Some(first) = followed.first() else { return Ok(()) };
        let (history, may_be_same) =
            (self.history(), |one: &Server, other: &Server| one.likeness(other) != Likeness::Different);
        let follows = |run: &Run| {
            run.holds_position
                && !run.has_begun_cutover
                && run
                    .footprint
                    .as_ref()
                    .is_some_and(|theirs| overlap(followed, &theirs.written, may_be_same).is_some())
                && history.replacement(run).is_none()
        };
        if history.runs.iter().any(follows) {
            return Ok(());
        }
        Err(Error::user(format!(
            "the target has the followed table {}, but no job here follows it: it has had its cutover, or was released, \
             or is followed from another machine or cluster. An application may be using the target, so the other \
             tables are left as they are. Run this where the follower runs; or to go on writing those tables, take the \
             followed ones out of the file, or give them `skip: true`",
            first.short_name()
        )))
    }
}
