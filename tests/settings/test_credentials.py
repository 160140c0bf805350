import json

import pytest

from gateway.settings import Settings
from tests.support.admin import clawgate
from tests.support.home import move_home


def secrets_with(url):
    provider = {"baseUrl": "http://127.0.0.1:9", "modelId": "m"}
    return Settings.model_validate({"providers": {"default": provider}, "storage": {"url": url}}).secrets


@pytest.mark.parametrize(
    ("url", "password"),
    [
        ("postgresql://u:plum%40harbour@127.0.0.1/x", "plum@harbour"),
        ("postgresql://u:plum?[har#bour@127.0.0.1/x", "plum?[har#bour"),
        ("postgresql://127.0.0.1/x?user=u&password=plum+harbour&sslmode=disable", "plum+harbour"),
    ],
)
def test_the_password_in_the_databases_url_is_a_secret(url, password):
    assert password in secrets_with(url)


def test_pgpassword_is_a_secret_where_a_database_is_used(monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "plumtreeharbour")

    assert "plumtreeharbour" in secrets_with("postgresql://127.0.0.1/x")
    assert secrets_with(None) == []


async def test_an_export_hides_a_channels_secret_with_no_gateway_running(
    tmp_path, start, provider, monkeypatch
):
    move_home(monkeypatch, tmp_path)
    secret = "plumtreeharbourlanternmeadow"
    async with start() as gw:
        await gw.say(f"I typed {secret} there", key="k")
    settings = {
        "gateway": {"port": 0},
        "providers": {"default": {"baseUrl": provider.url, "apiKey": provider.key, "modelId": "test-model"}},
        "channels": {"hook": {"type": "webhook", "secret": secret, "allow": ["me"]}},
    }
    (file := tmp_path / "openclaw.json").write_text(json.dumps(settings))

    exported = await clawgate("sessions", "export", "k", "--redact", "--config", file)

    assert "I typed" in exported.output
    assert secret not in exported.output
