-- The statements that put each staging table in the place of its target, with all that the target has.
-- They name everything as it is when their turn comes.
WITH tables AS (
  SELECT old, new, past, run, o.relname, o.relowner, nspname,
    format('%I.%I', nspname, o.relname) AS target, format('%I.%I', nspname, s.relname) AS staging
  FROM (VALUES {pairs}) AS pairs(old, new, past, run)
  JOIN pg_class o ON o.oid = old JOIN pg_class s ON s.oid = new JOIN pg_namespace n ON n.oid = o.relnamespace
), sequences AS (
  SELECT tables.*, objid AS sequence, deptype, attname, pg_get_serial_sequence(staging, attname) AS successor
  FROM tables JOIN pg_depend ON refclassid = 'pg_class'::regclass AND refobjid = old AND classid = 'pg_class'::regclass
  JOIN pg_sequence ON seqrelid = objid JOIN pg_attribute ON attrelid = old AND attnum = refobjsubid
), replaced AS (
  SELECT old, new, staging AS name, 'TABLE' AS kind FROM tables
  UNION ALL
  SELECT sequence, successor::regclass::oid, successor, 'SEQUENCE' FROM sequences WHERE deptype = 'i'
), indexes AS (
  SELECT tables.*, indexrelid AS index, format('drover_index_%s_%s', run, indexrelid) AS successor
  FROM tables JOIN pg_index ON indrelid = old
), rights AS (
  SELECT name, NULL AS list, a.* FROM replaced JOIN pg_class c ON c.oid = old,
    aclexplode(coalesce(relacl, acldefault(CASE kind WHEN 'TABLE' THEN 'r' ELSE 's' END::"char", relowner))) a
  WHERE relacl IS NOT NULL OR (SELECT relacl IS NOT NULL FROM pg_class WHERE oid = new)
  UNION ALL
  SELECT staging, format('(%I)', attname), a.* FROM tables JOIN pg_attribute ON attrelid = old, aclexplode(attacl) a
  WHERE NOT attisdropped
), statements(turn, sql) AS (
  SELECT 1, format('ALTER TABLE %s OWNER TO %s', staging, relowner::regrole) FROM tables
  UNION ALL
  SELECT 2, format('ALTER SEQUENCE %s OWNED BY %s.%I', sequence::regclass, staging, attname) FROM sequences WHERE deptype = 'a'
  UNION ALL
  -- LIKE makes each identity's sequence a bigint.
  SELECT 1, format('ALTER SEQUENCE %s AS %s', successor, seqtypid::regtype)
  FROM sequences JOIN pg_sequence ON seqrelid = sequence WHERE deptype = 'i'
  UNION ALL
  SELECT 2, format('SELECT setval(%L, o.last_value, o.is_called) FROM %s o, %s n '
                   'WHERE NOT n.is_called OR o.is_called AND sign(o.last_value::numeric - n.last_value) = sign(%s)',
                   successor, sequence::regclass, successor, seqincrement)
  FROM sequences JOIN pg_sequence ON seqrelid = sequence WHERE deptype = 'i'
  UNION ALL
  -- Default privileges may have given the new table rights that the old one lacks.
  SELECT 3, format('REVOKE ALL ON %s FROM %s', name, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
  FROM (SELECT name, a.grantee FROM replaced JOIN pg_class c ON c.oid = new, aclexplode(relacl) a
        UNION SELECT name, grantee FROM rights WHERE list IS NULL) holders
  UNION ALL
  SELECT 4, format('GRANT %s ON %s TO %s%s', string_agg(concat_ws(' ', privilege_type, list), ', '), name,
                   CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
                   CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
  FROM rights GROUP BY name, grantee, is_grantable
  UNION ALL
  SELECT 5, format('COMMENT ON %s IS %L',
                   CASE objsubid WHEN 0 THEN kind || ' ' || name ELSE format('COLUMN %s.%I', name, attname) END, description)
  FROM replaced JOIN pg_description ON classoid = 'pg_class'::regclass AND objoid = old
  LEFT JOIN pg_attribute ON attrelid = old AND attnum = objsubid
  UNION ALL
  SELECT 6, format('ALTER TABLE %s RENAME TO %I; ALTER TABLE %s RENAME TO %I', target, past, staging, relname) FROM tables
  UNION ALL
  -- A view keeps its own identity, and with it its rights and what depends on it.
  SELECT 7, format('CREATE OR REPLACE VIEW %s %s AS %s', v.oid::regclass,
                   'WITH (' || array_to_string(reloptions, ', ') || ')', pg_get_viewdef(v.oid))
  FROM pg_class v WHERE v.oid IN (
    SELECT ev_class FROM pg_rewrite r JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = r.oid
    JOIN tables ON refclassid = 'pg_class'::regclass AND refobjid = old)
  UNION ALL
  -- Without CASCADE, this fails if anything has been overlooked.
  SELECT 8, 'DROP TABLE ' || string_agg(format('%I.%I', nspname, past), ', ') FROM tables
  UNION ALL
  SELECT 9, format('ALTER INDEX %I.%I RENAME TO %I', nspname, successor, i.relname) FROM indexes JOIN pg_class i ON i.oid = index
  UNION ALL
  SELECT 9, format('ALTER SEQUENCE %s RENAME TO %I', successor, s.relname)
  FROM sequences JOIN pg_class s ON s.oid = sequence WHERE deptype = 'i'
  UNION ALL
  SELECT 10, format('COMMENT ON INDEX %s IS %L', index::regclass, description)
  FROM indexes JOIN pg_description ON classoid = 'pg_class'::regclass AND objoid = index
  UNION ALL
  SELECT 10, format('COMMENT ON CONSTRAINT %I ON %s IS %L', conname, target, description)
  FROM tables JOIN pg_constraint c ON conrelid = old JOIN pg_description ON classoid = 'pg_constraint'::regclass AND objoid = c.oid
)
SELECT sql FROM statements ORDER BY turn
