import datetime
import ipaddress
import os
import ssl

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from leakgauge.acquisition.daemon.api import LARGEST_BODY
from leakgauge.acquisition.daemon.serving import _in_the_clear
from leakgauge.errors import InputError

PATHS = [
    *("", "api/campaigns", "api/campaigns/", "api/campaigns/a", "api/campaigns/a/cancel"),
    "api/campaigns/a/report",
    *("docs", "redoc", "openapi.json", "plotly.js", "favicon.ico", "token", "no/such/route"),
]
needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


@pytest.fixture
def stranger(user):
    with httpx.Client(base_url=user.url, trust_env=False, verify=False, timeout=120) as client:
        yield client


def gist(reply):
    headers = tuple(item for item in reply.headers.items() if item[0] != "date")
    return reply.status_code, headers, reply.content


NOTHING = (401, (("www-authenticate", 'Basic realm="token"'), ("content-length", "0")), b"")


def test_without_the_token_every_route_and_method_gets_the_same_nothing(user, stranger):
    user.submit("a", 500)
    methods = ("GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS")
    replies = {gist(stranger.request(method, path)) for method in methods for path in PATHS}
    replies.add(gist(stranger.post("api/campaigns", json={"name": "b"})))
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}
    replies.add(gist(stranger.get("", headers=upgrade)))
    assert replies == {NOTHING}
    assert user.rest("a")["state"] == "done" and list(user.states()) == ["a"]


def test_a_token_that_is_nearly_right_or_in_the_wrong_place_gets_nothing(user, stranger):
    token = user.token
    wrong = ["Bearer", f"Bearer {token[:-1]}", f"Bearer {token}x", token, f"Token {token}"]
    wrong += [f"Basic {token}", "Basic", "Basic !!", b"Bearer \xff\xfe", b"Basic \xff"]
    replies = [stranger.get("", headers={"Authorization": each}) for each in wrong]
    replies += [stranger.get("", auth=(token, "")), stranger.get("", params={"token": token})]
    replies += [stranger.get("", headers={"Cookie": f"token={token}"})]
    assert set(map(gist, replies)) == {NOTHING}
    assert "<title>leakgauge" in stranger.get("", auth=("anyone", token)).text


def test_a_password_alone_changes_nothing_as_a_browser_sends_it_for_any_site(user, stranger):
    stranger.auth = ("", user.token)
    body = {"config": "campaign.traces = 500"}
    assert stranger.post("api/campaigns", json=body).status_code == 403
    assert user.states() == {}
    reply = stranger.post("api/campaigns", json=body, headers={"X-Leakgauge-Page": "1"})
    assert (reply.status_code, reply.json()["name"]) == (201, "campaign-1")


def test_there_are_no_generated_docs_even_with_the_token(user):
    assert {user.get(path).status_code for path in ("docs", "redoc", "openapi.json")} == {404}


def test_a_long_body_is_refused_whether_or_not_it_announces_its_length(user):
    body = b'{"config": "' + b"#" * LARGEST_BODY + b'"}'
    for content in (body, iter([body[:1000], body[1000:]])):
        assert user.post("api/campaigns", content=content).status_code == 413
    assert user.states() == {}


def test_a_malformed_body_is_told_what_to_send(user):
    objects = b'{"nme": "a"}', b'{"config": {}}', b'{"note": "\\ud800"}'
    for body in (b"", b"[campaign]", b"[]", b"\xff", *objects):
        reply = user.post("api/campaigns", content=body)
        assert reply.status_code == 400 and "Send a JSON object" in reply.json()["error"], body


@needs_posix
def test_the_token_is_made_once_and_for_its_owner_alone(start, data):
    with start() as first:
        assert (data / "token").stat().st_mode & 0o777 == 0o600
    with start() as second:
        assert second.token == first.token and len(first.token) >= 43


@needs_posix
def test_an_operators_token_is_used_with_a_warning_if_others_can_read_it(start, data, tmp_path):
    (path := tmp_path / "secret").write_text("0123456789abcdef\n")
    path.chmod(0o644)
    with start(token_file=path) as user:
        assert user.get("api/campaigns").json()["warnings"][0]["code"] == "token_exposed"
    assert not (data / "token").exists()


@pytest.mark.parametrize("text", ["", "\n", "short", "sixteen letters and some spaces"])
def test_an_empty_or_short_token_is_refused(start, tmp_path, text):
    (path := tmp_path / "secret").write_text(text)
    with pytest.raises(InputError, match="no usable token"), start(token_file=path):
        pass


def test_any_address_but_loopback_is_warned_of():
    assert _in_the_clear("127.0.0.1") == _in_the_clear("::1") == []
    for address in ("0.0.0.0", "::", "192.0.2.7"):
        assert [notice.code for notice in _in_the_clear(address)] == ["no_tls"]


def test_with_a_certificate_it_serves_https(start, tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=bench"), datetime.timedelta(1)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem = serialization.Encoding.PEM
    public = builder.add_extension(loopback, False).sign(key, hashes.SHA256()).public_bytes(pem)
    form = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (path := tmp_path / "bench.pem").write_bytes(public + key.private_bytes(pem, *form))
    trust = ssl.create_default_context(cadata=public.decode())
    with start(tls=path, client={"verify": trust}) as user:
        assert user.url.startswith("https://127.0.0.1:") and user.states() == {}
