import pytest

from appliance.durations import parse_duration
from appliance.errors import Invalid
from appliance.names import checked_id, new_id, parse_email, parse_name


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("1H", 3600), ("1h30m", 5400), (" 2 days ", 172800), ("1.5h", 5400)]
)
def test_a_length_of_time(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "5", "-1h", "1h5", "1,5h", "0s", "1 month", "99999999d", "h"])
def test_an_unclear_length_of_time_is_refused(text):
    with pytest.raises(Invalid):
        parse_duration(text)


def test_names_and_emails_fold_their_case():
    assert (parse_name("My-App", "workspace"), parse_email(" Dev@Acme.test")) == ("my-app", "dev@acme.test")


@pytest.mark.parametrize("text", ["", "-", "a--b", "a-", "../a", "a b", "a.b", "\u212a", "a" * 33, "a\nb"])
def test_a_name_that_would_not_fit_a_dns_label_is_refused(text):
    with pytest.raises(Invalid, match="valid workspace name"):
        parse_name(text, "workspace")


def test_only_an_id_can_become_a_file_name():
    made = new_id("ws")
    assert checked_id(made) == made
    for text in ("..", f"../{made}", f"{made}\n", ""):
        with pytest.raises(Invalid):
            checked_id(text)
