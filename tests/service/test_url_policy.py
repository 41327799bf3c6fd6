"""The policies are pure functions here: the resolver is a dictionary, and no socket is opened."""

import ipaddress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from polystain_models.errors import PolystainError
from polystain_service.outbound import addresses
from polystain_service.outbound.source_policy import S3Object, SourcePolicy
from polystain_service.settings import Settings

DNS = {
    "lims.lab.example": ["10.1.2.3"],
    "both.lab.example": ["10.1.2.3", "192.0.2.7"],
    "rebound.lab.example": ["10.1.2.3", "169.254.1.1"],
    "db.lab.example": ["10.1.9.9"],
    "localhost": ["127.0.0.1", "::1"],
}
OWN = [("db.lab.example", 5432), ("localhost", 6379)]


def fake_resolver(host):
    return DNS.get(host, [])


def check(url, listed, resolver=fake_resolver):
    rules = [addresses.Rule.parse(entry) for entry in addresses.entries(listed)]
    return addresses.check(url, rules, OWN, resolver)


@pytest.mark.parametrize(
    ("url", "listed"),
    [
        ("https://lims.lab.example/hook", "LIMS.lab.example:443"),
        ("http://lims.lab.example:8080/", " other:1, 10.1.0.0/16:8080 "),
        ("http://localhost:9000/", "localhost:9000"),
        ("http://[fd12::5]:81/", "[fd12::/32]:81"),
        ("http://[::ffff:10.1.2.3]/", "10.1.2.3:80"),
    ],
)
def test_a_listed_receiver_is_allowed(url, listed):
    assert check(url, listed).addresses


@pytest.mark.parametrize(
    ("url", "listed"),
    [
        ("https://lims.lab.example/", ""),
        ("https://lims.lab.example:444/", "lims.lab.example:443"),
        ("https://lims.lab.example.other.example/", "lims.lab.example:443"),
        ("https://user@lims.lab.example/", "lims.lab.example:443"),
        ("ftp://lims.lab.example:443/", "lims.lab.example:443"),
        ("https://both.lab.example/", "10.0.0.0/8:443"),
        ("https://nowhere.example/", "10.0.0.0/8:443"),
        ("https://rebound.lab.example/", "rebound.lab.example:443"),
        ("http://[::ffff:169.254.1.1]/", "0.0.0.0/0:80,::/0:80"),
        ("http://[64:ff9b::a01:203]/", "::/0:80"),
        ("http://[fe80::1]/", "::/0:80"),
        ("http://224.0.0.1/", "0.0.0.0/0:80"),
        ("http://0.0.0.0/", "0.0.0.0/0:80"),
        ("http://10.1.9.9:5432/", "10.0.0.0/8:5432"),
        ("http://127.0.0.2:6379/", "127.0.0.0/8:6379"),
    ],
)
def test_anything_else_is_refused(url, listed):
    with pytest.raises(PolystainError, match="url_not_allowed"):
        check(url, listed)


def test_a_name_that_no_rule_could_admit_is_not_looked_up():
    asked = []
    with pytest.raises(PolystainError):
        check("https://other.example/", "lims.lab.example:443", asked.append)
    assert asked == []


def test_the_request_goes_to_the_checked_address_under_the_original_name():
    (request,) = check("https://lims.lab.example:8443/a?b=c", "10.0.0.0/8:8443").requests("POST", {})
    assert str(request.url) == "https://10.1.2.3:8443/a?b=c"
    assert request.headers["Host"] == "lims.lab.example:8443"
    assert request.extensions["sni_hostname"] == "lims.lab.example"


@given(st.text() | st.from_regex(r"https?://[a-z0-9.:@\[\]%-]{1,30}/?", fullmatch=True))
def test_any_text_is_refused_or_leads_into_the_listed_network(url):
    try:
        target = check(url, "10.1.0.0/16:80")
    except PolystainError as error:
        assert error.code == "url_not_allowed"
    else:
        assert all(address in ipaddress.ip_network("10.1.0.0/16") for address in target.addresses)


@pytest.mark.parametrize("entry", ["lims", "lims:0", "https://lims:443", "*:443", "10.0.0.0/33:80", ":80"])
def test_a_misspelt_entry_is_an_error(entry):
    with pytest.raises(PolystainError, match="invalid_setting"):
        addresses.Rule.parse(entry)


@pytest.fixture
def policy(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "link").symlink_to(tmp_path / "elsewhere")
    settings = Settings(data_dir=tmp_path / "in" / "data", storage_url="s3://lab/polystain")
    return SourcePolicy.parse(f"{tmp_path}/in,s3://lab,s3://scans/a,https://lims.lab.example/wsi", settings)


def test_listed_sources_are_allowed(policy, tmp_path):
    assert policy.check(f"file://{tmp_path}/in/a%20b.svs") == tmp_path / "in" / "a b.svs"
    assert policy.check("s3://scans/a/b c.svs") == S3Object("scans", "a/b c.svs")
    assert policy.check("s3://lab/polystain2/x") == S3Object("lab", "polystain2/x")
    assert policy.check("https://lims.lab.example/wsi/1?sig=2", fake_resolver).addresses


@pytest.mark.parametrize(
    "url",
    [
        "file://{}/inbox/a.svs",
        "file://{}/in/../a.svs",
        "file://{}/in/%2e%2e/a.svs",
        "file://{}/in/link",
        "file://{}/in/%00",
        "file://{}/in/data/polystain.db",
        "s3://scans/ab/c",
        "s3://scans/a/../b",
        "s3://scans2/a/b",
        "s3://lab/polystain/slides/x/slide",
        "s3://lab//polystain/slides/x/slide",
        "http://lims.lab.example/wsi/1",
        "https://lims.lab.example/wsi2/1",
        "https://lims.lab.example/wsi/../admin",
        "https://lims.lab.example/wsi/%2e%2e/admin",
        "gopher://lims.lab.example/wsi/1",
    ],
)
def test_other_sources_and_the_own_storage_are_refused(policy, tmp_path, url):
    with pytest.raises(PolystainError, match="url_not_allowed"):
        policy.check(url.format(tmp_path), fake_resolver)
