import json
import os

import pytest

from gateway.clients.setup import Address, recipes

CLAUDE, CODEX = ".claude/settings.json", ".codex/config.toml"


@pytest.fixture(autouse=True)
def project(clinic):
    os.chdir(clinic.write("project/own.json", (clinic.home / "own.json").read_text()).parent)


def claude(clinic, file=CLAUDE, **variables):
    env = {"ANTHROPIC_BASE_URL": clinic.url, "ANTHROPIC_AUTH_TOKEN": clinic.provider.key} | variables
    return clinic.write(file, {"env": {name: value for name, value in env.items() if value is not None}})


def codex(clinic, after="", **fields):
    os.environ["GW_KEY"] = clinic.provider.key
    fields = {"base_url": f"{clinic.url}/v1", "env_key": "GW_KEY"} | fields
    lines = (f"{name} = {json.dumps(value)}\n" for name, value in fields.items() if value is not None)
    return clinic.write(CODEX, f'model_provider = "gw"\n[model_providers.gw]\n{"".join(lines)}{after}')


@pytest.mark.parametrize("forwards", [False, True])
@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
async def test_what_connect_prints_passes(clinic, forwards, saved):
    printed = recipes(Address(clinic.url.replace("127.0.0.1", "localhost"), forwards=forwards))
    clinic.write(CLAUDE, saved(printed["claude"].settings.replace("YOUR_GATEWAY_TOKEN", clinic.provider.key)))
    clinic.write(CODEX, saved(printed["codex"].settings))
    os.environ["CLAWGATE_TOKEN"] = clinic.provider.key
    if not forwards:
        os.environ["ANTHROPIC_API_KEY"] = "sk-which-the-blank-one-cancels"
    report = await clinic.offline()
    assert report.all("ok").count("It is pointed at the gateway.") == 2
    assert "Faults: 0. Warnings: 0." in report.output


async def test_a_client_that_goes_elsewhere_is_not_followed(clinic, provider):
    claude(clinic, ANTHROPIC_BASE_URL=provider.url.replace("//", "//me:sk-login@") + "/api?key=sk-query")
    report = await clinic.offline()
    assert f"It goes to {provider.url}/api, and not through the gateway" in report.output
    assert "clawgate run codex" in report.output
    assert (report.status, provider.requests, provider.listings) == (0, [], 0)


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        (
            "ANTHROPIC_BASE_URL",
            "http://127.0.0.1:1",
            f"different base URLs: ANTHROPIC_BASE_URL in ~/{CLAUDE} over",
        ),
        ("ANTHROPIC_AUTH_TOKEN", "sk-in-the-shell", "overrides ANTHROPIC_AUTH_TOKEN in the environment"),
        ("ANTHROPIC_API_KEY", "sk-in-the-shell", "It sends two different keys"),
    ],
)
async def test_claude_code_is_told_one_thing_by_its_file_and_another_by_the_shell(clinic, name, value, words):
    claude(clinic)
    os.environ[name] = value
    assert words in (await clinic.offline()).only("warning")


async def test_a_projects_settings_override_the_users_wherever_those_are(clinic):
    os.environ["CLAUDE_CONFIG_DIR"] = str(claude(clinic, "elsewhere/settings.json").parent)
    claude(clinic, "project/.claude/settings.local.json", ANTHROPIC_AUTH_TOKEN="sk-of-the-project")
    report = await clinic.offline()
    assert "overrides ANTHROPIC_AUTH_TOKEN in ~/elsewhere/settings.json" in report.only("warning")
    assert "does not take ANTHROPIC_AUTH_TOKEN in ~/project/.claude/settings.local.json" in report.only(
        "fault"
    )


@pytest.mark.parametrize(
    ("client", "base", "words"),
    [
        ("claude", "{url}/v1/", "It would post to /v1/v1/messages.\n           Fix: Remove /v1 from"),
        ("claude", "{url}/v1/messages", "Remove /v1/messages from"),
        ("claude", "{url}/api", "settings.json to {url}"),
        ("claude", "sk-in-the-wrong-field", "is not an http:// or https:// URL"),
        ("claude", "http://[", "is not an http:// or https:// URL"),
        ("codex", "{url}/v1/chat/completions", "Remove /chat/completions from"),
        ("codex", "https://127.0.0.1:{port}/v1", "config.toml to {url}/v1"),
    ],
)
async def test_a_wrong_base_url(clinic, client, base, words):
    base, words = (text.format(url=clinic.url, port=clinic.port) for text in (base, words))
    claude(clinic, ANTHROPIC_BASE_URL=base) if client == "claude" else codex(clinic, base_url=base)
    assert words in (await clinic.offline()).only("fault")


async def test_a_missing_placeholder_or_untidy_key(clinic):
    claude(clinic, ANTHROPIC_AUTH_TOKEN=None)
    assert "it sends none" in (await clinic.offline()).only("fault")
    claude(clinic, ANTHROPIC_AUTH_TOKEN="YOUR_GATEWAY_TOKEN")
    report = await clinic.offline()
    assert "placeholder" in report.only("warning")
    assert "clawgate connect claude" in report.only("fault")
    claude(clinic, ANTHROPIC_AUTH_TOKEN=f"{clinic.provider.key} ")
    assert "at one end" in (await clinic.offline()).only("warning")


async def test_a_key_helper_is_not_run(clinic):
    clinic.write(CLAUDE, {"apiKeyHelper": "touch ran", "env": {"ANTHROPIC_BASE_URL": clinic.url}})
    report = await clinic.offline()
    assert report.status == 0
    assert "is not run here" in report.output


async def test_variables_outside_env(clinic):
    clinic.write(CLAUDE, {"ANTHROPIC_API_KEY": "sk-astray", "env": ["no", "object"]})
    assert 'Move that into "env"' in (await clinic.offline()).only("warning")


@pytest.mark.parametrize(
    ("file", "content", "words"),
    [
        (CLAUDE, '{"env": {"ANTHROPIC_API_KEY": "sk-abc"} // mine\n}', "is not valid JSON: Expecting"),
        (CLAUDE, "[]", "one object"),
        (CLAUDE, "{}".encode("utf-16"), "is not UTF-8"),
        (f"{CLAUDE}/file", "", "cannot be read"),
        (CODEX, "env_key = sk-abc", "is not valid TOML: Invalid value (at line 1"),
    ],
)
async def test_a_file_that_cannot_be_read(clinic, file, content, words):
    clinic.write(file, content)
    assert words in (await clinic.offline()).only("fault")


async def test_a_refused_wire_api_even_in_a_provider_that_is_not_used(clinic):
    codex(clinic, after='[model_providers.old]\nwire_api = "chat"')
    found = (await clinic.offline()).only("fault")
    assert "[model_providers.old]" in found
    assert 'Set it to "responses"' in found


@pytest.mark.parametrize(
    ("file", "content"),
    [
        (CODEX, '[env]\nANTHROPIC_BASE_URL = "sk-anything"'),
        (".codex/.env", "export ANTHROPIC_BASE_URL=sk-anything"),
        (".codex/auth.json", {"ANTHROPIC_BASE_URL": "sk-anything"}),
    ],
)
async def test_claude_codes_variables_given_to_codex(clinic, file, content):
    clinic.write(file, content)
    assert f"~/{file} has ANTHROPIC_BASE_URL" in (await clinic.offline()).only("warning")


async def test_claude_codes_variables_have_their_uses_in_codex(clinic):
    os.environ["ANTHROPIC_API_KEY"] = clinic.provider.key
    codex(clinic, env_key="ANTHROPIC_API_KEY", after='[mcp_servers.x.env]\nANTHROPIC_MODEL = "m"')
    assert "Faults: 0. Warnings: 0." in (await clinic.offline()).output


async def test_codex_is_given_two_keys_or_base_urls(clinic):
    codex(clinic, requires_openai_auth=True)
    clinic.write(".codex/auth.json", {"OPENAI_API_KEY": "sk-of-the-login"})
    clinic.write(".codex/.env", "GW_KEY=sk-of-the-file")
    os.environ["OPENAI_BASE_URL"] = "http://127.0.0.1:1/v1"
    report = await clinic.offline()
    urls, keys = report.all("warning")
    assert "overrides OPENAI_BASE_URL in the environment" in urls
    assert "GW_KEY in ~/.codex/.env overrides GW_KEY in the environment and OPENAI_API_KEY in" in keys
    assert "does not take GW_KEY in ~/.codex/.env" in report.only("fault")


async def test_codexs_key_is_unset_or_stands_in_place_of_its_name(clinic):
    codex(clinic, env_key="RELAY_KEY")
    clinic.write(".profile", "export RELAY_KEY=sk-in-a-file")
    report = await clinic.offline()
    assert "RELAY_KEY, which is not set" in report.only("fault")
    assert "did not inherit" in report.only("warning")
    codex(clinic, env_key="sk-the-key-itself")
    assert "names no variable" in (await clinic.offline()).only("fault")


async def test_codexs_provider_is_undefined_or_chosen_in_the_wrong_place(clinic):
    os.environ["CODEX_HOME"] = str(clinic.write("other/config.toml", 'model_provider = "gw"').parent)
    assert "has no [model_providers.gw]" in (await clinic.offline()).only("fault")
    clinic.write("other/config.toml", '[tui]\nmodel_provider = "gw"\n[model_providers.gw]')
    assert "Move the line to the top" in (await clinic.offline()).only("warning")
