//! Folders named `column=value`, as Hive and Spark lay out a table.
