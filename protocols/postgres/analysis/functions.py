"""Which functions are harmless: they neither reach stored data nor change anything."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from protocols.sql.ir import Callee
from protocols.sql.schema import Routine

# The server's own functions are harmless unless they are volatile, with these exceptions each way.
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
# Their effects are worked out from their arguments, where they are called as functions.
_ACCOUNTED = re.compile(r"nextval|setval|set_config|pg_notify|pg_(try_)?advisory_(xact_)?lock(_shared)?")
# What they do with an argument can be seen afterwards, or timed.
_TESTING = re.compile(r"pg_sleep\w*|pg_advisory_unlock\w*")
# Other extensions' functions are harmless only if immutable: some stable ones, such as crosstab, run SQL.
_EXTENSIONS = re.compile(
    r"vector|citext|hstore|pg_trgm|pgcrypto|uuid-ossp|ltree|unaccent|fuzzystrmatch|cube|earthdistance|intarray|isn"
    r"|seg|btree_gi(n|st)|tsm_system_(rows|time)"
)


@dataclass(frozen=True)
class Candidate:
    """One thing that a name could mean, and the function behind it. A type without a cast has none."""

    oid: str
    schema: str
    visible: bool
    builtin: bool
    # It takes a type that is not the server's own.
    private: bool
    # "scalar", "follows" its arguments, "domain" or "other".
    result: str
    function: str | None
    function_schema: str | None
    function_builtin: bool | None
    volatility: str | None
    language: str | None
    extension: str | None
    returns_set: bool | None
    outputs: list[str] | None


def judge(callee: Callee, candidates: Sequence[Candidate], vouched: Sequence[str]) -> Routine:
    """The server chooses by argument types, which are not known here, so every candidate has to be harmless."""
    name = callee.name[-1]
    if not candidates:
        # A type that does not exist, or a column mistaken for a function, is left for the server to report.
        unknown = callee.kind in ("function", "operator") and not _vouched(callee.name[0], name, vouched)
        return Routine(f"there is no {callee.kind} {'.'.join(callee.name)}" if unknown else None)
    doubt = None
    for each in candidates:
        if not _harmless(each, callee) and not _vouched(each.function_schema, each.function, vouched):
            through = {
                "operator": f", which the operator {name} may call,",
                "type": f", which a cast to {name} may call,",
            }
            doubt = (
                f"the function {each.function_schema}.{each.function}{through.get(callee.kind, '')} is not known to "
                "be harmless. Built-in functions that neither reach stored data nor change anything are, and the "
                "target's `harmless` list can name more"
            )
    if name == "unnest":
        # The one for a tsvector has three columns, but `lookups` keeps a tsvector from counting as a scalar.
        candidates = [each for each in candidates if not (each.builtin and each.outputs)] or candidates
    outputs = {_outputs(each) for each in candidates}
    return Routine(
        doubt,
        builtin=all(each.builtin or each.private for each in candidates),
        returns_set=any(each.returns_set for each in candidates),
        tests=bool(_TESTING.fullmatch(name)) or any(each.result == "domain" for each in candidates),
        outputs=outputs.pop() if len(outputs) == 1 else None,
        follows=all(each.result in ("scalar", "follows") and not each.outputs for each in candidates),
    )


def _outputs(candidate: Candidate) -> tuple[str, ...] | None:
    outputs = candidate.outputs or [""]
    known = all(outputs) if len(outputs) > 1 else candidate.result == "scalar"
    return tuple(outputs) if known else None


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


def _vouched(schema: str | None, name: str | None, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(f"{schema}.{name}" if "." in pattern else name or "", pattern) for pattern in patterns)
