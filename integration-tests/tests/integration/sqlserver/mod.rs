//! SQL Server, judged by Microsoft's client. The server is a stand-in, unless `DROVER_TEST_SQLSERVER` names a real one.
