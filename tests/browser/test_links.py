import pytest
from hypothesis import given
from hypothesis import strategies as st

from polystain_models.errors import PolystainError
from polystain_service.accounts.links import Links

DAY, NOW = 86400, 1_800_000_000.5
LINKS = Links(b"secret", 30 * DAY)
TOKEN = LINKS.viewer_path("lab.one", "job_1", NOW).partition("#token=")[2]


def test_a_link_holds_for_its_lifetime_and_then_expires():
    assert LINKS.caller(TOKEN, "job_1", NOW + 30 * DAY).project == "lab.one"
    with pytest.raises(PolystainError, match="expired"):
        LINKS.caller(TOKEN, "job_1", NOW + 31 * DAY + 1)


def test_polling_a_job_gives_the_same_link():
    assert LINKS.viewer_path("lab.one", "job_1", NOW + 60).endswith(TOKEN)


@pytest.mark.parametrize(("links", "subject"), [(LINKS, "job_2"), (Links(b"other", 30 * DAY), "job_1")])
def test_a_link_opens_no_other_job_and_no_other_service(links, subject):
    with pytest.raises(PolystainError, match="unauthenticated"):
        links.caller(TOKEN, subject, NOW)


@given(st.integers(0, len(TOKEN) - 1), st.sampled_from("0123456789abcdef.é"))
def test_a_token_with_any_character_changed_is_refused(place, character):
    changed = TOKEN[:place] + (character if character != TOKEN[place] else "x") + TOKEN[place + 1 :]
    with pytest.raises(PolystainError, match="unauthenticated"):
        LINKS.caller(changed, "job_1", NOW)
