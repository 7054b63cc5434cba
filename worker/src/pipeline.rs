//! The way of a split: read, transform, write, ask to commit, commit.

use std::time::{Duration, Instant};

use drover_common::job::{Rate, Settings};
use drover_common::pacer::Pacer;
use drover_common::work::Split;
use drover_common::{Error, ErrorKind, Result, failpoint};
use drover_connector_api::{
    Batch, BatchLimit, Layout, ReadRequest, Reader, Rejects, SourceSession, WriteRequest, Writer,
};
use drover_engine::Route;
use drover_proto::{Counts, TableCounts, ThrottleRequest};
use tokio::sync::watch;

use crate::dirty_files::DirtyFiles;
use crate::metrics::METRICS;
use crate::open_job::Spare;
use crate::slot::Sessions;
use crate::task::{CALL_TIMEOUT, Task};

pub async fn copy(
    task: &mut Task,
    route: &Route,
    split: &Split,
    spare: watch::Receiver<Spare>,
    sessions: &mut Sessions,
) -> Result<()> {
    let started = Instant::now();
    let files = DirtyFiles::new(&task.config, &route.settings, &task.attempt)?;
    task.unless_stopped(async { connect(route, &task.snapshot_tokens(spare).await, sessions).await }).await?;
    let Sessions { source: Some(source), sink: Some(sink), pacer, .. } = sessions else {
        return Err(Error::internal("a slot lost its sessions"));
    };

    failpoint::reach("before-begin");
    let parts = drover_connector_api::joined::parts(&*route.source, split)?;
    let (first, later) = parts.split_first().ok_or_else(|| Error::internal("a split has no parts"))?;
    let reader = task.unless_stopped(source.open(first)).await?;
    let layout = route.transformers.layout(&reader.layout())?;
    let attempt = task.attempt.clone();
    let mut flow = Flow {
        task,
        route,
        rejects: Rejects::new(&split.label, task.lease.dirty_allowance, files.spool()),
        counts: Counts::default(),
        pacer: pacer.get_or_insert_with(|| Pacer::new(route.settings.channel_rate)),
        clock: started,
        is_hidden: true,
        has_sent_dirty_rows: false,
    };
    flow.spend(|counts| &mut counts.source_micros);
    let begin = sink.begin(WriteRequest { attempt: &attempt, split: first, layout: &layout });
    let mut writer = task.unless_stopped(task.wait.during(begin)).await?;
    flow.spend(|counts| &mut counts.target_micros);
    let mut result = task.unless_stopped(flow.pump(reader, writer.as_mut())).await;
    if result.is_ok() {
        result = task.unless_stopped(flow.finish((first, later), source.as_mut(), writer.as_mut(), &files)).await;
    }
    if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::TooManyDirtyRows) {
        files.publish(&mut flow.rejects)?;
    }
    // Past its grant a split is committed even if the job stops meanwhile: that is quicker than settling it.
    let result = match result {
        Ok(()) => {
            failpoint::reach("after-grant");
            task.wait.during(writer.commit()).await.inspect(|()| failpoint::reach("after-commit"))
        }
        failed => failed,
    };
    flow.spend(|counts| &mut counts.target_micros);
    flow.publish_progress();
    if result.is_ok() {
        METRICS.committed(&flow.counts);
    }
    if !flow.has_sent_dirty_rows {
        task.unsent_dirty_rows = flow.rejects.sample().to_vec();
    }
    result
}

async fn connect(route: &Route, tokens: &[String], sessions: &mut Sessions) -> Result<()> {
    if sessions.source.is_none() || sessions.sink.is_none() {
        let (source, sink) = tokio::try_join!(route.source.session(tokens), route.sink.session())?;
        (sessions.source, sessions.sink) = (Some(source), Some(sink));
    }
    Ok(())
}

struct Flow<'a> {
    task: &'a Task,
    route: &'a Route,
    rejects: Rejects,
    counts: Counts,
    pacer: &'a mut Pacer,
    /// Time up to here is accounted for.
    clock: Instant,
    /// False once the writer has been given permission to commit in advance.
    is_hidden: bool,
    has_sent_dirty_rows: bool,
}

impl Flow<'_> {
    /// Moves all rows of one part.
    async fn pump(&mut self, mut reader: Box<dyn Reader + '_>, writer: &mut dyn Writer) -> Result<()> {
        let (native, limit) = (writer.native(), batch_limit(&self.route.settings));
        let source = reader.layout();
        self.rejects.name_values(source.schema.fields().iter().map(|field| field.name().clone()).collect());
        loop {
            let dirty_before = self.rejects.count();
            let batch = reader.next(ReadRequest { native, limit, rejects: &mut self.rejects }).await;
            self.counts.rows_read += self.rejects.count() - dirty_before;
            self.spend(|counts| &mut counts.source_micros);
            let Some(batch) = batch? else { break };
            let (rows, bytes) = (batch.rows() as u64, batch.bytes() as u64);
            self.counts.rows_read += rows;
            self.counts.bytes += bytes;
            let batch = self.transform(&source, batch)?;
            self.throttle(rows, bytes).await?;
            if batch.rows() > 0 {
                self.ask_in_advance(writer).await?;
                self.task.wait.during(writer.write(batch, &mut self.rejects)).await?;
            }
            self.spend(|counts| &mut counts.target_micros);
            self.publish_progress();
            failpoint::reach("mid-copy");
            // Connectors that never wait must not keep the task from seeing a stop.
            tokio::task::consume_budget().await;
        }
        Ok(())
    }

    /// Moves the split's later parts, and returns with permission to commit.
    async fn finish(
        &mut self,
        (first, later): (&Split, &[Split]),
        source: &mut dyn SourceSession,
        writer: &mut dyn Writer,
        files: &DirtyFiles,
    ) -> Result<()> {
        let mut last = first;
        for split in later {
            let reader = source.open(split).await?;
            let request = WriteRequest { attempt: &self.task.attempt, split, layout: &reader.layout() };
            self.spend(|counts| &mut counts.source_micros);
            self.task.wait.during(writer.next_part(request, &mut self.rejects)).await?;
            self.spend(|counts| &mut counts.target_micros);
            self.count_table(std::mem::replace(&mut last, split))?;
            self.pump(reader, writer).await?;
        }
        self.ask_in_advance(writer).await?;
        if self.is_hidden {
            // What `prepare` leaves may outlive its session, and an attempt that was settled already is not settled again.
            self.task.confirm_lease().await?;
        }
        let prepared = self.task.wait.during(writer.prepare(&mut self.rejects)).await?;
        self.spend(|counts| &mut counts.target_micros);
        self.count_table(last)?;
        self.publish_progress();
        if prepared.rows != self.counts.rows_written {
            let (taken, sent) = (prepared.rows, self.counts.rows_written);
            return Err(Error::system(format!("the target took {taken} rows, but was sent {sent}")));
        }
        // Before the grant, since an attempt with a grant may be found committed after its worker has died.
        files.publish(&mut self.rejects)?;
        if self.is_hidden {
            failpoint::reach("before-grant");
            let granted = self.task.ask_to_commit(prepared.receipt, self.counts.clone(), self.rejects.sample()).await;
            self.has_sent_dirty_rows = true;
            if granted.as_ref().is_err_and(|error| error.kind() == ErrorKind::Stopped) {
                files.withdraw(self.task.attempt.number);
            }
            granted?;
        }
        Ok(())
    }

    /// A writer that cannot hide its rows needs permission before the first.
    async fn ask_in_advance(&mut self, writer: &mut dyn Writer) -> Result<()> {
        if let Some(receipt) = writer.receipt_in_advance().filter(|_| self.is_hidden) {
            self.is_hidden = false;
            self.task.ask_to_commit(receipt, Counts::default(), &[]).await?;
        }
        Ok(())
    }

    /// Puts the rows that no table has yet down to that of a part which has just been written.
    fn count_table(&mut self, part: &Split) -> Result<()> {
        let Some((name, line)) = self.route.table_line(part)? else { return Ok(()) };
        self.publish_progress();
        let Counts { rows_read, rows_written, rows_dirty, tables, .. } = &mut self.counts;
        let rest = |all: u64, of: fn(&TableCounts) -> u64| all.saturating_sub(tables.values().map(of).sum());
        let (read, written, dirty) = (
            rest(*rows_read, |table| table.rows_read),
            rest(*rows_written, |table| table.rows_written),
            rest(*rows_dirty, |table| table.rows_dirty),
        );
        let line = tables.entry(name).or_insert(line);
        line.rows_read += read;
        line.rows_written += written;
        line.rows_dirty += dirty;
        Ok(())
    }

    fn transform(&mut self, source: &Layout, batch: Batch) -> Result<Batch> {
        match batch {
            Batch::Arrow(rows) if !self.route.transformers.is_empty() => {
                let accounted_before = rows.num_rows() as u64 + self.rejects.count();
                let rows = self.route.transformers.apply(&source.schema, rows, &mut self.rejects)?;
                self.counts.rows_filtered += accounted_before - rows.num_rows() as u64 - self.rejects.count();
                Ok(Batch::Arrow(rows))
            }
            batch => Ok(batch),
        }
    }

    async fn throttle(&mut self, rows: u64, bytes: u64) -> Result<()> {
        let Settings { job_rate, channel_rate, .. } = self.route.settings;
        let mut wait = Duration::ZERO;
        if channel_rate != Rate::default() {
            wait = self.pacer.charge(rows, bytes, jiff::Timestamp::now());
        }
        if job_rate != Rate::default() {
            let request = &ThrottleRequest { job_id: self.task.attempt.job.0.clone(), rows, bytes };
            let charge = self
                .task
                .config
                .coordinators
                .call_until_answered(CALL_TIMEOUT, |to| async { to.tasks().throttle(request.clone()).await });
            wait = wait.max(Duration::from_micros(charge.await?.wait_micros));
        }
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
            self.spend(|counts| &mut counts.throttle_micros);
        }
        Ok(())
    }

    /// Puts the time since the last call down to one of the counts.
    fn spend(&mut self, account: impl FnOnce(&mut Counts) -> &mut u64) {
        let since = std::mem::replace(&mut self.clock, Instant::now());
        *account(&mut self.counts) += (self.clock - since).as_micros() as u64;
    }

    fn publish_progress(&mut self) {
        let counts = &mut self.counts;
        counts.rows_dirty = self.rejects.count();
        let unchanged =
            self.rejects.tallies().get(drover_connector_api::rejects::UNCHANGED).copied().unwrap_or_default();
        counts.rows_written = counts.rows_read.saturating_sub(counts.rows_dirty + counts.rows_filtered + unchanged);
        counts.tallies.clone_from(self.rejects.tallies());
        METRICS.progress(&self.task.progress.send_replace(counts.clone()), counts);
    }
}

/// Under a rate limit a batch is a tenth of a second's worth, so that the flow is even.
fn batch_limit(settings: &Settings) -> BatchLimit {
    let tenth = |job: Option<u64>, channel: Option<u64>, usual: usize| {
        let caps = job.map(|cap| cap / u64::from(settings.channels.max(1))).into_iter().chain(channel);
        caps.fold(usual as u64, |size, cap| size.min(cap / 10)).max(1) as usize
    };
    let (job, channel, usual) = (settings.job_rate, settings.channel_rate, BatchLimit::default());
    BatchLimit { rows: tenth(job.rows, channel.rows, usual.rows), bytes: tenth(job.bytes, channel.bytes, usual.bytes) }
}
