"""A stand-in for SQL Server: TDS 7.4 as [MS-TDS] describes it, over PostgreSQL 18.

It takes the part of T-SQL that Drover and its tests send. It differs from a real server in these ways:

- Readers never wait for writers, and table hints are ignored.
- A bulk load always checks constraints.
- Trailing spaces count in comparisons, and text cannot hold NUL or half a surrogate pair.
- A character that a `varchar` lacks is an error, where SQL Server stores `?`.
- Numbers are rounded, not cut, on their way into an integer.
- Errors have SQL Server's numbers, but PostgreSQL's words.
"""
