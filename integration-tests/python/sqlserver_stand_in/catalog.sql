-- The views of the schema sys, and the tables behind them.
CREATE TABLE spellings (spelled text);
CREATE TABLE definitions (object oid, kind text, name text, definition text, PRIMARY KEY (object, kind, name));
CREATE TABLE database_options AS SELECT 0 AS allow_snapshot_isolation, 0 AS read_committed_snapshot;
CREATE TABLE declared_types (type regtype, name text, max_length smallint, precision int, scale int, collation_name text);
INSERT INTO declared_types VALUES
    ('int2', 'smallint', 2, 5, 0), ('int4', 'int', 4, 10, 0), ('int8', 'bigint', 8, 19, 0), ('float4', 'real', 4, 24, 0),
    ('float8', 'float', 8, 53, 0), ('numeric', 'numeric', 17, 38, 10), ('text', 'nvarchar', -1, 0, 0);
CREATE TABLE types AS SELECT name, id AS system_type_id, id AS user_type_id FROM (VALUES
    ('image', 34), ('text', 35), ('uniqueidentifier', 36), ('date', 40), ('time', 41), ('datetime2', 42),
    ('datetimeoffset', 43), ('tinyint', 48), ('smallint', 52), ('int', 56), ('smalldatetime', 58), ('real', 59),
    ('money', 60), ('datetime', 61), ('float', 62), ('ntext', 99), ('bit', 104), ('decimal', 106), ('numeric', 108),
    ('smallmoney', 122), ('bigint', 127), ('varbinary', 165), ('varchar', 167), ('binary', 173), ('char', 175),
    ('timestamp', 189), ('nvarchar', 231), ('nchar', 239), ('xml', 241)) AS known (name, id);
CREATE TABLE extended_properties (class int, major_id int, minor_id int, name text, value text);
CREATE TABLE synonyms (object_id int, base_object_name text);
CREATE TABLE masked_columns (object_id int, name text, is_masked int);
CREATE TABLE unmasking (grantee text);
CREATE TABLE security_predicates (object_id int, target_object_id int, predicate_type int);
CREATE TABLE security_policies AS SELECT 1 AS object_id, 1 AS is_enabled;
CREATE TABLE sequences (
    object_id int, current_value bigint, increment bigint, minimum_value bigint, maximum_value bigint, is_cycling int);

CREATE DOMAIN "nvarchar(128)" AS varchar(128) COLLATE caseless;
CREATE DOMAIN "bit" AS smallint CHECK (VALUE IN (0, 1));
INSERT INTO declared_types VALUES
    ('"nvarchar(128)"', 'nvarchar', 256, 0, 0, 'SQL_Latin1_General_CP1_CI_AS'), ('sys."bit"', 'bit', 1, 1, 0, NULL);
CREATE FUNCTION flag(bool) RETURNS sys."bit" RETURN coalesce($1, false)::int;
CREATE FUNCTION spelled(text) RETURNS "nvarchar(128)" STABLE
    RETURN coalesce((SELECT spelled FROM spellings WHERE lower(spelled) = $1), $1);
CREATE FUNCTION definition(oid, text, text) RETURNS text STABLE
    RETURN (SELECT definition FROM definitions WHERE (object, kind, name) = ($1, $2, $3));
CREATE FUNCTION keep_definition(regclass, text, text, text) RETURNS void LANGUAGE sql AS
    'INSERT INTO sys.definitions VALUES ($1, $2, $3, $4) ON CONFLICT (object, kind, name) DO UPDATE SET definition = $4';

CREATE FUNCTION db_name() RETURNS "nvarchar(128)" RETURN current_setting('drover.database');
CREATE FUNCTION schema_name(int = 'dbo'::regnamespace::int) RETURNS "nvarchar(128)" STABLE
    RETURN (SELECT spelled(nspname) FROM pg_namespace WHERE oid = $1);
CREATE FUNCTION type_name(int) RETURNS text STABLE RETURN (SELECT name FROM types WHERE user_type_id = $1);
CREATE FUNCTION object_id(text, text = '') RETURNS int STABLE RETURN to_regclass(replace(regexp_replace(regexp_replace(
    replace(replace(lower($1 COLLATE "default"), '"', '""'), ']]', chr(1)),
    '^(tempdb\.\.|\[?' || db_name() || '\]?\.)' COLLATE "default", ''), '[][]', '"', 'g'), chr(1), ']'))::int;
CREATE FUNCTION has_perms_by_name(text, text, text) RETURNS int STABLE
    RETURN CASE $3
        WHEN 'UNMASK' THEN current_setting('is_superuser') = 'on' OR current_user::text IN (SELECT grantee FROM unmasking)
        ELSE has_table_privilege(object_id($1)::oid, CASE $3 WHEN 'ALTER' THEN 'TRUNCATE' ELSE $3 END) END::int;
-- As for UNMASK before SQL Server 2022.
CREATE FUNCTION has_perms_by_name(text, text, text, text, text) RETURNS int RETURN NULL::int;
CREATE FUNCTION quotename(text) RETURNS text RETURN '[' || $1 || ']';
CREATE FUNCTION identity_column(regclass) RETURNS text STABLE
    RETURN (SELECT attname FROM pg_attribute WHERE attrelid = $1 AND attidentity <> '');
CREATE FUNCTION advance_identity(regclass) RETURNS void LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE counter text := pg_get_serial_sequence($1::text, sys.identity_column($1));
BEGIN
    IF counter IS NOT NULL THEN
        EXECUTE format('SELECT setval(%L, max(%I)) FROM %s HAVING max(%2$I) >= (SELECT last_value FROM %1$s)',
            counter, sys.identity_column($1), $1);
    END IF;
END $$;

-- Of each column of the prepared statement `described`, given where it comes from.
CREATE FUNCTION described(oid[], int[]) RETURNS TABLE (type text, required bool, identity bool, computed bool)
LANGUAGE sql AS $$
    SELECT result.type::text, attnotnull, attidentity <> '', attgenerated <> ''
    FROM pg_prepared_statements, unnest(result_types, $1, $2) WITH ORDINALITY AS result (type, origin, number, place)
    LEFT JOIN pg_attribute ON (attrelid, attnum) = (origin, number)
    ORDER BY place
$$;

CREATE VIEW databases AS
    SELECT db_name() AS name, 'SQL_Latin1_General_CP1_CI_AS' AS collation_name, flag(false) AS is_read_only,
        pg_postmaster_start_time()::timestamp(0) AS create_date,
        allow_snapshot_isolation AS snapshot_isolation_state,
        flag(read_committed_snapshot = 1) AS is_read_committed_snapshot_on
    FROM database_options;
CREATE FUNCTION sessions() RETURNS TABLE (session_id int, program_name text) LANGUAGE sql AS $$
    SELECT pid, application_name FROM pg_stat_get_activity(NULL)
    WHERE pid = pg_backend_pid() OR current_setting('is_superuser') = 'on'
$$;
CREATE VIEW dm_exec_sessions AS SELECT * FROM sessions();
CREATE VIEW schemas AS
    SELECT oid::int AS schema_id, spelled(nspname) AS name FROM pg_namespace WHERE nspname !~ '^pg_|^information_';
CREATE VIEW objects AS
    SELECT oid::int AS object_id, relnamespace::int AS schema_id, 0 AS parent_object_id, spelled(relname) AS name,
        (CASE relkind WHEN 'r' THEN 'U ' ELSE 'V ' END)::char(2) AS type, flag(false) AS is_ms_shipped
    FROM pg_class
    WHERE relkind IN ('r', 'v') AND relnamespace::regnamespace::text !~ '^(pg_|information_schema$|sys$)'
        AND has_table_privilege(oid, 'SELECT, INSERT, UPDATE, DELETE');
CREATE VIEW tables AS SELECT * FROM objects WHERE type = 'U';
CREATE VIEW views AS SELECT * FROM objects WHERE type = 'V';
CREATE VIEW columns AS
    SELECT attrelid::int AS object_id, attnum::int AS column_id, spelled(attname) AS name, system_type_id, user_type_id,
        max_length, precision, scale, collation_name, flag(NOT attnotnull) AS is_nullable,
        flag(attidentity <> '') AS is_identity, flag(attgenerated <> '') AS is_computed, flag(false) AS is_hidden,
        0 AS generated_always_type, (atthasdef AND attgenerated = '')::int * (attrelid::int + attnum) AS default_object_id
    FROM pg_attribute JOIN declared_types ON type = atttypid JOIN types USING (name)
    WHERE attnum > 0 AND NOT attisdropped;
CREATE VIEW default_constraints AS
    SELECT default_object_id AS object_id, object_id AS parent_object_id, column_id AS parent_column_id,
        definition(object_id, 'default', lower(name))
    FROM columns WHERE default_object_id <> 0;
CREATE VIEW computed_columns AS SELECT *, definition(object_id, 'formula', lower(name)) FROM columns WHERE is_computed = 1;
CREATE VIEW identity_columns AS
    SELECT columns.*, seqstart AS seed_value, seqincrement AS increment_value,
        CASE WHEN has_sequence_privilege(seqrelid, 'SELECT') THEN pg_sequence_last_value(seqrelid) END AS last_value
    FROM columns JOIN pg_depend ON (refobjid, refobjsubid, deptype) = (object_id, column_id, 'i')
    JOIN pg_sequence ON seqrelid = objid;
CREATE VIEW numbered_indexes AS
    SELECT *, CASE WHEN indisprimary THEN 1 ELSE indexrelid::int END AS index_id FROM pg_index;
CREATE VIEW indexes AS
    SELECT indrelid::int AS object_id, index_id, spelled(relname) AS name, least(index_id, 2) AS type,
        flag(indisunique) AS is_unique, flag(indisprimary) AS is_primary_key, flag(false) AS is_disabled,
        flag(indpred IS NOT NULL) AS has_filter, definition(indrelid, 'filter', relname) AS filter_definition
    FROM numbered_indexes JOIN pg_class ON oid = indexrelid;
CREATE VIEW index_columns AS
    SELECT indrelid::int AS object_id, index_id, number::int AS column_id,
        (place <= indnkeyatts)::int * place::int AS key_ordinal, flag(options & 1 = 1) AS is_descending_key
    FROM numbered_indexes, unnest(indkey::int2[], indoption::int2[]) WITH ORDINALITY AS part (number, options, place);
CREATE FUNCTION row_count(regclass) RETURNS bigint LANGUAGE plpgsql STRICT SECURITY DEFINER
    AS $$ DECLARE total bigint; BEGIN EXECUTE 'SELECT count(*) FROM ' || $1 INTO total; RETURN total; END $$;
CREATE VIEW partitions AS SELECT object_id, 1 AS index_id, row_count(object_id) AS rows FROM tables;
CREATE VIEW check_constraints AS
    SELECT oid::int AS object_id, conrelid::int AS parent_object_id, spelled(conname) AS name,
        definition(conrelid, 'check', conname), flag(false) AS is_disabled, flag(NOT convalidated) AS is_not_trusted
    FROM pg_constraint WHERE contype = 'c' AND conrelid <> 0;
CREATE VIEW foreign_keys AS
    SELECT oid::int AS object_id, spelled(conname) AS name, conrelid::int AS parent_object_id,
        confrelid::int AS referenced_object_id, flag(false) AS is_disabled, flag(NOT convalidated) AS is_not_trusted,
        strpos('cnd', confdeltype::text) AS delete_referential_action,
        strpos('cnd', confupdtype::text) AS update_referential_action
    FROM pg_constraint WHERE contype = 'f';
CREATE VIEW foreign_key_columns AS
    SELECT oid::int AS constraint_object_id, place::int AS constraint_column_id, conrelid::int AS parent_object_id,
        own::int AS parent_column_id, confrelid::int AS referenced_object_id, other::int AS referenced_column_id
    FROM pg_constraint, unnest(conkey, confkey) WITH ORDINALITY AS part (own, other, place) WHERE contype = 'f';
CREATE VIEW sql_modules AS SELECT object_id, definition(object_id, 'view', '') FROM views;
GRANT SELECT ON ALL TABLES IN SCHEMA sys TO PUBLIC;
GRANT INSERT, UPDATE ON definitions TO PUBLIC;
