-- T-SQL's types, operators and functions, as far as PostgreSQL lacks them.
CREATE SCHEMA dbo;
CREATE SCHEMA sys;
DROP SCHEMA public;
GRANT USAGE ON SCHEMA sys TO PUBLIC;
SET search_path = sys;
CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
CREATE SEQUENCE row_versions;
GRANT USAGE ON row_versions TO PUBLIC;

-- PostgreSQL keeps neither a seventh digit of a second nor an offset. So time, datetime2 and datetimeoffset are
-- kept as text, in a type that compares by value.
CREATE TYPE moment;
CREATE FUNCTION moment_in(cstring) RETURNS moment LANGUAGE internal IMMUTABLE STRICT AS 'textin';
CREATE FUNCTION moment_out(moment) RETURNS cstring LANGUAGE internal IMMUTABLE STRICT AS 'textout';
CREATE TYPE moment (INPUT = moment_in, OUTPUT = moment_out, LIKE = text, CATEGORY = 'D');
CREATE CAST (timestamp AS moment) WITH INOUT AS IMPLICIT;
CREATE CAST (date AS moment) WITH INOUT AS IMPLICIT;
CREATE CAST (text AS moment) WITH INOUT AS ASSIGNMENT;
CREATE CAST (moment AS timestamp) WITH INOUT AS ASSIGNMENT;
CREATE CAST (moment AS date) WITH INOUT AS ASSIGNMENT;

CREATE FUNCTION fraction(moment) RETURNS text IMMUTABLE RETURN coalesce(substring($1::text FROM '\.\d+'), '');
CREATE FUNCTION whole(moment) RETURNS text IMMUTABLE
    RETURN CASE WHEN $1::text LIKE '__:%' THEN '1900-01-01 ' ELSE '' END || regexp_replace($1::text, '\.\d+', '');
CREATE FUNCTION seconds(moment) RETURNS numeric IMMUTABLE LANGUAGE plpgsql
    AS $$ BEGIN RETURN extract(epoch FROM sys.whole($1)::timestamptz) + ('0' || sys.fraction($1))::numeric; END $$;
CREATE FUNCTION compare(moment, moment) RETURNS int IMMUTABLE RETURN numeric_cmp(seconds($1), seconds($2));
DO $$
DECLARE sign text;
BEGIN
    FOREACH sign IN ARRAY '{<,<=,=,>=,>,<>}'::text[] LOOP
        EXECUTE format('CREATE FUNCTION %I(moment, moment) RETURNS bool IMMUTABLE RETURN compare($1, $2) %1$s 0', sign);
        EXECUTE format('CREATE OPERATOR %s (LEFTARG = moment, RIGHTARG = moment, FUNCTION = %1$I)', sign);
    END LOOP;
END $$;
CREATE OPERATOR CLASS moments DEFAULT FOR TYPE moment USING btree AS
    OPERATOR 1 <, OPERATOR 2 <=, OPERATOR 3 =, OPERATOR 4 >=, OPERATOR 5 >, FUNCTION 1 compare(moment, moment);
CREATE FUNCTION earlier(moment, moment) RETURNS moment IMMUTABLE RETURN least($1, $2);
CREATE FUNCTION later(moment, moment) RETURNS moment IMMUTABLE RETURN greatest($1, $2);
CREATE AGGREGATE min(moment) (SFUNC = earlier, STYPE = moment);
CREATE AGGREGATE max(moment) (SFUNC = later, STYPE = moment);

CREATE FUNCTION getdate() RETURNS timestamp RETURN date_trunc('milliseconds', clock_timestamp()::timestamp);
CREATE FUNCTION getutcdate() RETURNS timestamp RETURN getdate();
CREATE FUNCTION sysdatetime() RETURNS moment RETURN clock_timestamp()::timestamp;
CREATE FUNCTION sysutcdatetime() RETURNS moment RETURN sysdatetime();
CREATE FUNCTION sysdatetimeoffset() RETURNS moment RETURN sysdatetime()::text || ' +00:00';
CREATE FUNCTION dateadd(text, numeric, moment) RETURNS moment RETURN $3::timestamp + ($2 || ' ' || $1)::interval;
CREATE FUNCTION datediff(text, moment, moment) RETURNS int
    RETURN extract(epoch FROM date_trunc($1, $3::timestamp) - date_trunc($1, $2::timestamp))
        / extract(epoch FROM ('1 ' || $1)::interval);
CREATE FUNCTION datepart(text, moment) RETURNS int
    RETURN CASE $1 WHEN 'nanosecond' THEN ('0' || fraction($2))::numeric * 1e9 ELSE date_part($1, whole($2)::timestamp) END;

CREATE OPERATOR + (LEFTARG = text, RIGHTARG = text, FUNCTION = textcat);
CREATE FUNCTION utf16_length(text) RETURNS int IMMUTABLE
    RETURN length($1) + regexp_count($1 COLLATE "C", '[\U00010000-\U0010FFFF]');
CREATE FUNCTION len(text) RETURNS int IMMUTABLE RETURN utf16_length(rtrim($1));
CREATE FUNCTION replicate(text, int) RETURNS text IMMUTABLE RETURN repeat($1, $2);
CREATE FUNCTION datalength(bytea) RETURNS int IMMUTABLE RETURN length($1);
CREATE FUNCTION newid() RETURNS uuid RETURN gen_random_uuid();

-- For CAST and CONVERT. The second argument is the style.
CREATE FUNCTION as_bytes(bytea) RETURNS bytea IMMUTABLE RETURN $1;
CREATE FUNCTION as_bytes(text) RETURNS bytea IMMUTABLE RETURN convert_to($1, 'UTF8');
CREATE FUNCTION as_bytes(int) RETURNS bytea IMMUTABLE RETURN int4send($1);
CREATE FUNCTION as_bytes(bigint) RETURNS bytea IMMUTABLE RETURN int8send($1);
CREATE FUNCTION as_text(anycompatible, int) RETURNS text IMMUTABLE LANGUAGE sql AS $$
    SELECT CASE
        WHEN pg_typeof($1)::text ~ 'bytea|binary|image|"timestamp"'
            THEN CASE $2 WHEN 1 THEN '0x' ELSE '' END || upper(substr($1::text, 3))
        WHEN pg_typeof($1)::text ~ 'uuid|uniqueidentifier' THEN upper($1::text)
        ELSE $1::text
    END
$$;
