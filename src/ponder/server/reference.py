"""Render the OpenAPI document as the page at `/docs`, with no scripts or external resources."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from html import escape
from pathlib import Path

from fastapi import APIRouter, Request
from fastapi.responses import FileResponse, HTMLResponse

from ponder.core.messages import Json

router = APIRouter(include_in_schema=False)

_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>{title} API</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="stylesheet" href="docs.css"><link rel="icon" href="icon.svg">
<main><h1>{title} API <small>{version}</small></h1>
<p>{description} Every route needs the header <code>Authorization: Bearer TOKEN</code>.
<p><a href="openapi.json">OpenAPI document</a> · <a href="./">Runs</a>
<nav><ul>{contents}</ul></nav><h2>Routes</h2>{routes}<h2>Shapes</h2>{shapes}</main></html>"""

_BOUNDS = ("default", "minimum", "maximum", "maxLength", "pattern")


@router.get("/docs")
async def page(request: Request) -> HTMLResponse:
    document = request.app.openapi()
    routes = [
        (f"<b>{method.upper()}</b> {escape(path)}", route)
        for path, methods in document["paths"].items()
        for method, route in methods.items()
    ]
    shapes = document["components"]["schemas"]
    text = _PAGE.format(
        **{name: escape(value) for name, value in document["info"].items()},
        contents="".join(f'<li><a href="#{r["operationId"]}">{name}</a>' for name, r in routes),
        routes="".join(_route(name, route) for name, route in routes),
        shapes="".join(_shape(name, schema) for name, schema in shapes.items()),
    )
    return HTMLResponse(text)


@router.get("/docs.css")
async def style() -> FileResponse:
    return FileResponse(Path(__file__).with_suffix(".css"))


def _route(name: str, route: Json) -> str:
    rows = [
        _row(p["name"], p["schema"], p["in"], required=p["required"])
        for p in route.get("parameters", ())
    ]
    if body := route.get("requestBody"):
        rows.append(_row("body", _content(body), required=body.get("required", False)))
    for status, reply in route["responses"].items():
        rows.append(_row("otherwise" if status == "default" else status, _content(reply), "reply"))
    return _section(route["operationId"], name, route, rows)


def _shape(name: str, schema: Json) -> str:
    required, fields = schema.get("required", ()), schema.get("properties", {})
    some = len(required) < len(fields)  # else saying so of each would be noise
    rows = (_row(field, of, required=some and field in required) for field, of in fields.items())
    return _section(name, escape(name), schema, rows)


def _section(anchor: str, heading: str, about: Json, rows: Iterable[str]) -> str:
    return (
        f'<section id="{escape(anchor)}"><h3>{heading}</h3><p>{_prose(about)}</p>'
        f"<table>{''.join(rows)}</table></section>"
    )


def _row(name: str, schema: Json, place: str = "", *, required: bool = False) -> str:
    bounds = [f"{word} {json.dumps(schema[word])}" for word in _BOUNDS if word in schema]
    notes = escape(", ".join(filter(None, [place, "required" * required, *bounds])))
    return f"<tr><th>{escape(name)}<td>{_type(schema)}<td>{_prose(schema)} <small>{notes}</small>"


def _type(schema: Json) -> str:
    match schema:
        case {"$ref": reference}:
            name = escape(reference.rpartition("/")[2])
            return f'<a href="#{name}">{name}</a>'
        case {"anyOf": options} | {"oneOf": options}:
            return " | ".join(map(_type, options))
        case {"enum": values}:
            return escape(" | ".join(map(json.dumps, values)))
        case {"const": value}:
            return escape(json.dumps(value))
        case {"items": items}:
            return f"[{_type(items)}]"
        case {"additionalProperties": dict(values)}:
            return f"{{string: {_type(values)}}}"
    return escape(schema.get("type", "any"))


def _content(part: Json) -> Json:
    schema: Json = next(iter(part["content"].values()))["schema"]
    return schema


def _prose(about: Json) -> str:
    return re.sub("`([^`]+)`", r"<code>\1</code>", escape(about.get("description", "")))
