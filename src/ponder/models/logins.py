"""Signing requests with a cloud's own library, for providers that take more than a fixed key.

Each login is blocking, since it may fetch a token, and gives the headers for one request.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Callable
from typing import Any, TypeAlias

from ponder.core.errors import UsageError
from ponder.core.extras import needs
from ponder.models.presets import aws_region

Sign: TypeAlias = Callable[[str, bytes], dict[str, str]]
"""Takes a request's URL and body."""


def azure(credential: Any) -> Sign:
    with needs("azure"):
        from azure.identity import DefaultAzureCredential, get_bearer_token_provider

    scope = "https://cognitiveservices.azure.com/.default"
    token = get_bearer_token_provider(credential or DefaultAzureCredential(), scope)
    return lambda *_: {"authorization": f"Bearer {token()}"}


def google(credentials: Any) -> Sign:
    with needs("vertex"):
        import google.auth
        from google.auth.credentials import with_scopes_if_required
        from google.auth.transport.requests import Request

    scopes = ["https://www.googleapis.com/auth/cloud-platform"]
    scoped: Any = with_scopes_if_required
    credentials = scoped(credentials or google.auth.default(scopes)[0], scopes)
    transport, lock = Request(), threading.Lock()

    def sign(url: str, _: bytes) -> dict[str, str]:
        headers: dict[str, str] = {}
        with lock:  # or each of many runs would fetch a token
            credentials.before_request(transport, "POST", url, headers)
        return headers

    return sign


def aws(session: Any) -> Sign:
    with needs("bedrock"):
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.session import Session

    credentials = (session or Session()).get_credentials()
    if credentials is None:
        raise UsageError("AWS has no credentials here. Sign in, or set AWS_BEARER_TOKEN_BEDROCK.")

    def sign(url: str, body: bytes) -> dict[str, str]:
        named = re.search(r"bedrock-runtime[\w-]*\.([\w-]+)\.", url)
        region = named[1] if named else aws_region(session)
        request = AWSRequest("POST", url, data=body)
        SigV4Auth(credentials.get_frozen_credentials(), "bedrock", region).add_auth(request)
        return {name.lower(): value for name, value in request.headers.items()}

    return sign


LOGINS: dict[str, Callable[[Any], Sign]] = {"aws": aws, "azure": azure, "google": google}
