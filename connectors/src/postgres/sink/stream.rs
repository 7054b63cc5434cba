//! Loads a split with one COPY, for a job that the first dirty row ends. The latest rows are kept only to name it.

use std::collections::VecDeque;

use bytes::Bytes;
use drover_common::{Error, Result};
use drover_connector_api::Rejects;

use super::copy::Copy;
use super::refusal;
use crate::postgres::net::{Connection, Fault};

/// More than the sockets usually hold between a row's leaving and its being refused.
const KEPT_BYTES: usize = 8 * 1024 * 1024;

#[derive(Default)]
pub struct Stream {
    /// Each batch with the number of rows sent before it.
    kept: VecDeque<(usize, Bytes)>,
    kept_bytes: usize,
    sent: usize,
}

impl Stream {
    pub fn start(connection: &mut Connection, copy: &Copy) -> Self {
        connection.send_copy_in(&copy.statement(&copy.table.name), copy.format);
        Self::default()
    }

    pub async fn write(
        &mut self,
        connection: &mut Connection,
        copy: &Copy,
        rows: Bytes,
        count: usize,
        rejects: &mut Rejects,
    ) -> Result<()> {
        // The batch before this one stays, however large.
        while self.kept_bytes > KEPT_BYTES && self.kept.len() > 1 {
            self.kept_bytes -= self.kept.pop_front().map_or(0, |(_, oldest)| oldest.len());
        }
        self.kept_bytes += rows.len();
        self.kept.push_back((self.sent, rows.clone()));
        self.sent += count;
        connection.send_rows(rows);
        let flushed = connection.flush().await;
        match connection.ready_answer() {
            Some(Err(fault)) => Err(self.explain(connection, copy, fault, rejects).await),
            Some(Ok(_)) => Err(Error::internal("a COPY ended before its rows did")),
            None => Ok(flushed?),
        }
    }

    /// The number of rows that the server took. Sends `closing` after them, and leaves its answer.
    pub async fn finish(
        &mut self,
        connection: &mut Connection,
        copy: &Copy,
        closing: &str,
        rejects: &mut Rejects,
    ) -> Result<u64> {
        connection.send_copy_end(copy.format);
        connection.send(closing);
        self.count(connection, copy, rejects).await
    }

    /// The same number, once the COPY's end has been sent.
    pub async fn count(&self, connection: &mut Connection, copy: &Copy, rejects: &mut Rejects) -> Result<u64> {
        match connection.answer().await {
            Ok(answer) => Ok(copy.accepted(self.sent, answer.counts.first().copied().unwrap_or_default(), rejects)),
            Err(fault) => Err(self.explain(connection, copy, fault, rejects).await),
        }
    }

    async fn explain(&self, connection: &mut Connection, copy: &Copy, fault: Fault, rejects: &mut Rejects) -> Error {
        if !fault.is_about_rows() {
            return fault.into();
        }
        let row = refusal::refused_row(&fault, connection.endpoint().dialect()).and_then(|row| {
            let (first, rows) = self.kept.iter().rfind(|(first, _)| *first <= row)?;
            let rest = &rows[copy.format.length_of(rows, row - first).ok()?..];
            Some(&rest[..copy.format.length_of(rest, 1).ok()?])
        });
        let rejected = async {
            connection.roll_back();
            connection.answers().await.ok()?;
            rejects.add(refusal::dirty_row(connection, copy, row?, &fault).await.ok()?).err()
        };
        rejected.await.unwrap_or_else(|| refusal::without_row(&fault))
    }
}
