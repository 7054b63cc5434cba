//! What the commit protocol stores: in receipts, and in the job's hidden folder.

use drover_common::Result;
use drover_common::work::Receipt;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Staged {
    pub(super) hidden: String,
    /// Its path below the folder.
    pub name: String,
    pub rows: u64,
    #[serde(default)]
    pub bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub reveal: Vec<Staged>,
    pub(super) remove: Vec<String>,
}

/// What a receipt stands for.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FileReceipt {
    Prepared,
    File(Staged),
    /// A split's files may be too many for a receipt, so a hidden file lists them. `first` is the name of one.
    Files {
        list: String,
        first: Option<String>,
    },
    /// With the name of one file that is visible once the manifest has been carried out.
    Published(Option<String>),
}

impl FileReceipt {
    pub fn receipt(&self) -> Result<Receipt> {
        Receipt::new(self)
    }
}

impl Manifest {
    pub fn claim(&self) -> FileReceipt {
        FileReceipt::Published(self.reveal.first().map(|file| file.name.clone()))
    }
}
