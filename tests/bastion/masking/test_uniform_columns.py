"""Columns with meaningless names, in which the detectors know only some of the values."""

import pytest

from bastion.masking import KINDS, Engine
from bastion.masking.columns import TableColumn, judge
from bastion.masking.plan import MaskPlan

GIVEN = (
    "Ana,Maria,Carlos,Pedro,Lucas,Mariana,Jennifer,Michael,Susan,Linda,Robert,Patricia,Juan,Miguel,Fernanda,Beatriz,"
    "Rafael,Gabriela,Thomas,Karen,Joseph,Daniel,Ricardo,Qorvath"
)
FULL = "Maria Souza,John Smith,Carlos Pereira,Ana Oliveira,Susan Miller,Qorvath Zelnik,Xantippe Vrolk,Wuxley Oq,Yorl Ix"
STREETS = (
    "12 Main Street,480 Oak Avenue,77 Mill Road,9 Church Lane,310 Park Avenue,Berguvsvägen 8,Obere Str. 57,"
    "Klanova 9/506,Mataderos 2312,Ullevålsveien 14"
)
PHONES = (
    "+55 81 99999-8888,+55 11 98888-7777,+55 21 97777-6666,+55 31 96666-5555,+55 41 95555-4444,030-0074321,"
    "0921-12 34 65,88.60.15.31,0621-08460"
)
MAKES = "Ford,Toyota,Honda,Chevrolet,Nissan,Renault,Peugeot,Porsche,Ferrari,Dodge,Chrysler,Lincoln,Suzuki,Bentley"


@pytest.fixture(scope="module")
def masker():
    plan = MaskPlan(detect=KINDS)
    return Engine(plan).masker(plan)


@pytest.mark.parametrize(
    ("values", "kind"), [(GIVEN, "name"), (FULL, "name"), (STREETS, "address"), (PHONES, "phone"), (MAKES, None)]
)
def test_the_known_values_vouch_for_the_rest(masker, values, kind):
    verdict = judge("t2", [TableColumn("x", sample=values.split(","))], masker).get("x")
    assert (verdict and (verdict.kind, verdict.basis)) == (kind and (kind, "content"))
