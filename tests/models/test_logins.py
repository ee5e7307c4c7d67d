"""Signing in with each cloud's own library. Tokens come from loopback, or from a script."""

import json
import sys
from types import SimpleNamespace

import pytest
from azure.core.credentials import AccessToken
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.oauth2.credentials import Credentials as GoogleToken
from support.asking import Heard, ask
from support.wire import Raw, Reply, error

from ponder import ModelError, UsageError
from ponder.models import Anthropic, Bedrock, Gemini, OpenAIChat, OpenAIResponses, resolve

ARN = "arn:aws:bedrock:eu-west-1:1:application-inference-profile/abc"


@pytest.fixture
def root(wire):
    return wire.url.removesuffix("/v1")


@pytest.fixture
def aws(monkeypatch, tmp_path):
    for name in ("CONFIG_FILE", "SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(f"AWS_{name}", str(tmp_path / "none"))
    keys = {"ACCESS_KEY_ID": "AKID", "SECRET_ACCESS_KEY": "secret", "SESSION_TOKEN": "session-1"}
    for name, value in (keys | {"REGION": "eu-west-1"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)


async def test_bedrock_gets_a_signature_that_fits_what_arrives(wire, root, aws, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", root)
    wire.script(Reply("Hi."), error(403, "The token session-1 has expired"))
    await ask(resolve(f"bedrock:{ARN}"), "Hello " * 30_000, heard=Heard())
    [seen] = wire.requests
    assert "profile%2Fabc/converse-stream" in seen.path

    sent = {name: seen.headers[name] for name in ("x-amz-date", "x-amz-security-token")}
    request = AWSRequest("POST", root + seen.path, sent, seen.raw)
    request.context["timestamp"] = sent["x-amz-date"]
    auth = SigV4Auth(Credentials("AKID", "secret"), "bedrock", "eu-west-1")
    signature = auth.signature(
        auth.string_to_sign(request, auth.canonical_request(request)), request
    )
    assert seen.headers["authorization"].endswith(f"Signature={signature}")
    with pytest.raises(ModelError, match=r"token \[secret\] has expired"):
        await ask(resolve(f"bedrock:{ARN}"))


async def test_another_server_gets_no_signature_and_a_key_takes_its_place(wire, aws, monkeypatch):
    wire.script(Reply("Hi."), Reply("Hi."))
    await ask(Bedrock("m", base_url=wire.url))
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "key-1")
    await ask(Bedrock("m", provider="bedrock", base_url=wire.url))
    assert [seen.headers.get("authorization") for seen in wire.requests] == [None, "Bearer key-1"]


async def test_vertex_fetches_one_token_for_a_service_account(wire, root, monkeypatch, tmp_path):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "client_email": "a@example.com", "project_id": "shop"}
    account |= {"private_key": key.decode(), "token_uri": f"{root}/token"}
    (tmp_path / "account.json").write_text(json.dumps(account))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "shop")
    monkeypatch.setenv("GOOGLE_VERTEX_BASE_URL", root)
    wire.routes["/token"] = Raw({"access_token": "token-1", "expires_in": 3600})
    wire.script(Reply("Hi."), Reply("Hi."))
    await ask(resolve("vertex:m")), await ask(resolve("vertex:m"))
    path = "/v1/projects/shop/locations/global/publishers/google/models/m:generateContent"
    assert {(r.path, r.headers["authorization"]) for r in wire.requests} == {
        (path, "Bearer token-1")
    }
    assert len(wire.probes) == 1


async def test_azure_takes_a_credential_and_says_why_it_failed(wire):
    class Credential:
        def __init__(self, token):
            self.token = token

        def get_token(self, *scopes, **_):
            assert scopes == ("https://cognitiveservices.azure.com/.default",)
            return AccessToken(self.token(), 2**31)

    def model(token):
        credential = Credential(token)
        return OpenAIResponses("m", provider="azure", base_url=wire.url, credential=credential)

    wire.script(Reply("Hi."))
    await ask(model(lambda: "token-1"))
    assert wire.requests[0].headers["authorization"] == "Bearer token-1"
    with pytest.raises(ModelError, match="signing in failed: ZeroDivisionError"):
        await ask(model(lambda: 1 / 0))


async def test_azure_entra_signs_in_as_azures_own_tools_do(wire, root, monkeypatch, tmp_path):
    token = json.dumps({"accessToken": "token-1", "expires_on": 2**31})
    (tmp_path / "az").write_text(f"#!{sys.executable}\nprint({token!r})\n")
    (tmp_path / "az").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "AzureCliCredential")  # and no other source
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", root)
    wire.script(Reply("Hi."))
    await ask(resolve("azure-entra:m"))
    [seen] = wire.requests
    assert (seen.path, seen.headers["authorization"]) == ("/openai/v1/responses", "Bearer token-1")


@pytest.mark.parametrize(
    ("name", "variable"), [("bedrock:m", "AWS_REGION"), ("vertex:m", "GOOGLE_CLOUD_PROJECT")]
)
async def test_a_missing_place_names_its_variable(name, variable):
    with pytest.raises(UsageError, match=variable):
        await resolve(name).profile()


ENTRA = SimpleNamespace(get_token=lambda *_, **__: AccessToken("token-1", 2**31))


@pytest.mark.parametrize("kind", [OpenAIChat, OpenAIResponses])
async def test_an_entra_token_goes_only_to_azure(wire, root, monkeypatch, kind):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{root}/elsewhere")
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", root)
    wire.script(Reply("Hi."))
    await ask(kind("m", credential=ENTRA))
    assert wire.requests[0].path.startswith("/openai/v1/")
    with pytest.raises(UsageError, match="azure token to groq"):
        await ask(kind("m", provider="groq", base_url=wire.url, credential=ENTRA))


async def test_a_google_credential_implies_vertex_and_its_own_project(wire, root, monkeypatch):
    monkeypatch.setenv("GOOGLE_VERTEX_BASE_URL", root)
    credential = GoogleToken("token-1")
    credential.project_id = "shop"
    model = Gemini("m", credential=credential)
    assert str(model._address).startswith(root)  # before anything is sent
    wire.script(Reply("Hi."))
    await ask(model)
    assert wire.requests[0].path.startswith("/v1/projects/shop/locations/global/")


async def test_a_sessions_region_comes_before_the_environments(wire, root, aws):
    keys = Credentials("AKID", "secret")
    session = SimpleNamespace(region_name="ap-south-1", get_credentials=lambda: keys)
    assert "bedrock-runtime.ap-south-1." in str(Bedrock("m", credential=session)._address)
    wire.script(Reply("Hi."))
    await ask(Bedrock("m", base_url=root, credential=session))
    assert "/ap-south-1/bedrock/" in wire.requests[0].headers["authorization"]


@pytest.mark.parametrize(
    "path",
    [
        "/openai/v1/",
        "/openai/responses?api-version=2025-04-01-preview",
        "/openai/deployments/m/chat/completions?api-version=2025-01-01-preview",
    ],
)
async def test_azure_takes_any_url_that_its_portal_shows(wire, root, monkeypatch, path):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", root + path)
    wire.script(Reply("Hi."), Reply("Hi."))
    await ask(resolve("azure:m"))
    await ask(OpenAIResponses("m", provider="azure-entra", base_url=root, credential=ENTRA))
    assert [seen.path for seen in wire.requests] == ["/openai/v1/responses"] * 2


@pytest.mark.parametrize(("provider", "kind"), [("bedrock", "Bedrock"), ("vertex", "Gemini")])
def test_a_cloud_with_another_api_names_its_class(provider, kind):
    with pytest.raises(UsageError, match=f"Use {kind}"):
        Anthropic("m", provider=provider)


async def test_a_key_in_a_header_is_a_key():
    headers = {"Authorization": "Bearer key-1"}
    model = OpenAIChat("m", base_url="https://api.mistral.ai/v1", headers=headers)
    assert (await model.profile()).tool_calls == "native"  # which asks a hosted API nothing


async def test_a_gateway_to_azure_may_serve_at_its_root(wire, root):
    wire.script(Reply("Hi."))
    await ask(OpenAIChat("m", provider="azure", base_url=root, api_key="key-1"))
    assert wire.requests[0].path == "/chat/completions"
