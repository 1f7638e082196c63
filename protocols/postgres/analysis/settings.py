"""Which settings a user may change freely, which need the verb `set`, and which would defeat the analysis."""

import re

from protocols.sql import ir

_HARMLESS = re.compile(
    r"application_name|search_path|datestyle|intervalstyle|timezone|timezone_abbreviations|extra_float_digits"
    r"|bytea_output|xmlbinary|xmloption|lc_(monetary|numeric|time)|default_text_search_config|array_nulls"
    r"|(statement|lock|transaction|idle_session|idle_in_transaction_session)_timeout|tcp_\w+"
    r"|client_connection_check_interval|(default_)?transaction_(isolation|read_only|deferrable)|synchronous_commit"
    r"|enable_\w+|jit|jit_\w+_cost|geqo\w*|\w+_(page|tuple|operator|setup)_cost|effective_\w+|\w+_collapse_limit"
    r"|(maintenance_)?work_mem|hash_mem_multiplier|temp_buffers|max_parallel_\w+|min_parallel_\w+|plan_cache_mode"
    r"|parallel_leader_participation|constraint_exclusion|cursor_tuple_fraction|default_statistics_target"
    r"|synchronize_seqscans|row_security|check_function_bodies|escape_string_warning|quote_all_identifiers"
    r"|default_(tablespace|table_access_method|with_oids|toast_compression)|restrict_nonsystem_relation_kind"
    r"|gin_fuzzy_search_limit|password_encryption|transform_null_equals"
    # These are an application's own, and those of extensions other than the ones that watch statements.
    r"|(?!auto_explain\.|pgaudit\.|pg_stat_statements\.|plpgsql\.)\w+\.[\w.]+"
)
_PRINTING = re.compile(r"debug_print_\w+|auto_explain\.\w+|log_\w+_stats|log_parameter_max_length_on_error|trace_\w+")
_PARSING = {
    "standard_conforming_strings": ("on", "true", "yes", "1"),
    "backslash_quote": ("safeencoding",),
    "client_encoding": ("utf8", "unicode", "sqlascii"),
}
_HARMLESS_VALUES = {"client_min_messages": ("notice", "warning", "error", "info"), "role": ("none",)}


def changing(name: str, value: str | None) -> tuple[ir.Step, ...]:
    """Returns the effects and doubts of giving a setting a value, which is None if it is not known."""
    name = name.lower()
    effect = ir.Effect("set", (name,), "plain")
    if name in _PARSING:
        if re.sub(r"[^a-z0-9]", "", (value or "").lower()) in _PARSING[name]:
            return ()
        return effect, ir.Doubt(f"{name} changes how the server reads text; leave it at its default", leaks=True)
    if _PRINTING.fullmatch(name):
        return effect, ir.Doubt(f"{name} makes the server print plans or values; use EXPLAIN", leaks=True)
    return () if _HARMLESS.fullmatch(name) or value in _HARMLESS_VALUES.get(name, ()) else (effect,)


def refused_setting(name: str, value: str) -> str | None:
    """Why a start-up parameter cannot be passed on for a user whom policy limits."""
    steps = changing(name.replace("-", "_"), value)
    if not steps:
        return None
    why = (step.why for step in steps if isinstance(step, ir.Doubt))
    return next(why, f"{name} cannot be set at start-up; use SET, which needs a grant of the verb set")
