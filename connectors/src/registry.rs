//! Every plugin, by the name that job files use.

use drover_common::{Params, Result};

use crate::{Context, Sink, Source};

pub type MakeSource = fn(&Params, &Context) -> Result<Box<dyn Source>>;
pub type MakeSink = fn(&Params, &Context) -> Result<Box<dyn Sink>>;

#[rustfmt::skip]
pub const READERS: &[(&str, MakeSource)] = &[
    ("streamreader", crate::stream::source),
];

#[rustfmt::skip]
pub const WRITERS: &[(&str, MakeSink)] = &[
    ("dolphindbwriter", crate::dolphindb::sink),
    ("streamwriter", crate::stream::sink),
];
