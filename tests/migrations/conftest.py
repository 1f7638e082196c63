"""A database behind a bastion, with masks on the columns that are about people."""

import pytest

from tests.migrations.support import Site


@pytest.fixture(params=["postgres", "mariadb", pytest.param("mysql84", marks=pytest.mark.heavy)])
def server(request, starts_server):
    return request.getfixturevalue(request.param)


@pytest.fixture
def open_site(server, start_bastion):
    sites = []

    def opened(*arguments, **options):
        sites.append(Site(server, start_bastion, *arguments, **options))
        return sites[-1]

    yield opened
    for site in sites:
        site.close()
