"""What clients send by themselves: settings, encodings and the database's name."""

import re

import psycopg
import pytest

from protocols.contract import FieldMasks
from protocols.postgres.analysis.settings import refused_setting
from tests.harness.postgres import by_forward
from tests.protocols.postgres.programs import psql

# These change parsing, privileges, what the server loads, logs or checks, or a limit that its administrator has set.
# Any other setting of the real server must pass.
GUARDED = re.compile(
    r"backslash_quote|client_encoding|standard_conforming_strings|plpgsql\.variable_conflict|createrole_self_grant"
    r"|session_replication_role|event_triggers|lo_compat_privileges|allow_(in_place_tablespaces|system_table_mods)"
    r"|\w+_libraries|dynamic_library_path|extension_(destdir|control_path)|jit_(dump_bitcode|\w+_support)"
    r"|log_(?!parameter_max_length_on_error)\w+|auto_explain\.\w+|pg_stat_statements\.\w+|backtrace_functions"
    r"|track_(activities|counts)|update_process_title|ignore_(checksum_failure|system_indexes)|zero_damaged_pages"
    r"|wal_consistency_checking|debug_discard_caches|max_stack_depth|temp_file_limit|post_auth_delay"
)
UNDER_MASKS = re.compile(
    r"extra_float_digits|debug_print_\w+|trace_(notify|sort)|log_parameter_max_length_on_error|plpgsql\.print_strict_params"
    r"|(client_min|lc)_messages"
)
OPENINGS = [
    "SET DateStyle=ISO; SET client_min_messages=notice; SELECT set_config('bytea_output','hex',false) "
    "FROM pg_show_all_settings() WHERE name = 'bytea_output'; SET client_encoding='UNICODE'",
    "SET client_min_messages TO 'WARNING'; SET standard_conforming_strings = on; SET intervalstyle = iso_8601",
    "SET client_min_messages TO 'error'; SET SESSION timezone TO 'UTC'; SET NAMES 'utf-8'",
    "SET extra_float_digits = 3; SET application_name = 'DBeaver'; SET ssl_renegotiation_limit = 0",
    "SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL READ COMMITTED; SET temp_tablespaces = ''",
    "SET SESSION AUTHORIZATION DEFAULT; RESET ALL; CLOSE ALL; UNLISTEN *; SELECT pg_advisory_unlock_all()",
]


def test_every_session_setting_is_classified(plain):
    with plain.server.maintenance.connect() as direct:
        direct.execute("load 'plpgsql'; load 'auto_explain'; load 'pg_trgm'; load 'postgres_fdw'")
        found = direct.execute("select name from pg_settings where context ~ 'user|backend'")
        names = {name for (name,) in found}
    guarded, telling = set(filter(GUARDED.fullmatch, names)), set(filter(UNDER_MASKS.fullmatch, names))
    assert {name for name in names if refused_setting(name, "x", FieldMasks())} == guarded
    masks = FieldMasks(masked=(("customers.name", "name"),))
    assert {name for name in names if refused_setting(name, "x", masks)} == guarded | telling


@pytest.mark.parametrize(("user", "target"), [("viewer", "ruled"), ("limited", "plain")])
def test_what_clients_open_with_passes(dsn_of, user, target):
    script = "".join(f"{sql};\n" for sql in OPENINGS) + "select 'ação';"
    status, output, errors = psql(dsn_of(user, target), script, "-Atq")
    assert (status, output.split()[-1], errors) == (0, "ação", "")


@pytest.mark.parametrize("alias", ["UNICODE", "Unicode", "utf-8", "UTF_8", "sql_ascii"])
def test_an_encoding_s_alias_passes_at_start_up(dsn_of, alias):
    sql = f"set client_encoding = '{alias}'; select name from customers where id = 1"
    assert psql(dsn_of("ana", "shop", client_encoding=alias), sql, "-Atq") == (0, "***\n", "")


def test_printing_is_refused_only_under_masks(connect):
    connect("limited", "plain").execute("set debug_print_plan = on; select set_config('trace_sort', 'on', false)")
    for sql in ("set debug_print_plan = on", "select set_config('trace_sort', 'on', false)"):
        with pytest.raises(psycopg.Error, match="print plans or values"):
            connect("ana", "shop").execute(sql)
    with pytest.raises(psycopg.Error, match="set"):
        connect("viewer", "ruled").execute("set client_min_messages = debug1")


def test_another_database_is_an_error(dsn_of, plain):
    status, output, errors = psql(dsn_of("limited", "plain"), "\\c postgres\nselect 1")
    assert status and not output and f'is the database "{plain.name}", and does not lead to "postgres"' in errors
    with pytest.raises(psycopg.OperationalError, match='does not lead to "billing"'):
        psycopg.connect(dsn_of("limited", "plain", dbname="billing"))


def test_a_client_s_default_leads_to_the_target_s_database(dsn_of, client_of, plain):
    def seen(dsn):
        return psql(dsn, "select current_database()", "-At")

    for name in ("plain", "reader+plain", plain.name):
        assert seen(dsn_of("unlimited", "reader+plain", dbname=name)) == (0, f"{plain.name}\n", "")
    assert seen(by_forward(client_of("limited"), "plain", dbname="anyone")) == (0, f"{plain.name}\n", "")
    status, output, notice = seen(dsn_of("limited", "plain", dbname="postgres", application_name="pgAdmin 4"))
    assert (status, output) == (0, f"{plain.name}\n") and f'this session is in "{plain.name}"' in notice
