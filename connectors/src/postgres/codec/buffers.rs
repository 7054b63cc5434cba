//! Reuses the memory of batches. Fresh pages from the kernel would cost as much as filling them.

use std::collections::VecDeque;

use bytes::Bytes;

/// More than a writer keeps in order to find a refused row.
const MOST_LENT: usize = 64;
/// A buffer that has held a huge row goes back to the system.
const LARGEST_KEPT: usize = 1024 * 1024;

#[derive(Default)]
pub struct Buffers {
    lent: VecDeque<Bytes>,
}

impl Buffers {
    /// An empty buffer: the oldest that was lent, if all have let go of it.
    pub fn take(&mut self) -> Vec<u8> {
        let mut buffer = self.lent.pop_front_if(|oldest| oldest.is_unique()).map(Vec::from).unwrap_or_default();
        buffer.clear();
        buffer
    }

    pub fn lend(&mut self, buffer: Vec<u8>) -> Bytes {
        // Borrowers count bytes, so a few rows must not pin a large buffer.
        if buffer.len() < buffer.capacity() / 4 {
            return Bytes::copy_from_slice(&buffer);
        }
        let is_kept = buffer.capacity() <= LARGEST_KEPT;
        let bytes = Bytes::from(buffer);
        if is_kept {
            self.lent.push_back(bytes.clone());
            self.lent.drain(..self.lent.len().saturating_sub(MOST_LENT));
        }
        bytes
    }
}
