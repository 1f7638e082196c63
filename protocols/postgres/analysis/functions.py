"""Which functions are harmless: they neither reach stored data nor change anything."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from protocols.sql.ir import Callee
from protocols.sql.schema import NOT_HARMLESS, OWN_ROUTINES, Routine, SafeFunctions, is_vouched_for

# The server's own functions are harmless unless they are volatile. The next two list the exceptions each way.
_REACHING = re.compile(
    r"(query|table|cursor|schema|database)_to_xml\w*|ts_stat|pg_stat_get_(backend_)?activity|pg_read_\w+|pg_ls_\w+"
    r"|lo_\w+|lo(read|write)|pg_show_all_file_settings|pg_(hba|ident)_file_\w+"
)
_VOLATILE = re.compile(
    r"random(_normal)?|gen_random_uuid|uuidv[47]|array_(sample|shuffle)|clock_timestamp|timeofday|currval"
    r"|lastval|pg_sleep(_for|_until)?|current_query|pg_\w+_size|pg_advisory_unlock\w*|pg_is_in_recovery"
    r"|pg_is_wal_replay_paused|pg_(current|last)_(wal|xact)_\w+|pg_(safe_snapshot_)?blocking_pids|pg_lock_status"
    r"|pg_partition_(tree|ancestors)|pg_sequence_last_value|pg_get_sequence_data|pg_stat_get_\w+|pg_xact_status"
    r"|txid_status|pg_notification_queue_usage|pg_jit_available|pg_collation_actual_version|pg_control_\w+"
    r"|pg_export_snapshot|system|bernoulli"
)
# The effects of these are worked out from their arguments, where they are called as functions.
_ACCOUNTED = re.compile(r"nextval|setval|set_config|pg_notify|pg_(try_)?advisory_(xact_)?lock(_shared)?")
# Any table's data may be kept in large objects, so these are harmless only for someone who may read every table.
LARGE_OBJECT_READS = tuple(
    f"pg_catalog.lo{name}" for name in ("read", "_get", "_open", "_close", "_lseek", "_lseek64", "_tell", "_tell64")
)
# What these do with an argument can be seen afterwards, or timed.
_TESTING = re.compile(r"pg_sleep\w*|pg_advisory_unlock\w*")
# Other extensions' functions are harmless only if immutable: some stable ones, such as crosstab, run SQL.
_EXTENSIONS = re.compile(
    r"vector|citext|hstore|pg_trgm|pgcrypto|uuid-ossp|ltree|unaccent|fuzzystrmatch|cube|earthdistance|intarray|isn"
    r"|seg|btree_gi(n|st)|tsm_system_(rows|time)"
)

# These cannot be made to fail for chosen values.
_NEVER_FAIL = frozenset(
    """upper lower initcap casefold length char_length character_length octet_length bit_length ascii reverse md5
    sha224 sha256 sha384 sha512 btrim ltrim rtrim concat concat_ws replace translate strpos position starts_with
    quote_ident quote_literal quote_nullable to_json to_jsonb row_to_json array_to_json json_typeof jsonb_typeof
    jsonb_pretty json_build_array jsonb_build_array array_to_string cardinality pg_typeof pg_column_size
    count min max sum avg array_agg string_agg json_agg jsonb_agg bool_and bool_or every first_value last_value
    left right now rank dense_rank mode abs sign ceil ceiling floor and or not || = <> < <= > >=
    text varchar bpchar""".split()  # noqa: SIM905
)
_WITH_CONSTANTS = {
    **dict.fromkeys(("lpad", "rpad", "split_part", "lag", "lead", "regexp_replace", "overlay"), 0),
    **dict.fromkeys(("substr", "substring", "encode", "to_char", "round", "trunc", "array_length"), 0),
    **dict.fromkeys(("extract", "date_part", "date_trunc", "format", "percentile_cont", "percentile_disc"), 1),
    **dict.fromkeys(("~", "~*", "!~", "!~*", "regexp_like", "regexp_count"), 0),
}
_OBJECTS = frozenset(f"json{b}_{name}" for b in ("", "b") for name in ("build_object", "object_agg"))
_DOCUMENTS = _OBJECTS.union(
    ("json", "jsonb", "to_json", "to_jsonb", "row_to_json", "array_to_json"),
    (f"json{b}_{name}" for b in ("", "b") for name in ("agg", "build_array")),
)
SAFE = SafeFunctions(_NEVER_FAIL, _WITH_CONSTANTS, _OBJECTS, _DOCUMENTS)


@dataclass(frozen=True)
class Candidate:
    """One thing that a name could mean, and the function behind it. A type without a cast has none."""

    oid: str
    schema: str
    visible: bool
    builtin: bool
    # It takes a type that is not the server's own.
    private: bool
    # Its result is a "scalar", a "domain", of a type that "follows" its arguments, or "other".
    result: str
    function: str | None
    function_schema: str | None
    function_builtin: bool | None
    volatility: str | None
    language: str | None
    extension: str | None
    returns_set: bool | None
    outputs: list[str] | None
    function_oid: str | None = None


def judge(callee: Callee, candidates: Sequence[Candidate], vouched: Sequence[str]) -> Routine:
    """The server chooses by argument types, which are not known here, so every candidate has to be harmless."""
    name = callee.name[-1]
    if not candidates:
        # A type that does not exist, or a column mistaken for a function, is left for the server to report.
        unknown = callee.kind in ("function", "operator") and not is_vouched_for(callee.name[0], name, vouched)
        return Routine(f"there is no {callee.kind} {'.'.join(callee.name)}" if unknown else None)
    doubt = None
    for each in candidates:
        if OWN_ROUTINES in vouched and _is_own(each):
            continue
        if not _harmless(each, callee) and not is_vouched_for(each.function_schema, each.function, vouched):
            caller = {"operator": f"the operator {name}", "type": f"a cast to {name}"}.get(callee.kind)
            through = f", which {caller} may call," if caller else ""
            doubt = f"the function {each.function_schema}.{each.function}{through} {NOT_HARMLESS}"
    if name == "unnest":
        # The one for a tsvector has three columns, but `lookups` keeps a tsvector from counting as a scalar.
        candidates = [each for each in candidates if not (each.builtin and each.outputs)] or candidates
    outputs = {_outputs(each) for each in candidates}
    return Routine(
        doubt,
        builtin=all(each.builtin or each.private for each in candidates) or _is_citext(callee, candidates),
        returns_set=any(each.returns_set for each in candidates),
        tests=bool(_TESTING.fullmatch(name)) or any(each.result == "domain" for each in candidates),
        outputs=outputs.pop() if len(outputs) == 1 else None,
        follows=all(each.result in ("scalar", "follows") and not each.outputs for each in candidates),
    )


def _is_citext(callee: Callee, candidates: Sequence[Candidate]) -> bool:
    """The extension's type holds any text as it is, like the server's own. It is known by its casts."""
    is_sole = (callee.kind, callee.name[-1]) == ("type", "citext") and len({each.schema for each in candidates}) == 1
    return is_sole and any(each.extension == "citext" for each in candidates)


def _outputs(candidate: Candidate) -> tuple[str, ...] | None:
    outputs = candidate.outputs or [""]
    known = all(outputs) if len(outputs) > 1 else candidate.result == "scalar"
    return tuple(outputs) if known else None


def _is_own(candidate: Candidate) -> bool:
    """Whether the database's owner wrote it, or it only computes. Others, such as dblink, leave the transaction."""
    written = candidate.extension is None and candidate.language not in ("c", "internal")
    return not candidate.function_builtin and (written or candidate.volatility == "i")


def _harmless(candidate: Candidate, callee: Callee) -> bool:
    name = candidate.function
    if name is None:
        return True
    if candidate.function_builtin:
        if _ACCOUNTED.fullmatch(name):
            return callee.kind == "function"
        return not _REACHING.fullmatch(name) and (candidate.volatility != "v" or bool(_VOLATILE.fullmatch(name)))
    if candidate.extension is None:
        return False
    pure = candidate.volatility == "i" and candidate.language in ("c", "internal")
    return pure or bool(_EXTENSIONS.fullmatch(candidate.extension))
