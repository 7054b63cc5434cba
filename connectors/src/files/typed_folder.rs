//! Sets of Parquet files in one store, which are written and read back.

use std::sync::Arc;

use drover_common::{Params, Result};
use drover_connector_api::convert::Rules;
use drover_connector_api::folder::{FileSet, Folder};
use drover_connector_api::{Context, Sink, Source};

use super::declared;
use super::encoding::Form;
use super::folder::{Destination, WriteMode};
use super::parquet::{Audience, ParquetIn, ParquetOut};
use super::sink::{self, FileSink};
use super::source::FileSource;
use super::store::Location;

struct ParquetFolder {
    /// Stands for its store.
    location: Location,
    extension: String,
    form: Form,
    rules: Rules,
}

pub fn open(params: &Params, context: &Context) -> Result<Arc<dyn Folder>> {
    if !params.texts("partitionBy").is_empty() {
        return Err(params.error("partitionBy", "partitioned files cannot be verified"));
    }
    let form = sink::form(Box::new(ParquetOut::new(params, Audience::Anyone)), declared::columns(params), context)?;
    Ok(Arc::new(ParquetFolder {
        location: sink::location(params, None, context),
        extension: sink::extension(params, &form),
        form,
        rules: Rules::new(&context.settings.column)?,
    }))
}

impl Folder for ParquetFolder {
    fn sink(&self, files: &FileSet, overwrite: bool) -> Box<dyn Sink> {
        let destination = Destination {
            location: self.location.at(&files.path),
            file_name: files.file_name.clone(),
            extension: self.extension.clone(),
            mode: if overwrite { WriteMode::Truncate } else { WriteMode::NonConflict },
            partition_by: Vec::new(),
            care: Default::default(),
        };
        Box::new(FileSink::new(destination, self.form.clone()))
    }

    fn source(&self, files: &FileSet) -> Box<dyn Source> {
        let location = self.location.at(&format!("{}/{}__*", files.path, files.file_name));
        let format = ParquetIn { null: None, job_zone: self.rules.zone().cloned() };
        Box::new(FileSource::of_all_columns(location, Arc::new(format)))
    }
}
