//! The plugins that stand for MySQL's and PostgreSQL's, and those that Drover lacks.
