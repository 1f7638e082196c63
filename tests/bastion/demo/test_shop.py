"""The demo without its database. With one, see test_tour.py."""

import pytest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("broken", [False, True], ids=["missing", "broken"])
def test_without_postgres_the_demo_goes_on_and_says_so(start_demo, tmp_path, broken):
    if broken:
        for name in ("initdb", "postgres", "psql"):
            (tmp_path / name).touch()
    demo = start_demo(tmp_path / "demo", env={"BASTION_DEMO_POSTGRES": str(tmp_path)})
    assert f"left out: PostgreSQL {'did not start' if broken else 'is not installed'}" in demo.daemon.output
    assert "connect shop" not in demo.daemon.output
    assert "*" * 14 in demo.paste(demo.printed("@bastion head")).stdout
