import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from tests.harness.waiting import until

pytestmark = pytest.mark.slow

FIELDS = {"people.name": "name", "people.email": "email", "people.pay": "salary"}
SCHEMA = """
create table people (id int primary key, name varchar(40), email varchar(40), pay int);
insert into people values (1, 'Zuleica', 'z-at-home', 5200), (2, 'Odete', 'o-at-work', 6100);
"""
ENVIRONMENT = """
from alembic import context

with context.config.attributes["engine"].connect() as connection:
    context.configure(connection, target_metadata=context.config.attributes["models"])
    with context.begin_transaction():
        context.run_migrations()
"""
RENAMES = """
import sqlalchemy as sa
from alembic import op

revision, down_revision = "b", "a"


def upgrade():
    op.alter_column("people", "name", new_column_name="c1", existing_type=sa.String(120), existing_nullable=False)
    op.rename_table("people", "t1")
    op.create_check_constraint("paid", "t1", "pay >= 0")
    assert op.get_bind().execute(sa.text("select c1, email, pay from t1")).all() == [("***", "***", None)] * 2


def downgrade():
    op.drop_constraint("paid", "t1", type_="check")
    op.rename_table("t1", "people")
    op.alter_column("people", "c1", new_column_name="name", existing_type=sa.String(120), existing_nullable=False)
"""


def models():
    metadata = sa.MetaData()
    sa.Table(
        "people",
        metadata,
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("name", sa.String(120), nullable=False, index=True),
        sa.Column("email", sa.Text().with_variant(sa.String(254), "mysql")),
        sa.Column("pay", sa.BigInteger),
        sa.UniqueConstraint("email", name="one_address"),
    )
    return metadata


def test_autogenerate_upgrade_and_downgrade(open_site, tmp_path):
    site, folder = open_site(FIELDS, SCHEMA), tmp_path / "alembic"
    dialect = "postgresql+psycopg://" if site.is_postgres else "mysql+pymysql://"

    def connect():
        connection = site.connect(autocommit=False)
        if not site.is_postgres:
            connection.select_db(site.database.name)
        return connection

    engine = sa.create_engine(dialect, creator=connect, poolclass=sa.NullPool)
    config = Config(tmp_path / "alembic.ini", attributes={"engine": engine, "models": models()})
    command.init(config, str(folder))
    config = Config(attributes=config.attributes)
    config.set_main_option("script_location", str(folder))
    (folder / "env.py").write_text(ENVIRONMENT)
    before = site.direct("select * from people order by id")

    generated = command.revision(config, autogenerate=True, rev_id="a")
    text = (folder / "versions" / generated.path).read_text()
    assert all(step in text for step in ("alter_column", "create_index", "create_unique_constraint"))
    command.upgrade(config, "a")
    command.check(config)
    (folder / "versions" / "b.py").write_text(RENAMES)
    command.upgrade(config, "head")
    assert site.session()("select c1, email, pay from t1") == [("***", "***", None)] * 2
    assert '"t1.c1" = "name"' in until(site.renames, "the alert")[-1]["fields"]

    command.downgrade(config, "base")
    assert site.direct("select * from people order by id") == before
    assert site.session()("select name, email, pay from people") == [("***", "***", None)] * 2
