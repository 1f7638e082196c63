from contextlib import ExitStack, closing
from functools import cache
from urllib.parse import parse_qsl, unquote, urlsplit

import psycopg
import pymysql

from tests.harness import mysql, postgres

ERRORS = (psycopg.Error, pymysql.Error)
# Staff may change tables. "web" may also check passwords and search, and "mailer" may read people.
USERS = {"ana": ["staff"], "web": ["staff"], "mailer": ["staff"], "rita": ["security"]}


class Site:
    """A database behind a bastion of its own. Both of its targets lead to it."""

    def __init__(self, server, start_bastion, fields, schema="", searchable=None, **config):
        self.is_postgres = isinstance(server, postgres.Postgres)
        self.harness = postgres if self.is_postgres else mysql
        self.database = server.database(schema) if schema else server.database()
        keys = {} if self.is_postgres else {"server_version": self.database.run("select version()")[0][0]}
        targets = {name: self.database.target("app", **keys) for name in ("site", "same")}
        on = {"targets": list(targets)}
        policy = {
            "roles": {"auditor": ["security"]},
            "grant": [
                {"id": "all", "groups": ["staff"], **on, "logins": ["app"], "verbs": ["read", "write", "admin"]},
                {
                    "id": "web",
                    "users": ["web"],
                    **on,
                    "reveal": ["secret"],
                    "filter": sorted({*fields.values()}) or None,
                },
                {"id": "mailer", "users": ["mailer"], **on, "reveal": ["secret", "email", "name"]},
            ],
            "mask": [{"id": "people", **on, "fields": fields, "searchable": searchable, "detect": ["all"]}],
        }
        self.bastion = start_bastion(config | self.harness.listener() | {"targets": targets}, policy, users=USERS)
        self.bastion.auditor = self.bastion.user("rita")
        self.way = cache(self._way)
        self._stack = ExitStack()

    def _way(self, user="ana", target="site"):
        return self.harness.by_listener(self.bastion, target, postgres.token(self.bastion.user(user), target))

    def connect(self, user="ana", target="site", *, autocommit=True):
        way = self.way(user, target)
        connection = (
            psycopg.connect(way, autocommit=autocommit) if self.is_postgres else way.connect(autocommit=autocommit)
        )
        return connection if not autocommit else self._stack.enter_context(closing(connection))

    def session(self, *route):
        cursor = self.connect(*route).cursor()

        def ask(sql):
            cursor.execute(sql)
            return list(cursor.fetchall()) if cursor.description else None

        return ask

    def direct(self, sql):
        return list(self.database.run(sql, login="app") or ())

    def for_django(self, user):
        way = self.way(user)
        if self.is_postgres:
            url = urlsplit(way)
            login = {"USER": url.username, "PASSWORD": unquote(url.password), "PORT": url.port, "NAME": "site"}
            return login | {"ENGINE": "django.db.backends.postgresql", "OPTIONS": dict(parse_qsl(url.query))}
        login = {"USER": way.user, "PASSWORD": way.password, "PORT": way.port, "NAME": self.database.name}
        return login | {"ENGINE": "django.db.backends.mysql", "OPTIONS": {"ssl_ca": str(way.ca_file)}}

    def renames(self, target="site"):
        """The alerts so far, since `verify` seals the journals first."""
        self.bastion.run("audit", "verify")
        return self.bastion.events("alert", code="renamed", target=target)

    def close(self):
        self._stack.close()
