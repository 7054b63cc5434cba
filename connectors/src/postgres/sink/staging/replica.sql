-- How to make a table like each listed one. Rows start with the table's place and a tag.

-- What a swap would lose, a digest of what is copied, and the table's own options.
SELECT place, 'table',
  CASE
    WHEN relkind <> 'r' OR EXISTS (SELECT FROM pg_inherits WHERE id IN (inhrelid, inhparent))
      THEN 'it is a partition, has partitions, or inherits'
    WHEN NOT (pg_has_role(relowner, 'USAGE') AND pg_has_role(relowner, '{membership}')
              AND has_schema_privilege(relowner, relnamespace, 'CREATE'))
      THEN 'the user cannot make a table for its owner'
    WHEN (nspname, relname) IN (SELECT schemaname, tablename FROM pg_publication_tables)
      THEN 'it is in a publication'
    WHEN relreplident <> 'd' OR EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = id)
      OR EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database() AND plugin <> 'pgoutput')
      THEN 'its changes may be replicated'
    WHEN EXISTS (SELECT FROM pg_trigger WHERE tgrelid = id AND NOT tgisinternal)
      THEN 'it has triggers, which must see its changes'
    WHEN relrowsecurity OR relforcerowsecurity THEN 'it has row security'
    WHEN reloftype <> 0 OR relam NOT IN (0, 2) OR to_jsonb(c) ->> 'relhasoids' = 'true'
      OR EXISTS (SELECT FROM pg_seclabel WHERE classoid = 'pg_class'::regclass AND objoid = id)
      OR EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = id AND deptype = 'e')
      THEN 'it is typed, labelled, of an extension, or not stored in the usual way'
    WHEN EXISTS (SELECT FROM pg_index WHERE indrelid = id AND (indisexclusion OR NOT indisvalid))
      OR EXISTS (SELECT FROM pg_constraint WHERE conrelid = id AND contype <> 'f' AND NOT convalidated)
      THEN 'it has an exclusion constraint, or a constraint or index that is not valid'
    WHEN EXISTS (SELECT FROM aclexplode(relacl) WHERE grantor <> relowner)
      OR EXISTS (SELECT FROM pg_attribute, aclexplode(attacl) WHERE attrelid = id AND grantor <> relowner)
      THEN 'another role than its owner has granted rights on it'
    ELSE (
      SELECT pg_describe_object(classid, objid, 0) || ' depends on it'
      FROM pg_depend d
      WHERE deptype <> 'i' AND (
        refclassid = 'pg_type'::regclass AND refobjid IN (reltype, (SELECT typarray FROM pg_type WHERE oid = reltype))
        OR refclassid = 'pg_class'::regclass AND refobjid = id AND NOT CASE classid
          WHEN 'pg_class'::regclass THEN objid = id OR (SELECT o.relkind IN ('i', 'S') FROM pg_class o WHERE o.oid = objid)
          WHEN 'pg_attrdef'::regclass THEN (SELECT adrelid = id FROM pg_attrdef WHERE oid = objid)
          WHEN 'pg_constraint'::regclass THEN (SELECT conrelid = id OR contype = 'f' FROM pg_constraint WHERE oid = objid)
          WHEN 'pg_rewrite'::regclass THEN (
            SELECT v.relkind = 'v' AND v.relpersistence <> 't' AND rulename = '_RETURN' AND pg_has_role(v.relowner, 'USAGE')
              AND has_schema_privilege(v.relnamespace, 'CREATE') AND has_schema_privilege(v.relnamespace, 'USAGE')
            FROM pg_rewrite r JOIN pg_class v ON v.oid = ev_class WHERE r.oid = objid)
          ELSE false
        END)
      LIMIT 1)
  END,
  encode(sha256(textsend(concat_ws(' ', id, relpersistence, reltablespace, reloptions,
    (SELECT t.reloptions FROM pg_class t WHERE t.oid = c.reltoastrelid),
    (SELECT string_agg((to_jsonb(a) - 'attacl' - 'attmissingval' - 'atthasmissing')::text, ' ' ORDER BY attnum)
     FROM pg_attribute a WHERE attrelid = id AND attnum > 0),
    (SELECT string_agg(oid::text, ' ' ORDER BY oid) FROM pg_attrdef WHERE adrelid = id),
    (SELECT string_agg(concat(oid, conname, convalidated, condeferrable, condeferred), ' ' ORDER BY oid)
     FROM pg_constraint WHERE id IN (conrelid, confrelid)),
    (SELECT string_agg(concat(indexrelid, indisclustered, i.reltablespace, i.reloptions), ' ' ORDER BY indexrelid)
     FROM pg_index JOIN pg_class i ON i.oid = indexrelid WHERE indrelid = id),
    (SELECT string_agg(s::text, ' ' ORDER BY seqrelid) FROM pg_sequence s JOIN pg_depend ON objid = seqrelid
     WHERE classid = 'pg_class'::regclass AND refobjid = id AND deptype = 'i')))), 'hex'),
  CASE relpersistence WHEN 'u' THEN 'UNLOGGED' END,
  (SELECT 'WITH (' || string_agg(format('%s%I = %L', prefix, option_name, option_value), ', ') || ')'
   FROM (SELECT '' AS prefix, * FROM pg_options_to_table(reloptions)
         UNION ALL
         SELECT 'toast.', o.* FROM pg_class t, pg_options_to_table(t.reloptions) o WHERE t.oid = c.reltoastrelid) options),
  (SELECT spcname FROM pg_tablespace WHERE oid = reltablespace)
FROM {listed} JOIN pg_class c ON c.oid = id JOIN pg_namespace n ON n.oid = relnamespace;

-- What LIKE leaves out of a column.
SELECT place, 'setting', format('ALTER %I SET STATISTICS %s', attname, attstattarget)
FROM {listed} JOIN pg_attribute ON attrelid = id WHERE attnum > 0 AND NOT attisdropped AND attstattarget >= 0
UNION ALL
SELECT place, 'setting', format('ALTER %I SET (%I = %L)', attname, option_name, option_value)
FROM {listed} JOIN pg_attribute ON attrelid = id, pg_options_to_table(attoptions) WHERE NOT attisdropped;

SELECT place, 'identity', attname, pg_get_serial_sequence(id::regclass::text, attname)
FROM {listed} JOIN pg_attribute ON attrelid = id WHERE attidentity <> '' AND NOT attisdropped;

-- An index's definition is given from its USING on.
SELECT place, 'index', indexrelid, indisunique,
  substr(pg_get_indexdef(indexrelid), 1 + length(format('CREATE %sINDEX %I ON %I.%I ',
    CASE WHEN indisunique THEN 'UNIQUE ' END, i.relname, nspname, c.relname))),
  (SELECT spcname FROM pg_tablespace WHERE oid = i.reltablespace),
  CASE contype WHEN 'p' THEN 'PRIMARY KEY' WHEN 'u' THEN 'UNIQUE' END,
  CASE WHEN condeferred THEN 'DEFERRABLE INITIALLY DEFERRED' WHEN condeferrable THEN 'DEFERRABLE' END,
  indisclustered
FROM {listed} JOIN pg_index ON indrelid = id JOIN pg_class i ON i.oid = indexrelid
JOIN pg_class c ON c.oid = id JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_constraint ON conindid = indexrelid AND contype IN ('p', 'u')
ORDER BY place, indexrelid;

SELECT place, 'reference', conname, pg_get_constraintdef(c.oid), confrelid::regclass
FROM {listed} JOIN pg_constraint c ON conrelid = id WHERE contype = 'f' ORDER BY place, c.oid
