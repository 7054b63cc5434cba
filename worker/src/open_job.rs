//! What a worker keeps of a job between its splits: the connectors, and a spare hold on the snapshot.

use std::sync::Arc;

use drover_common::{Error, Job, Result};
use drover_engine::Route;
use drover_proto::Invitation;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::Config;

pub fn route_of(job: &str, config: &Config) -> Result<Arc<Route>> {
    let job: Job = serde_json::from_str(job).map_err(|_| Error::internal("the lease holds an unreadable job"))?;
    Route::new(&job, config.connectors, config.files.clone()).map(Arc::new)
}

#[derive(Clone, PartialEq, Eq)]
pub enum Spare {
    Joining,
    Held(String),
    Absent,
}

pub struct OpenJob {
    pub route: Arc<Route>,
    pub spare: watch::Receiver<Spare>,
    holder: Option<AbortOnDropHandle<()>>,
    /// The token of the invitation that opened it, if one did.
    pub invitation: String,
    invited_sessions: u32,
}

impl OpenJob {
    pub fn new(route: Arc<Route>) -> Self {
        Self {
            route,
            spare: watch::channel(Spare::Absent).1,
            holder: None,
            invitation: String::new(),
            invited_sessions: 0,
        }
    }

    /// Starts to open its sessions for a snapshot that the leader is about to take.
    pub fn invited(route: Arc<Route>, Invitation { token, sessions, .. }: Invitation) -> Self {
        let mut job = Self::new(route);
        job.hold_spare(std::slice::from_ref(&token));
        Self { invitation: token, invited_sessions: sessions, ..job }
    }

    /// How many of the job's tasks can read under a snapshot that it was invited to.
    pub fn sessions(&self) -> u32 {
        if *self.spare.borrow() == Spare::Absent { 0 } else { self.invited_sessions }
    }

    /// Joins the snapshot, unless it is held already. Failing to is no error: it only costs a spare.
    pub fn hold_spare(&mut self, tokens: &[String]) {
        if tokens.is_empty() || self.holder.as_ref().is_some_and(|holder| !holder.is_finished()) {
            return;
        }
        let (state, spare) = watch::channel(Spare::Joining);
        let (route, tokens) = (self.route.clone(), tokens.to_vec());
        (self.spare, self.invited_sessions) = (spare, 0);
        self.holder = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            let held = route.source.hold(&tokens).await.inspect_err(|error| tracing::debug!("no spare: {error}"));
            if let Ok(Some(snapshot)) = held {
                state.send_replace(Spare::Held(snapshot.token()));
                snapshot.lost().await;
            }
            state.send_replace(Spare::Absent);
        })));
    }
}

impl Spare {
    pub fn token(&self) -> Option<String> {
        if let Self::Held(token) = self { Some(token.clone()) } else { None }
    }
}
