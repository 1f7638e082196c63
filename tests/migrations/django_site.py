"""A stock Django project. Run it with a database's settings as JSON, and then a command or the name of a visit."""

import json
import re
import sys

import django
import pymysql
from django.conf import settings
from django.core import mail
from django.core.management import call_command
from django.test import Client

PASSWORD, NEW_PASSWORD = "correct horse battery", "another long phrase"
urlpatterns = []


def configure(database):
    pymysql.install_as_MySQLdb()
    processors = ["template.context_processors.request"]
    processors += [f"contrib.{app}.context_processors.{app}" for app in ("auth", "messages")]
    layers = ("sessions.middleware.Session", "auth.middleware.Authentication", "messages.middleware.Message")
    settings.configure(
        DATABASES={"default": database | {"HOST": "127.0.0.1"}},
        INSTALLED_APPS=[f"django.contrib.{app}" for app in ("admin", "auth", "contenttypes", "sessions", "messages")],
        MIDDLEWARE=[f"django.contrib.{layer}Middleware" for layer in layers],
        TEMPLATES=[
            {
                "BACKEND": "django.template.backends.django.DjangoTemplates",
                "APP_DIRS": True,
                "OPTIONS": {"context_processors": [f"django.{each}" for each in processors]},
            }
        ],
        ROOT_URLCONF=__name__,
        SECRET_KEY="only for this test",
        ALLOWED_HOSTS=["testserver"],
        STATIC_URL="/static/",
        EMAIL_BACKEND="django.core.mail.backends.locmem.EmailBackend",
    )
    django.setup()


def serve():
    from django.contrib import admin
    from django.urls import include, path

    urlpatterns.extend([path("admin/", admin.site.urls), path("accounts/", include("django.contrib.auth.urls"))])


def visit_admin():
    """Returns what the pages showed."""
    from django.contrib.auth.models import User

    User.objects.create_superuser("root", "root@example.com", PASSWORD)
    person = User.objects.create_user("u2", "zuleica@example.com", PASSWORD, first_name="Zuleica", last_name="Quaresma")
    client, seen = Client(), {}
    seen["login"] = client.post("/admin/login/", {"username": "root", "password": PASSWORD}).status_code
    page = f"/admin/auth/user/{person.pk}/change/"
    for name, url in (("list", "/admin/auth/user/"), ("search", "/admin/auth/user/?q=quares"), ("form", page)):
        seen[name] = client.get(url).content.decode()

    typed = {"username": "u2", "first_name": "Odete", "last_name": "Vilaverde", "email": "odete@example.com"}
    typed |= {"is_active": "on", "date_joined_0": "2020-01-02", "date_joined_1": "03:04:05"}
    seen["edit"] = client.post(page, typed).status_code
    return seen


def reset_password():
    visitor = Client()
    seen = {"asked": visitor.post("/accounts/password_reset/", {"email": "ODETE@example.com"}).status_code}
    for letter in getattr(mail, "outbox", ()):
        form = visitor.get(re.search(r"/accounts/reset/\S+", letter.body)[0]).url
        visitor.post(form, {"new_password1": NEW_PASSWORD, "new_password2": NEW_PASSWORD})
        seen |= {"to": letter.to, "logs in": visitor.login(username="u2", password=NEW_PASSWORD)}
    return seen


if __name__ == "__main__":
    configure(json.loads(sys.argv[1]))
    if visit := {"admin": visit_admin, "reset": reset_password}.get(sys.argv[2]):
        serve()
        print(json.dumps(visit()))
    else:
        call_command(*sys.argv[2:])
