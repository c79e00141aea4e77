import re
from pathlib import Path

from appliance.audit.events import AnyEvent, Event, type_of


def test_the_manual_lists_every_type_with_its_fields():
    pages = [page.read_text() for page in (Path(__file__).parents[2] / "docs").glob("*.md")]
    tables = [page.partition("| Type | Its fields |")[2].partition("\n\n")[0].splitlines()[2:] for page in pages]
    rows = [[re.findall(r"`(.+?)`", cell) for cell in row.split("|")[1:3]] for table in tables for row in table]
    own_fields = {
        type_of(kind): list(kind.__struct_fields__[len(Event.__struct_fields__) :]) for kind in AnyEvent.__args__
    }
    assert {name: fields for names, fields in rows for name in names} == own_fields
