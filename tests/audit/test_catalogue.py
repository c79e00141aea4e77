import re
from pathlib import Path

from appliance.audit.events import AnyEvent, Event, type_of


def test_the_manual_lists_every_type_with_its_fields():
    manual = (Path(__file__).parents[2] / "docs/record.md").read_text()
    table = manual.partition("| Type | Its fields |")[2].partition("\n\n")[0]
    rows = [[re.findall(r"`(.+?)`", cell) for cell in row.split("|")[1:3]] for row in table.splitlines()[2:]]
    own_fields = {
        type_of(kind): list(kind.__struct_fields__[len(Event.__struct_fields__) :]) for kind in AnyEvent.__args__
    }
    assert {name: fields for names, fields in rows for name in names} == own_fields
