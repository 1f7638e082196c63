"""The queries that ask the server what names mean.

They run in the user's session, where any unqualified function, type or operator could be the user's own. So `@` in
the templates stands for `pg_catalog.`, and every operator is rewritten to name its schema. That gives all operators
one precedence, and rules out IN, NULLIF and the simple CASE, which look `=` up by the search path.

Each row is a fact's kind, its key, a stamp that changes when the fact does, and, if asked for, its details as JSON.
"""

import re
from collections.abc import Iterable, Mapping, Sequence

# A fact's kind and key: a "name" as SQL spells it; a "relation" by oid; a "function", "operator" or "type" by name;
# a "body" by its routine's oid; a "placed" relation by its quoted schema and name; and the session's "path".
Fact = tuple[str, str]

STALE = "stale"


def _qualified(template: str) -> str:
    spelt = re.sub(r" (=|<>|>=|>|<|\+|-|&) ", r" OPERATOR(@\1) ", template)
    return " ".join(spelt.replace("@", "pg_catalog.").split())


# A row that is visible although a transaction outside the snapshot has replaced it and committed: the server
# already goes by the new one. The arithmetic gives the 32-bit xmax its epoch.
_REPLACED = """
    CASE WHEN r.xmax = '0'::@xid THEN false ELSE (
        SELECT CASE WHEN (x < 3) OR (x > (top + 1000000)) OR @txid_visible_in_snapshot(x, snap) THEN false
                    ELSE @txid_status(x) = 'committed' END
        FROM @txid_current_snapshot() snap, @txid_snapshot_xmax(snap) top, LATERAL (
            SELECT top + ((((r.xmax::@text::@int8 - top) + 2147483648) & 4294967295) - 2147483648) AS x) wide
    ) END"""

_STAMP = f"""
    CASE WHEN @bool_or({_REPLACED}) THEN '{STALE}'
         ELSE @md5(@string_agg(@concat(r.xmin, r.ctid, r.more), ' ' ORDER BY r.ctid, r.xmin::@text, r.more)) END"""

_NAME = _qualified("""
    SELECT 'name', k, @concat(@to_regclass(k)::@oid, ' ', @current_schema()), {detail} FROM @unnest({keys}) k""")

# The detail of a name is whether it hides another relation on the search path.
_NAME_DETAIL = _qualified("""
    @to_json(EXISTS (
        SELECT FROM @pg_class c, @pg_class o, @pg_namespace n
        WHERE (c.oid = @to_regclass(k)::@oid) AND (o.relname = c.relname) AND (o.oid <> c.oid)
          AND (n.oid = o.relnamespace) AND (n.nspname = ANY (@current_schemas(true)))))::@text""")

_BELOW = """RECURSIVE below(id) AS (
    SELECT inhrelid FROM @pg_inherits WHERE inhparent = k
    UNION SELECT inhrelid FROM @pg_inherits, below WHERE inhparent = id)"""

# A table also has the masks of every table below it, and of their other parents, and those go by name.
_RELATION = _qualified(f"""
    SELECT 'relation', k::@text, (
        WITH {_BELOW} SELECT {_STAMP} FROM (
            SELECT xmin, xmax, ctid, relnamespace::@regnamespace::@text AS more FROM @pg_class WHERE oid = k
            UNION ALL SELECT xmin, xmax, ctid, 'a' FROM @pg_attribute WHERE (attrelid = k) AND (attnum > 0::@int2)
            UNION ALL SELECT xmin, xmax, ctid, 'r' FROM @pg_rewrite WHERE ev_class = k
            UNION ALL SELECT xmin, xmax, ctid, 'p' FROM @pg_inherits WHERE inhrelid = k
            UNION ALL SELECT xmin, xmax, ctid, @concat(
                @pg_identify_object('@pg_class'::@regclass::@oid, inhrelid, 0),
                @pg_identify_object('@pg_class'::@regclass::@oid, inhparent, 0))
            FROM @pg_inherits WHERE inhrelid = ANY (ARRAY(TABLE below))) r
    ), {{detail}} FROM @unnest({{keys}}::@oid[]) k""")

# A scalar type is neither a row, nor something that unnest turns into rows.
_SCALAR = """((t.typtype = ANY ('{b,e,r}'::@"char"[])) AND (t.typname <> 'tsvector') AND NOT EXISTS (
    SELECT FROM @pg_type e WHERE (e.oid = t.typelem) AND (e.typtype <> ALL ('{b,e,r}'::@"char"[]))))"""

# The type that is left under a column's domains and array: its name, its category, whether there was an array, and an
# enum's labels.
_VALUE_TYPE = """(
    WITH RECURSIVE under(id, depth, is_array) AS (
        SELECT t.oid, 0, false
        UNION ALL SELECT CASE WHEN u.typtype = 'd' THEN u.typbasetype ELSE u.typelem END, depth + 1,
                         is_array OR (u.typtype <> 'd')
        FROM under, @pg_type u WHERE (u.oid = id) AND ((u.typtype = 'd') OR (u.typcategory = 'A'))
    )
    SELECT @json_build_array(u.typname, u.typcategory, is_array, ARRAY(
        SELECT enumlabel FROM @pg_enum WHERE enumtypid = id ORDER BY enumsortorder))
    FROM under, @pg_type u WHERE u.oid = id ORDER BY depth DESC LIMIT 1)"""

# A view's `links` come from its stored tree, since pg_depend leaves out the system's own tables.
# pg_get_viewdef finds the view with an unqualified `=`, so it is not trusted where oids or names have a second one.
_RELATION_DETAIL = _qualified(f"""(
    WITH {_BELOW}, named AS NOT MATERIALIZED (
        SELECT c.oid, n.nspname, c.relname FROM @pg_class c, @pg_namespace n WHERE n.oid = c.relnamespace
    )
    SELECT @json_build_object(
        'schema', n.nspname, 'name', c.relname, 'kind', c.relkind, 'system', c.oid < 16384::@oid,
        'extension', (
            SELECT extname FROM @pg_depend, @pg_extension e WHERE (classid = '@pg_class'::@regclass::@oid)
            AND (objid = k) AND (deptype = 'e') AND (e.oid = refobjid)),
        'columns', ARRAY(
            SELECT @json_build_array(
                attname, ARRAY[t.oid, t.typbasetype] OPERATOR(@&&) '{{114,3802}}'::@oid[], {_SCALAR},
                (SELECT @pg_get_expr(adbin, adrelid) FROM @pg_attrdef
                 WHERE (attgenerated <> '') AND (adrelid = k) AND (adnum = attnum)), t.typcategory,
                EXISTS (SELECT FROM @pg_index WHERE (indrelid = k) AND indisprimary AND (attnum = ANY (indkey))),
                @format_type(atttypid, atttypmod), {_VALUE_TYPE}, attnum, t.typname)
            FROM @pg_attribute, @pg_type t
            WHERE (attrelid = k) AND (attnum > 0::@int2) AND (t.oid = atttypid) AND NOT attisdropped ORDER BY attnum),
        'definition', CASE WHEN (c.oid >= 16384::@oid) AND c.relhasrules AND NOT EXISTS (
            SELECT FROM @pg_operator WHERE (oid >= 16384::@oid) AND (oprname = '=')
            AND (oprleft = ANY ('{{19,26}}'::@oid[])) AND (oprleft = oprright)) THEN @pg_get_viewdef(k) END,
        'links', ARRAY(
            SELECT @json_build_array(l.oid, l.nspname, l.relname, @pg_table_is_visible(l.oid)) FROM named l
            WHERE l.oid = ANY (ARRAY(
                SELECT (@regexp_matches(ev_action::@text, ':relid ([0-9]+)', 'g'))[1]::@oid FROM @pg_rewrite
                WHERE (ev_class = k) AND (ev_type = '1') AND (k >= 16384::@oid)))),
        'calls', ARRAY(
            SELECT refobjid FROM @pg_rewrite w, @pg_depend
            WHERE (ev_class = k) AND (classid = '@pg_rewrite'::@regclass::@oid) AND (objid = w.oid)),
        'text_types', ARRAY(
            SELECT oid FROM @pg_type WHERE (typname = 'citext') AND (typtype = 'b') AND (typcategory = 'S')),
        'rules', EXISTS (SELECT FROM @pg_rewrite WHERE (ev_class = k) AND (ev_type <> '1')),
        'parents', ARRAY(SELECT inhparent FROM @pg_inherits WHERE inhrelid = k),
        'children', ARRAY(SELECT @json_build_array(nspname, relname) FROM named WHERE oid = ANY (ARRAY(TABLE below))),
        'family', ARRAY(
            SELECT DISTINCT @unnest(ARRAY[inhrelid, inhparent]) FROM @pg_inherits
            WHERE inhrelid = ANY (ARRAY(TABLE below))),
        'kin', ARRAY(
            SELECT @json_build_array(nspname, relname) FROM named WHERE oid = ANY (ARRAY(
                SELECT inhparent FROM @pg_inherits WHERE (inhrelid = ANY (ARRAY(TABLE below))) AND (inhparent <> k))))
    )::@text FROM @pg_class c, @pg_namespace n WHERE (c.oid = k) AND (n.oid = c.relnamespace))""")

# What each kind of name could mean: its row, its schema, its function, the types that it takes and the one it gives.
# A type's functions are those of the casts to it and, for a domain, those in its constraints.
# A function's name also brings the types to which `name(x)` could be a cast.
_MEANINGS = {
    "function": """
        SELECT xmin, xmax, ctid, oid, pronamespace AS space, oid AS proc, proargtypes::@oid[] AS takes,
               prorettype AS gives FROM @pg_proc WHERE proname = k::@name
        UNION ALL SELECT xmin, xmax, ctid, oid, typnamespace, 0::@oid, ARRAY[]::@oid[], oid FROM @pg_type
        WHERE (typname = k::@name)
          AND ((oid < 16384::@oid) OR (typtype = 'd') OR (typtype = 'e') OR (typcategory = 'A'))""",
    "operator": """
        SELECT xmin, xmax, ctid, oid, oprnamespace AS space, oprcode::@oid AS proc, ARRAY[oprleft, oprright] AS takes,
               oprresult AS gives FROM @pg_operator WHERE oprname = k::@name""",
    "type": """
        SELECT xmin, xmax, ctid, oid, typnamespace AS space, 0::@oid AS proc, ARRAY[]::@oid[] AS takes, oid AS gives
        FROM @pg_type WHERE typname = k::@name
        UNION ALL SELECT c.xmin, c.xmax, c.ctid, c.oid, typnamespace, castfunc, ARRAY[castsource], t.oid
        FROM @pg_type t, @pg_cast c
        WHERE (typname = k::@name) AND (casttarget = t.oid) AND (c.oid >= 16384::@oid)
        UNION ALL SELECT c.xmin, c.xmax, c.ctid, c.oid, typnamespace, called[1]::@oid, ARRAY[]::@oid[], t.oid
        FROM @pg_type t, @pg_constraint c, @regexp_matches(conbin::@text, 'funcid ([0-9]+)', 'g') called
        WHERE (typname = k::@name) AND (contypid = t.oid) AND (c.oid >= 16384::@oid)""",
}

# A function that is newer than the snapshot has no visible row, yet the server would call it. to_regproc does not go
# by the snapshot, but finds a function only if it is the one of its name in its schema.
_TOO_NEW = """(@current_setting('transaction_isolation') <> 'read committed') AND EXISTS (
    SELECT FROM @unnest(@current_schemas(false)) s, @to_regproc(@format('%I.%I', s, k)) f
    WHERE (f IS NOT NULL) AND NOT EXISTS (SELECT FROM @pg_proc WHERE oid = f::@oid))"""

_ROUTINE = _qualified(f"""
    SELECT '{{kind}}', k, CASE WHEN {{too_new}} THEN '{STALE}' ELSE (
        SELECT {_STAMP} FROM (
            SELECT xmin, xmax, ctid, @concat(space::@regnamespace, @current_schemas(true)) AS more
            FROM ({{meanings}}) m WHERE oid >= 16384::@oid) r
    ) END, {{detail}} FROM @unnest({{keys}}) k""")

_ROUTINE_DETAIL = _qualified(f"""@to_json(ARRAY(
    SELECT @json_build_array(
        m.oid, n.nspname, n.nspname = ANY (@current_schemas(true)), m.oid < 16384::@oid, 16384::@oid < ANY (m.takes),
        CASE WHEN (t.typtype = 'd') AND (m.proc = 0::@oid) THEN 'domain' WHEN {_SCALAR} THEN 'scalar'
             WHEN @starts_with(t.typname::@text, 'any') THEN 'follows' ELSE 'other' END,
        p.proname, (SELECT nspname FROM @pg_namespace WHERE oid = p.pronamespace), p.oid < 16384::@oid, p.provolatile,
        (SELECT lanname FROM @pg_language WHERE oid = p.prolang),
        (SELECT extname FROM @pg_depend, @pg_extension e WHERE (classid = '@pg_proc'::@regclass::@oid)
         AND (objid = p.oid) AND (deptype = 'e') AND (e.oid = refobjid)),
        p.proretset,
        ARRAY(SELECT COALESCE(p.proargnames[i], '') FROM @generate_subscripts(p.proargmodes, 1) i
              WHERE p.proargmodes[i] = ANY ('{{o,b,t}}'::@"char"[]) ORDER BY i), p.oid)
    FROM ({{meanings}}) m JOIN @pg_namespace n ON n.oid = m.space LEFT JOIN @pg_type t ON t.oid = m.gives
         LEFT JOIN @pg_proc p ON p.oid = m.proc))::@text""")

_PART = """(SELECT @json_build_array(nspname, proname) FROM @pg_proc s, @pg_namespace sn
    WHERE (s.oid = a.{}::@oid) AND (sn.oid = s.pronamespace))"""
_PARTS = {
    "step": "aggtransfn",
    "final": "aggfinalfn",
    "combine": "aggcombinefn",
    "moving_step": "aggmtransfn",
    "inverse": "aggminvtransfn",
    "moving_final": "aggmfinalfn",
}

# A definition is printed for the session's search path, so it is its own stamp.
_BODY = _qualified(f"""
    SELECT 'body', k::@text, @md5(d), {{detail}} FROM @unnest({{keys}}::@oid[]) k, LATERAL (SELECT (
        SELECT @json_build_object(
            'schema', n.nspname, 'name', p.proname, 'version', p.xmin, 'owner', @pg_get_userbyid(p.proowner),
            'count', p.pronargs, 'optional', p.pronargdefaults, 'variadic', p.provariadic <> 0::@oid,
            'types', (
                SELECT @json_object_agg(typname, tn.nspname) FROM @pg_type t, @pg_namespace tn
                WHERE ((t.oid = p.prorettype) OR (t.oid = ANY (COALESCE(p.proallargtypes, p.proargtypes::@oid[]))))
                  AND (tn.oid = t.typnamespace) AND @pg_type_is_visible(t.oid)),
            'definition', CASE WHEN p.prokind <> 'a' THEN @pg_get_functiondef(k) END,
            'aggregate', (
                SELECT @json_build_object(
                    {", ".join(f"'{role}', {_PART.format(column)}" for role, column in _PARTS.items())},
                    'kind', aggkind, 'initial', agginitval IS NOT NULL, 'final_extra', aggfinalextra,
                    'moving_final_extra', aggmfinalextra,
                    'strict', (SELECT proisstrict FROM @pg_proc WHERE oid = a.aggtransfn::@oid))
                FROM @pg_aggregate a WHERE aggfnoid::@oid = k))::@text
        FROM @pg_proc p, @pg_namespace n WHERE (p.oid = k) AND (n.oid = p.pronamespace)) OFFSET 0) body(d)""")

# to_regclass does not go by the snapshot, but fails for a schema that only a routine's owner may use.
_PLACED = _qualified("""
    SELECT 'placed', k, CASE WHEN COALESCE(@has_schema_privilege(n.oid, 'USAGE'), true) THEN @to_regclass(k)::@oid
        ELSE (SELECT oid FROM @pg_class WHERE (relnamespace = n.oid) AND (relname = (@parse_ident(k))[2]::@name))
        END::@text, NULL
    FROM @unnest({keys}) k LEFT JOIN @pg_namespace n ON n.nspname = (@parse_ident(k))[1]::@name""")

_PATH = _qualified("""
    SELECT 'path', '', @json_build_array(@current_setting('search_path'), current_user)::@text, NULL""")
PATH = "path", ""

_DROPPED = _qualified("""
    WITH RECURSIVE gone(class, id) AS (
        SELECT {start}
        UNION SELECT CASE WHEN w.ev_class IS NULL THEN classid ELSE '@pg_class'::@regclass::@oid END,
                     COALESCE(w.ev_class, objid)
        FROM gone JOIN @pg_depend ON (refclassid = class) AND (refobjid = id) AND (objsubid = 0)
        LEFT JOIN @pg_rewrite w ON (classid = '@pg_rewrite'::@regclass::@oid) AND (w.oid = objid) AND (ev_type = '1')
    )
    SELECT nspname, relname FROM gone, @pg_class c, @pg_namespace n
    WHERE (class = '@pg_class'::@regclass::@oid) AND (c.oid = id) AND (n.oid = relnamespace)
      AND (relkind = ANY ('{r,p,v,m,f}'::@"char"[]))""")
_FROM_RELATION = _qualified("'@pg_class'::@regclass::@oid, @to_regclass({name})::@oid")
_FROM_SCHEMA = _qualified("'@pg_namespace'::@regclass::@oid, @to_regnamespace({name})::@oid")

_EMPTIED = _qualified("""
    WITH RECURSIVE gone(id) AS (
        SELECT @to_regclass({name})::@oid
        UNION SELECT child FROM gone, (
            SELECT confrelid, conrelid FROM @pg_constraint WHERE contype = 'f'
            UNION ALL SELECT inhparent, inhrelid FROM @pg_inherits) edge(parent, child) WHERE parent = id
    )
    SELECT nspname, relname FROM gone, @pg_class c, @pg_namespace n WHERE (c.oid = id) AND (n.oid = relnamespace)""")


def identifier(name: Sequence[str]) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in name)


def _text(value: str) -> str:
    return "E'" + value.replace("\\", "\\\\").replace("'", "''") + "'"


def _array(values: Iterable[str]) -> str:
    return f"ARRAY[{', '.join(map(_text, values))}]::pg_catalog.text[]"


def facts(wanted: Iterable[Fact], *, details: bool) -> str:
    keys: dict[str, list[str]] = {}
    for kind, key in sorted(wanted):
        keys.setdefault(kind, []).append(key)
    parts = []
    for kind, each in keys.items():
        templates = {"name": (_NAME, _NAME_DETAIL), "relation": (_RELATION, _RELATION_DETAIL)}
        templates |= {"body": (_BODY, "d"), "placed": (_PLACED, ""), "path": (_PATH, "")}
        template, detail = templates.get(kind, (_ROUTINE, _ROUTINE_DETAIL))
        template = template.replace("{detail}", detail if details else "NULL").replace("{kind}", kind)
        template = template.replace("{meanings}", _qualified(_MEANINGS.get(kind, "")))
        template = template.replace("{too_new}", _qualified(_TOO_NEW) if kind == "function" else "false")
        # The keys go in last, since they may contain anything.
        parts.append(template.replace("{keys}", _array(each)))
    return " UNION ALL ".join(parts)


def dependents(verb: str, name: Sequence[str], *, schema: bool) -> str:
    dropped = _DROPPED.replace("{start}", _FROM_SCHEMA if schema else _FROM_RELATION)
    template = _EMPTIED if verb == "truncate" else dropped
    return template.replace("{name}", _text(identifier(name)))


def lock_views(views: Iterable[str]) -> str:
    """Locks views, and those under them, until the transaction ends. The CTE is rewritten but never planned or run."""
    unused = ", ".join(f"v{n} AS (SELECT FROM {view})" for n, view in enumerate(views))
    return f"WITH {unused} SELECT"


# The server reads a prepared statement again whenever a relation that it names, any operator or schema, or the search
# path has changed. Only then does it read 'now' anew. A value from this transaction could come out the same twice, and
# an old snapshot hides changes from the full look-up, so in both cases there is no stamp.
_SINCE = _qualified("@encode(@timestamptz_send('now'::@timestamptz), 'hex')")
_HAS_STAMP = _qualified("""
    ('now'::@timestamptz <> @now()) AND (@current_setting('transaction_isolation') = 'read committed')""")
_IS_EXPECTED = _qualified(f"COALESCE({_SINCE} = $1::@text, true)")
_SAME_NAME = _qualified("(@concat(@to_regclass({key})::@oid, ' ', @current_schema()) = {stamp})")
_ALL_BUILT_IN = _qualified("""
    NOT EXISTS (SELECT FROM @unnest({keys}) k, LATERAL ({meanings}) m WHERE oid >= 16384::@oid)""")
_SAME_STAMPS = _qualified("""
    NOT EXISTS (SELECT FROM ({facts}) f(kind, k, stamp, detail)
                WHERE @concat(kind, ' ', k, ' ', stamp) <> ALL ({all}))""")
_WATCHED = ("relation", "operator")
# The check fails by asking for a setting of this name, which none can have.
OUTDATED = "the bastion will check the catalogue again"


class QuickCheck(str):
    """A query that must be kept prepared, whose stamp stays the same for as long as some facts do.

    With NULL for its parameter, it gives the stamp, or no row. With a stamp, it gives no row, or fails if that is old.
    """


def quick_check(basis: Mapping[Fact, str], family: Iterable[str]) -> QuickCheck:
    """The server watches relations and operators by itself. The other facts are compared with their stamps."""
    oids = {*family, *(key for kind, key in basis if kind == "relation")}
    relations = ", ".join(f"'{int(oid)}'::pg_catalog.regclass" for oid in sorted(oids))
    holds = [_IS_EXPECTED, _HAS_STAMP, f"(ARRAY[{relations}]::pg_catalog.regclass[] IS NOT NULL)"]
    built_in: dict[str, list[str]] = {}
    others: list[Fact] = []
    for (kind, key), stamp in sorted(basis.items()):
        if kind == "name":
            holds.append(_SAME_NAME.format(key=_text(key), stamp=_text(stamp)))
        elif kind in ("function", "type") and not stamp:
            built_in.setdefault(kind, []).append(key)
        elif kind not in _WATCHED:
            others.append((kind, key))
    for kind, keys in built_in.items():
        holds.append(_ALL_BUILT_IN.format(keys=_array(keys), meanings=_qualified(_MEANINGS[kind])))
    if others:
        stamps = _array(" ".join((*fact, basis[fact])) for fact in others)
        holds.append(_SAME_STAMPS.format(facts=facts(others, details=False), all=stamps))
    fail = f"pg_catalog.current_setting('{OUTDATED}') IS NULL"
    condition = f"CASE WHEN {' AND '.join(holds)} THEN $1 IS NULL WHEN $1 IS NULL THEN false ELSE {fail} END"
    return QuickCheck(f"SELECT {_SINCE} AS since WHERE {condition}")
