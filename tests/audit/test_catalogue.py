from pathlib import Path

from appliance.audit.reference import page


def test_the_manuals_page_of_events_is_current():
    written = (Path(__file__).parents[2] / "docs/events.md").read_text()
    assert written == page(), "run: python -m appliance.audit.reference > docs/events.md"
