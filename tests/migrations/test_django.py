"""Django's own migrations, admin and password reset."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

FIELDS = {"auth_user.*_name": "name", "auth_user.email": "email"}


def manage(site, user, *arguments):
    command = [
        sys.executable,
        Path(__file__).with_name("django_site.py"),
        json.dumps(site.for_django(user)),
        *arguments,
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def test_migrate_from_empty_use_the_admin_and_migrate_back(open_site):
    site = open_site(FIELDS, searchable=["email"])
    assert "auth.0012_alter_user_first_name_max_length... OK" in manage(site, "ana", "migrate")
    seen = json.loads(manage(site, "web", "admin"))
    assert seen["login"] == seen["edit"] == 302
    assert "2 users" in seen["list"] and "1 result" in seen["search"] and 'value="***"' in seen["form"]
    assert not any(value in json.dumps(seen).lower() for value in ("zuleica", "quaresma"))
    # Django finds the user, but writes only to an address that it can read.
    assert json.loads(manage(site, "ana", "reset")) == {"asked": 302}
    assert json.loads(manage(site, "mailer", "reset")) == {"asked": 302, "to": ["odete@example.com"], "logs in": True}
    people = "select first_name, last_name, email from auth_user where username = 'u2'"
    assert site.direct(people) == [("Odete", "Vilaverde", "odete@example.com")]

    manage(site, "ana", "migrate", "auth", "0001")
    assert site.direct(people) == [("Odete", "Vilaverde", "odete@example.com")]
    assert "auth.0001_initial... OK" in manage(site, "ana", "migrate", "auth", "zero")
