//! What a server, an account and its tables must have in order to be followed.

use drover_common::{Error, Result};

use super::site::Site;
use super::slot::Slot;
use super::tables::Scope;

/// From here on, the log has TRUNCATE.
const OLDEST_RELEASE: u32 = 11;

const FACTS: &str = "SELECT current_setting('wal_level'), pg_is_in_recovery(), \
      (SELECT count(*) FROM pg_replication_slots) >= current_setting('max_replication_slots')::int, \
      (SELECT count(*) FROM pg_stat_replication) >= current_setting('max_wal_senders')::int, \
      has_database_privilege(current_database(), 'create'), quote_ident(current_database()), quote_ident(current_user), \
      current_setting('synchronous_standby_names'), current_setting('application_name')";

pub async fn check(site: &Site, scope: &Scope) -> Result<()> {
    let mut connection = site.connect().await?;
    if !connection.is_at_least(OLDEST_RELEASE) {
        return Err(Error::user(format!("following needs PostgreSQL {OLDEST_RELEASE} or later as the source")));
    }
    let answer = site.read(&mut connection, FACTS).await?;
    let facts = answer.last()?;
    let (level, database, user) = (facts.text(0), facts.text(5), facts.text(6));
    let mut standbys = facts.text(7).split(|letter: char| letter.is_whitespace() || "(),\"".contains(letter));
    let lacks = [
        (
            level != "logical",
            format!("its wal_level is {level}. Run ALTER SYSTEM SET wal_level = logical, and restart it"),
        ),
        (facts.flag(1), "it is a standby, where no publication can be made. Name the primary".to_owned()),
        (
            facts.flag(2),
            "it has no free replication slot. Drop one, or raise max_replication_slots and restart it".to_owned(),
        ),
        (facts.flag(3), "it has no free WAL sender. Raise max_wal_senders, and restart it".to_owned()),
        (
            !facts.flag(4),
            format!("the user may not create a publication. Run GRANT CREATE ON DATABASE {database} TO {user}"),
        ),
        (
            standbys.any(|name| name == "*" || !name.is_empty() && name.eq_ignore_ascii_case(facts.text(8))),
            "its synchronous_standby_names would take Drover for a standby, and make commits wait for it. List the \
             standbys there by name"
                .to_owned(),
        ),
    ];
    let mut problems = unmet(lacks);
    if !facts.flag(3)
        && let Err(error) = site.replicate(&mut connection).await
    {
        let advice = format!("Run ALTER ROLE {user} REPLICATION, or on RDS GRANT rds_replication TO {user}");
        problems.push(with_advice(error, &advice));
    }
    let survey = scope.survey_now(site, &mut connection, &Slot::unique("drover")).await?;
    if let Err(error) = survey.refuse_problems() {
        problems.extend([error, Error::user("--exclude leaves a table out")]);
    }
    Error::join(problems)
}

/// An error for each requirement that the server lacks.
pub fn unmet(lacks: impl IntoIterator<Item = (bool, String)>) -> Vec<Error> {
    let lacks = lacks.into_iter().filter(|(is_lacking, _)| *is_lacking);
    lacks.map(|(_, lack)| Error::user(format!("the source cannot be followed: {lack}"))).collect()
}

/// Unless the error may pass by itself.
pub fn with_advice(error: Error, advice: &str) -> Error {
    if error.is_retryable() { error } else { Error::user(format!("{error}. {advice}")) }
}
