"""Every URL here is a server that the test started. Other addresses are only classified."""

import asyncio
import gzip
from contextlib import asynccontextmanager
from ipaddress import ip_address
from types import SimpleNamespace

import pytest
from aiohttp import web

from ponder.core.codec import encode
from ponder.core.errors import ToolError, UsageError
from ponder.toolkits import WebToolkit, html_to_text
from ponder.toolkits.web import is_public

PAGE = f"""<html><head><meta charset="windows-1252"><script>track()</script></head><body>
<nav><a href="/">Home</a></nav><article><h1>Café prices</h1>
<p>{"Tea is served all day, and it costs three pounds. " * 8} <a href="/menu">The menu</a></p>
<table><tr><th>drink</th><th>price</th></tr><tr><td>tea</td><td>3</td></tr></table>
</article><footer>Imprint</footer></body></html>"""


async def answer(request):
    match request.path:
        case "/page":
            return web.Response(body=PAGE.encode("cp1252"), content_type="text/html")
        case "/latin":
            return web.Response(text="café", charset="latin-1")
        case "/json":
            return web.json_response({"a": "<b>"})
        case "/image":
            return web.Response(body=b"\x89PNG", content_type="image/png")
        case "/zipped":
            headers = {"Content-Encoding": "gzip", "Content-Type": "text/plain"}
            return web.Response(body=gzip.compress(b"0" * 5_000_000), headers=headers)
        case "/go":
            return web.Response(status=302, headers={"Location": request.query["to"]})
        case "/circle":
            return web.Response(status=302, headers={"Location": "/circle"})
        case "/drip":
            response = web.StreamResponse(headers={"Content-Type": "text/plain"})
            await response.prepare(request)
            while True:
                await response.write(b"." * 100)
                await asyncio.sleep(0.01)
    return web.Response(status=404)


@asynccontextmanager
async def serving(host):
    hits = []

    async def handle(request):
        hits.append(request.path)
        return await answer(request)

    server = web.ServerRunner(web.Server(handle, handler_cancellation=True))
    await server.setup()
    try:
        await web.TCPSite(server, host, 0).start()
        yield SimpleNamespace(url=f"http://{host}:{server.addresses[0][1]}", hits=hits)
    finally:
        await server.cleanup()


@pytest.fixture
async def site():
    async with serving("127.0.0.1") as site:
        yield site


async def fetch(url, **options):
    return await WebToolkit(allow_private=["127.0.0.1"], **options).web_fetch(url)


async def test_a_page_comes_as_its_main_text(site):
    page = await fetch(f"{site.url}/go?to=/page")
    assert page.url == f"{site.url}/page"
    assert page.for_model().startswith("# Café prices")
    assert "| tea | 3 |" in page.text
    assert f"[The menu]({site.url}/menu)" in page.text
    assert not any(word in page.text for word in ("track()", "Home", "Imprint"))
    assert WebToolkit().tools[0].restore(encode(page)) == page


async def test_other_text_comes_as_it_is(site):
    assert (await fetch(f"{site.url}/json")).text == '{"a": "<b>"}'
    assert (await fetch(f"{site.url}/latin")).text == "café"


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"])
async def test_a_private_address_is_refused_under_any_name(site, host):
    with pytest.raises(ToolError, match="private address"):
        await WebToolkit().web_fetch(site.url.replace("127.0.0.1", host) + "/json")
    assert site.hits == []


async def test_a_redirect_to_a_private_address_is_refused(site):
    async with serving("127.0.0.2") as inner:
        url = f"{site.url}/go?to={inner.url}/json"
        with pytest.raises(ToolError, match=r"127\.0\.0\.2: it is a private address"):
            await fetch(url)
        assert (site.hits, inner.hits) == (["/go"], [])
        await WebToolkit(allow_private=True).web_fetch(url)
        assert inner.hits == ["/json"]


async def test_a_proxy_in_the_environment_is_not_used(site, monkeypatch):
    async with serving("127.0.0.1") as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        await fetch(f"{site.url}/json")
        assert (site.hits, proxy.hits) == (["/json"], [])


@pytest.mark.parametrize(
    ("path", "options", "cause"),
    [
        ("/absent", {}, "404 Not Found"),
        ("/image", {}, "image/png, not text"),
        ("/circle", {}, "redirects 10 times"),
        ("/zipped", {}, "limit of 2,000,000 bytes"),
        ("/drip", {"max_bytes": 250}, "limit of 250 bytes"),
        ("/drip", {"timeout": 0.1}, r"within 0\.1 s"),
    ],
)
async def test_a_failed_fetch_names_its_cause(site, path, options, cause):
    with pytest.raises(ToolError, match=cause):
        await fetch(site.url + path, **options)


async def test_only_web_schemes_are_followed(site):
    other = site.url.replace("http:", "ftp:")
    with pytest.raises(ToolError, match="must start with http"):
        await fetch(other)
    with pytest.raises(ToolError, match="not a web address"):
        await fetch(f"{site.url}/go?to={other}")


def test_the_options_are_checked():
    assert WebToolkit(prefix="my").tools[0].name == "my_web_fetch"
    with pytest.raises(UsageError, match="addresses and networks"):
        WebToolkit(allow_private=["intranet"])


PUBLIC = "8.8.8.8 172.32.0.1 2606:4700::1111 ::ffff:8.8.8.8 64:ff9b::808:808"
PRIVATE = """0.0.0.0 127.9.9.9 10.0.0.1 172.16.0.1 192.168.1.1 169.254.169.254 100.64.0.1 224.0.0.1
255.255.255.255 192.0.0.192 198.18.0.1 168.63.129.16 :: ::1 fe80::1%1 fd00::1 fec0::1 ff0e::1
::ffff:10.0.0.1 ::ffff:100.64.0.1 ::10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:a00:1:: 2001::1"""


@pytest.mark.parametrize("address", f"{PUBLIC} {PRIVATE}".split())
def test_addresses_are_classified(address):
    assert is_public(ip_address(address)) is (address in PUBLIC.split())


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<p>Fish <b>&amp;</b> chips</p><script>x()</script>", "Fish **&** chips"),
        ("just words", "just words"),
        ("", ""),
    ],
)
def test_a_fragment_of_html_becomes_text(html, text):
    assert html_to_text(html) == text


def test_too_much_html_is_refused():
    with pytest.raises(ToolError, match="longer than"):
        html_to_text("x" * 5_000_001)
