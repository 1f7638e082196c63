"""The page on upgrading gives each stored format's present version."""

from bastion.audit import bundle, event
from recordings import frames, transcript
from tests.manual.pages import DOCS, ROOT, prose, rows


def test_the_versions_are_those_that_are_written():
    schema = max(path.name for path in (ROOT / "bastion/store/migrations/versions").glob("[0-9]*.py"))[:4]
    formats = {"Events": event, "Bundles": bundle, "Recording files": frames, "Transcripts": transcript}
    versions = {name: str(module.VERSION) for name, module in formats.items()} | {"The database's schema": schema}
    table = rows(prose(DOCS / "administrators/upgrading.md"), "Version")
    documented = {row["Format"].lstrip("[").partition("]")[0]: row["Version"] for row in table}
    assert {name: documented.get(name) for name in versions} == versions
