"""Which settings a user may change freely, which need the verb `set`, and which would defeat the analysis."""

import re

from protocols.contract import FieldMasks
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
    r"|gin_(fuzzy_search|pending_list)_limit|password_encryption|transform_null_equals|scram_iterations"
    r"|jit_(expressions|tuple_deforming)|force_parallel_mode|debug_(parallel_query|pretty_print)|min_eager_agg_\w+"
    r"|recursive_worktable_factor|replacement_sort_tuples|temp_tablespaces|vacuum_\w+|stats_fetch_consistency"
    r"|backend_flush_after|commit_(delay|siblings)|maintenance_io_concurrency|io_combine_limit|file_copy_method"
    r"|logical_decoding_work_mem|debug_logical_replication_streaming|wal_(sender|receiver)_timeout|deadlock_timeout"
    r"|wal_(skip_threshold|compression|init_zero|recycle)|track_(functions|\w+_timing)|compute_query_id"
    r"|exit_on_error|icu_validation_level|md5_password_warnings|operator_precedence_warning|ssl_renegotiation_limit"
    r"|plpgsql\.(check_asserts|extra_errors|extra_warnings)"
    # These are an application's own, and those of extensions other than the ones that watch statements.
    r"|(?!auto_explain\.|pgaudit\.|pg_stat_statements\.|plpgsql\.)\w+\.[\w.]+"
)
# Any role may have these print to its own session.
_PRINTING = re.compile(
    r"debug_print_\w+|log_parameter_max_length_on_error|trace_(notify|sort)|plpgsql\.print_strict_params"
    r"|pg_hint_plan\.debug_print"
)
# These print too, and are for superusers.
_LOGGING = re.compile(r"auto_explain\.\w+|log_\w+_stats|trace_\w+")
# The server drops all but letters and digits from an encoding's name, and takes any prefix of a boolean.
_PARSING = {
    "standard_conforming_strings": ("on", "t", "tr", "tru", "true", "y", "ye", "yes", "1"),
    "backslash_quote": ("safeencoding",),
    "client_encoding": ("utf8", "unicode", "sqlascii"),
}
_QUIET = ("info", "notice", "warning", "error", "fatal", "panic")
# The values in a message are found by its English wording.
_ENGLISH = re.compile(r"(c|posix|en_\w+)(\.[\w-]+)?", re.IGNORECASE)


def changing(name: str, value: str | None) -> tuple[ir.Step, ...]:
    """Returns the effects and doubts of giving a setting a value, which is None if it is not known."""
    name = name.lower()
    effect = ir.Effect("set", (name,), "plain")
    if name in _PARSING:
        if re.sub(r"[^a-z0-9]", "", (value or "").lower()) in _PARSING[name]:
            return ()
        advice = "use UTF8" if name == "client_encoding" else "leave it at its default"
        return effect, ir.Doubt(f"{name} changes how the server reads text; {advice}", leaks=True)
    printing = ir.Doubt(f"{name} makes the server print plans or values; use EXPLAIN", leaks=True)
    if _PRINTING.fullmatch(name):
        return (ir.IfMasked((effect, printing), or_detected=True),)
    if _LOGGING.fullmatch(name):
        return effect, ir.IfMasked((printing,), or_detected=True)
    if name == "extra_float_digits" and not re.fullmatch(r"\s*\+?[0-3]\s*", value or ""):
        # A float's stand-ins at each precision would give its digits away.
        return (ir.IfMasked((effect,), or_detected=True),)
    if name in ("client_min_messages", "lc_messages", "seed"):
        # The server's log can quote values, and a known seed tells how often random() was called.
        usual = (value or "").lower() in _QUIET or _ENGLISH.fullmatch(value or "")
        return () if usual else (ir.IfMasked((effect,), or_detected=name != "seed"),)
    return () if _HARMLESS.fullmatch(name) or (name, value) == ("role", "none") else (effect,)


def refused_setting(name: str, value: str, fields: FieldMasks) -> str | None:
    """Why a start-up parameter cannot be passed on for a user whom policy limits."""
    steps: list[ir.Step] = []
    for step in changing(name.replace("-", "_"), value):
        steps += step.under(fields) if isinstance(step, ir.IfMasked) else (step,)
    if not steps:
        return None
    why = (step.why for step in steps if isinstance(step, ir.Doubt))
    return next(why, f"{name} cannot be set at start-up; use SET, which needs a grant of the verb set")
