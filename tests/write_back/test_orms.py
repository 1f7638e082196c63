"""Load, change and save, with Django and SQLAlchemy."""

import datetime
from urllib.parse import parse_qsl, unquote, urlsplit

import django
import pymysql
import pytest
import sqlalchemy as sa
from django.conf import settings
from django.db import DatabaseError, connections, models
from sqlalchemy import orm

from tests.write_back.support import PROFILE, TARGETS

pytestmark = pytest.mark.sample(4)


@pytest.fixture(params=[*TARGETS, "all"])
def target(request):
    """`all` finds the name and the date of birth by their labels."""
    return request.param


@pytest.fixture(scope="session")
def model():
    pymysql.install_as_MySQLdb()
    settings.configure(DATABASES={"default": {}}, USE_TZ=False)
    django.setup()

    class Customer(models.Model):
        id = models.IntegerField(primary_key=True)
        name = models.CharField(max_length=80)
        email = models.CharField(max_length=80)
        cpf = models.CharField(max_length=80)
        birth = models.DateField(null=True)
        salary = models.DecimalField(max_digits=10, decimal_places=2, null=True)
        note = models.TextField()
        profile = models.JSONField(null=True)
        city = models.CharField(max_length=80)

        class Meta:
            app_label, db_table = "shop", "customers"

    return Customer


@pytest.fixture
def customers(model, shop, way_of, target, user):
    way = way_of(target)
    if shop.is_postgres:
        url = urlsplit(way)
        login = {"USER": url.username, "PASSWORD": unquote(url.password), "PORT": url.port, "NAME": target}
        database = {"ENGINE": "django.db.backends.postgresql", "OPTIONS": dict(parse_qsl(url.query))}
    else:
        login = {"USER": way.user, "PASSWORD": way.password, "PORT": way.port, "NAME": shop.database.name}
        database = {"ENGINE": "django.db.backends.mysql", "OPTIONS": {"ssl_ca": str(way.ca_file)}}
    chosen = {"default": {}, user: database | login | {"HOST": "127.0.0.1"}}
    connections.settings[user] = connections.configure_settings(chosen)[user]
    yield model.objects.db_manager(user)
    connections[user].close()
    del connections[user], connections.settings[user]


def test_django_saves_no_mask_and_may_write_what_changed(customers, shop, refused, user):
    before, customer = shop.row(), customers.get(pk=1)
    customer.city = "Olinda"
    connections[user].close()
    with refused(errors=DatabaseError):
        customer.save()
    for field in ("name", "email", "cpf", "birth", "salary", "note", "profile"):
        if getattr(customer, field) != before[field]:
            with refused(field, DatabaseError):
                customer.save(update_fields=[field])
            with refused(field, DatabaseError):
                customers.bulk_update([customer], [field])
    customer.save(update_fields=["city"])
    assert shop.row() == before | {"city": "Olinda"}

    customer.name, customer.birth = "Zuleica Vilaverde", datetime.date(1984, 3, 1)
    customers.bulk_update([customer], ["name", "birth"])
    customers.create(id=2, name="Teobaldo", email="teo@example.com", cpf="", note="**new** client", city="Natal")
    assert shop.row() == before | {"city": "Olinda", "name": customer.name, "birth": customer.birth}
    assert shop.count("customers where birth is null") == 1


@pytest.mark.parametrize("target", ["all"])
def test_django_saves_neither_stars_nor_null_over_a_detected_column(customers, refused):
    customer = customers.get(pk=1)
    assert (customer.name, customer.birth) == ("***", None)
    for field in ("name", "birth"):
        with refused(field, DatabaseError):
            customer.save(update_fields=[field])


class Base(orm.DeclarativeBase):
    pass


class Customer(Base):
    __tablename__ = "customers"
    id = orm.mapped_column(sa.Integer, primary_key=True)
    name = orm.mapped_column(sa.Text)
    birth = orm.mapped_column(sa.Date)
    note = orm.mapped_column(sa.Text)
    profile = orm.mapped_column(sa.JSON)
    city = orm.mapped_column(sa.Text)


@pytest.fixture
def session(shop, way_of, target):
    dialect = "postgresql+psycopg://" if shop.is_postgres else "mysql+pymysql://"
    engine = sa.create_engine(dialect, creator=lambda: shop.connect(way_of(target), autocommit=False))
    with orm.Session(engine) as opened:
        yield opened
    engine.dispose()


def test_sqlalchemy_wipes_no_masked_key_and_may_set_one_key_in_place(session, shop, refused):
    before = shop.row()
    for change in (
        lambda customer: setattr(customer, "profile", customer.profile | {"plan": "free"}),
        lambda customer: setattr(customer, "note", f"Urgent! {customer.note}. Called back"),
    ):
        change(session.query(Customer).one())
        with refused(errors=sa.exc.DBAPIError):
            session.commit()
        session.rollback()

    session.get(Customer, 1).city = "Olinda"
    if shop.is_postgres:
        edited = sa.func.jsonb_set(Customer.profile, sa.cast(["plan"], sa.ARRAY(sa.Text)), sa.func.to_jsonb(7))
    else:
        edited = sa.func.json_set(Customer.profile, "$.plan", 7)
    session.execute(sa.update(Customer).values(profile=edited))
    session.commit()
    assert shop.row() == before | {"city": "Olinda", "profile": PROFILE | {"plan": 7}}
