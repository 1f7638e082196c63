"""Both vendors' programs, the same as direct, and the verbs that lead to them."""

import shlex
import signal
import sys
from contextlib import closing
from dataclasses import replace

import pytest

from tests.harness.mysql import binary, sleepers, sleeping
from tests.harness.waiting import DEADLINE, until
from tests.protocols.mysql.programs import in_text, run

pytestmark = pytest.mark.sample(2)

SCRIPT = """
select * from samples;
select * from items where id < 0;
select * from cheap order by id\\G
select nothing from items;
select 1 / 0, cast('1x' as signed);
show warnings;
select sql_calc_found_rows id from items order by id limit 2; select found_rows();
begin; update items set price = price + 1 where id < 3; select row_count(); rollback;
insert into items values (1, 'again', 1);
set @n = 3; select @n + 1;
show tables; describe items; show create table items;
select ';' as `a;b`, "it's" /* ; */, 'a\\'; b'; -- done;
"""


def test_a_script_is_the_same_as_direct(same, vendor, plain):
    script = f"{SCRIPT}use {plain.name}\nselect database();".encode()
    _, out, err = same(
        lambda way: run(way, vendor, "mysql", "--force", "--table", "--comments", plain.name, input=script)
    )
    assert "ação".encode() in out and plain.name.encode() in out and err.count(b"ERROR") == 2


def dump_options(server, vendor):
    """Each vendor's dump asks the other's server for what it lacks."""
    own = ["--column-statistics=0"] if (vendor, server.vendor) == ("mysql", "mariadb") else []
    return [*own, "--no-tablespaces", "--skip-comments"]


@pytest.mark.parametrize("locking", ["--single-transaction", "--lock-tables"])
def test_a_dump_is_the_same_as_direct(same, server, vendor, plain, locking):
    options = [*dump_options(server, vendor), locking, plain.name, "samples", "items", "cheap"]
    status, out, err = same(lambda way: run(way, vendor, "mysqldump", *options))
    assert (status, err) == (0, b"") and b"item 500" in out


def test_a_dump_loads_again(server, plain, way_of):
    vendor, copy = server.vendor, server.database()
    _, dump, _ = run(plain.direct(), vendor, "mysqldump", "--no-tablespaces", "--routines", plain.name)
    assert run(way_of("unlimited", "plain"), vendor, "mysql", copy.name, input=dump) == (0, b"", b"")
    for sql in ("select * from samples", "select * from cheap", "call pair(2)"):
        assert copy.run(sql) == plain.run(sql)


def test_a_dump_is_masked(server, vendor, shop, way_of):
    options = [*dump_options(server, vendor), "--single-transaction", shop.name, "customers", "calls"]
    status, out, err = run(way_of("ana", "shop"), vendor, "mysqldump", *options)
    assert (status, err) == (0, b"") and b"nothing personal" in out and b"gold" in out
    assert [word for word in (b"Quaresma", b"example.com", b"529.982", b"5511987") if word in out] == []


def test_ctrl_c_stops_that_query_alone(way, vendor, plain, client_of, mark):
    def start(name):
        terminal = client_of("viewer").terminal(*way.command(vendor), "--skip-auto-rehash")
        terminal.expect("> ")
        terminal.type(f"select sleep(600) as {mark}{name};\r")
        sleeping(plain, mark + name)
        return terminal

    with closing(start("a")) as stopped, closing(start("b")):
        stopped.type("\x03")
        until(lambda: not sleepers(plain, f"{mark}a"), "the query to stop")
        stopped.expect("> ")
        stopped.type("select 6 * 7 * 101;\r")
        assert b"econnect" not in stopped.expect("4242")
        assert sleepers(plain, f"{mark}b")


def test_a_query_stops_when_its_client_dies(tunnel, plain, client_of, mark):
    client = client_of("viewer").start(*tunnel.command(), "-e", f"select sleep(600) as {mark}")
    sleeping(plain, mark)
    client.send_signal(signal.SIGKILL)
    client.wait(DEADLINE)
    until(lambda: not sleepers(plain, mark), "the query to stop")


def test_a_local_file_needs_a_grant(vendor, way_of, tunnel, plain, bastion, tmp_path, mark):
    (path := tmp_path / "two.csv").write_text(f"{mark} 1\n{mark} 2\n")
    load = f"load data local infile '{path}' into table scratch (body)"
    script = f"{load}; select count(*) from scratch where body like '{mark}%';".encode()

    def attempt(way):
        return run(way, vendor, "mysql", "--local-infile", "--force", "-N", input=script.replace(b"; ", b";\n"))[1:]

    out, err = attempt(tunnel)
    assert out == b"0\n" and b"bastion: " in err and b"upload" in err
    assert attempt(way_of("unlimited", "plain")) == (b"2\n", b"")
    assert bastion.event("action.end", path=str(path))["size"] == path.stat().st_size


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"password": ""}, b"give a token"), ({"password": "guess"}, b"token"), ({"user": "small"}, b"token")],
    ids=["none", "wrong", "for another target"],
)
def test_the_listener_wants_a_token(way_of, vendor, change, reason):
    status, out, err = run(replace(way_of("unlimited", "plain"), **change), vendor, "mysql", "-e", "select 1")
    assert (status, out) == (1, b"") and b"bastion: " in err and reason in err


def test_the_listener_wants_tls(way_of, vendor):
    status, _, err = run(replace(way_of("unlimited", "plain"), ca_file=None), vendor, "mysql", "-e", "select 1")
    assert status == 1 and b"needs TLS" in err


def test_the_user_name_picks_the_login(way_of):
    assert in_text(way_of("unlimited", "reader+plain"), "select current_user()") == [("reader@%",)]


def connect(client, *words):
    return client.run(sys.executable, "-m", "bastion", "-F", client.config, "connect", *words)


def test_connect_wins_over_the_user_s_option_file(bastion, vendor, plain):
    with closing(bastion.user("unlimited")) as client:
        (client.home / ".my.cnf").write_text(f"[client]\nsocket={client.home}/none\nuser=other\npassword=unrelated\n")
        first, sql = f"--defaults-file={client.home}/.my.cnf", "select current_user(), database()"
        done = connect(client, "reader+plain", "--", binary(vendor, "mysql"), first, "-Ne", sql)
    assert (done.returncode, done.stdout) == (0, f"reader@%\t{plain.name}\n".encode()), done.stderr


@pytest.mark.parametrize("options", [[], pytest.param(["--port", "0"], marks=pytest.mark.slow)], ids=["socket", "port"])
def test_connect_leads_a_script_s_programs_to_the_target(client_of, server, vendor, options):
    dump = shlex.join([binary(vendor, "mysqldump"), *dump_options(server, vendor)])
    done = connect(client_of("unlimited"), "plain", *options, "--", "sh", "-c", f'{dump} "$MYSQL_DATABASE" items')
    assert done.returncode == 0 and b"item 500" in done.stdout, done.stderr


def test_what_config_prints_works(client_of, way_of, vendor, plain):
    client = client_of("unlimited")
    (client.home / "bastion-ca.pem").write_text(client.verb("config", "--tls-ca"))
    [line] = [line for line in client.verb("config", "plain").splitlines() if f"$TOKEN {vendor} " in line]
    line = line.replace(f" {vendor} ", f" {binary(vendor, 'mysql')} --no-defaults --protocol=TCP ", 1)
    env = {"TOKEN": way_of("unlimited", "plain").password}
    done = client.run("sh", "-c", f"{line} -Ne 'select database()'", env=env, cwd=client.home)
    assert done.stdout == f"{plain.name}\n".encode(), done.stderr


def test_explain_looks_for_a_bare_table_in_the_target_s_database(client_of):
    done = client_of("adam").ssh("bastion", "explain", "ana", "ruled", "select", "absent", "--group", "staff")
    assert b"refused by rule in-full" in done.stdout, done.stderr


def test_explain_names_the_masked_fields_kinds_and_owns_up_to_reading_no_sql(client_of):
    done = client_of("adam").ssh("bastion", "explain ana shop select name from customers --group staff")
    [masked] = [line.split()[1] for line in done.stdout.decode().splitlines() if line.startswith("masked")]
    assert "name" in masked.split(",")
    assert b"'name from customers' is taken as a table's name" in done.stderr
