//! The statements that move a staging schema's objects into the real one.

use super::staging_schema;
use crate::postgres::{identifier, literal};

/// It moves up to so many objects. A table takes its indexes and its own sequences along.
pub fn in_postgres(schema: &str, most: i32) -> String {
    let (staging, real) = (staging_schema(schema), literal(schema));
    block(&format!(
        "DECLARE staged record; BEGIN FOR number IN 1..{most} LOOP \
           SELECT replace(type, 'statistics object', 'statistics') AS kind, identity INTO staged \
           FROM (SELECT classid, objid FROM pg_depend d WHERE refclassid = 'pg_namespace'::regclass \
             AND refobjid = '{staging}'::regnamespace AND deptype = 'n' AND NOT EXISTS (SELECT FROM pg_depend, pg_sequence \
               WHERE (classid, objid, objid) = (d.classid, d.objid, seqrelid) AND deptype IN ('a', 'i') \
                 AND classid = 'pg_class'::regclass) LIMIT 1) AS first, pg_identify_object(classid, objid, 0); \
           EXIT WHEN NOT FOUND; \
           EXECUTE format('ALTER %s %s SET SCHEMA %I', staged.kind, staged.identity, {real}); \
         END LOOP; END"
    ))
}

/// GaussDB moves no sequence, nor a table that owns one. So each is made anew, and the defaults are led to that.
pub fn in_gauss(schema: &str) -> String {
    let (staging, place) = (staging_schema(schema), literal(&format!("{}.", identifier(schema))));
    let staged = |kinds: &str| {
        format!(
            "SELECT c.oid, quote_ident(relname) AS name FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
             WHERE nspname = '{staging}' AND relkind IN ({kinds})"
        )
    };
    block(&format!(
        "DECLARE staged record; state record; used record; made text; ownerships text := 'SELECT 1'; BEGIN \
         FOR staged IN {sequences} LOOP \
           made := {place} || staged.name; \
           EXECUTE 'SELECT last_value, is_called, p.* FROM pg_sequence_parameters(' || staged.oid || ') p, {staging}.' \
             || staged.name INTO state; \
           EXECUTE 'CREATE SEQUENCE ' || made || ' INCREMENT ' || state.increment || ' MINVALUE ' || state.minimum_value \
             || ' MAXVALUE ' || state.maximum_value || ' START ' || state.start_value \
             || CASE WHEN state.cycle_option THEN ' CYCLE' ELSE ' NO CYCLE' END; \
           PERFORM setval(made::regclass, state.last_value, state.is_called); \
           FOR used IN SELECT adrelid::regclass::text AS relation, attname, pg_get_expr(adbin, adrelid) AS formula \
             FROM pg_attrdef d JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum \
             WHERE d.oid IN (SELECT objid FROM pg_depend WHERE classid = 'pg_attrdef'::regclass AND refobjid = staged.oid) LOOP \
             EXECUTE 'ALTER TABLE ' || used.relation || ' ALTER ' || quote_ident(used.attname) || ' SET DEFAULT ' \
               || replace(used.formula, quote_literal(staged.oid::regclass::text), quote_literal(made)); \
           END LOOP; \
           FOR used IN SELECT relname, attname FROM pg_depend JOIN pg_class c ON c.oid = refobjid \
             JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid WHERE objid = staged.oid AND deptype = 'a' LOOP \
             ownerships := ownerships || '; ALTER SEQUENCE ' || made || ' OWNED BY ' || {place} \
               || quote_ident(used.relname) || '.' || quote_ident(used.attname); \
           END LOOP; \
           EXECUTE 'DROP SEQUENCE {staging}.' || staged.name; \
         END LOOP; \
         FOR staged IN {relations} LOOP \
           EXECUTE 'ALTER TABLE {staging}.' || staged.name || ' SET SCHEMA ' || {real}; \
         END LOOP; \
         EXECUTE ownerships; END",
        sequences = staged("'S'"),
        relations = staged("'r', 'v'"),
        real = literal(&identifier(schema)),
    ))
}

fn block(code: &str) -> String {
    format!("DO {}", literal(code))
}
