import re

import httpx

from tests.support.admin import clawgate


async def test_the_page_and_all_that_it_loads_need_no_token_and_stay_on_the_gateway(gw):
    media = {"css": "text/css", "js": "text/javascript", "png": "image/png", "svg": "image/svg+xml"}
    async with httpx.AsyncClient(trust_env=False) as anyone:
        page = await anyone.get(gw.url)
        waiting = [page.url.join(name) for name in re.findall(r'(?:href|src)="([^"]+)"', page.text)]
        seen = set()
        while waiting:
            url = waiting.pop()
            if url in seen:
                continue
            seen.add(url)
            assert str(url).startswith(f"{gw.url}/console/")
            file = await anyone.get(url)
            kind = media.get(url.path.rpartition(".")[2], "application/manifest+json")
            assert (file.status_code, file.headers["content-type"].partition(";")[0]) == (200, kind), url
            waiting += map(url.join, re.findall(r'(?:} from |"src": )"([^"]+)"', file.text))

    assert page.url.join("console/pages/session/chart.js") in seen
    policy = page.headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy


async def test_a_file_that_has_not_changed_is_not_sent_again(gw):
    first = await gw.http.get("/console/main.js")
    again = await gw.http.get("/console/main.js", headers={"if-none-match": first.headers["etag"]})
    assert (first.headers["cache-control"], again.status_code) == ("no-cache", 304)


async def test_only_the_consoles_own_files_are_served(gw):
    for name in ("absent.js", "core", "", "%2e%2e/files.py", "..%2ffiles.py", "a%00.js", "%2fmain.js"):
        assert (await gw.http.get(f"/console/{name}")).status_code == 404, name


async def test_another_site_is_refused_the_files(gw):
    for path in ("/", "/console/main.js"):
        refused = await gw.http.get(path, headers={"origin": "http://other.invalid"})
        assert (refused.status_code, "other web pages" in refused.text) == (403, True)


async def test_the_clients_settings_need_a_token_and_are_those_that_connect_prints(gw):
    url = "https://gateway.invalid/under"
    assert (await gw.http.get("/console/clients", headers={"authorization": ""})).status_code == 401

    answer = await gw.http.get("/console/clients", params={"url": f"{url}/"})

    shown = {recipe["title"]: recipe["settings"] for recipe in answer.json()}
    for title, client in (("Claude Code", "claude"), ("Codex", "codex"), ("OpenAI SDKs", "openai")):
        assert shown[title] == (await clawgate("connect", "--url", url, client)).stdout.strip()
    assert "test-model" in shown["Cline"]
    assert gw.key not in answer.text
