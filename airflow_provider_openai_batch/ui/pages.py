"""Rendering a page. Its style and script are in it, so there are no other files to serve or to guard."""

from __future__ import annotations

import re
import secrets
import time
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse
from markupsafe import Markup, escape

from airflow_provider_openai_batch.ui import wording

PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def _prose(message: str) -> Markup:
    """Escaped, with `names` set as code."""
    return Markup(re.sub(r"`(\w+)`", r"<code>\1</code>", escape(message)))


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"wording": wording, "query": lambda **given: urlencode({k: v for k, v in given.items() if v})}
_templates.filters |= {
    "prose": _prose,
    "dollars": wording.money,
    "number": "{:,}".format,
    "segment": lambda text: quote(text, safe=""),
}


def base_of(request: Request) -> str:
    """The path of the plugin, with any prefix that Airflow is served under."""
    return str(request.scope["root_path"])


def render(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    nonce, base = secrets.token_urlsafe(16), base_of(request)
    policy = (
        f"default-src 'none'; style-src 'nonce-{nonce}'; script-src 'nonce-{nonce}'; connect-src 'self'; "
        "form-action 'self'; frame-ancestors 'self'; base-uri 'none'"
    )
    values |= {"base": base, "airflow": base.rpartition("/")[0], "nonce": nonce, "now": time.time()}
    values |= {"address": request.url.path}
    text = _templates.get_template(f"{template}.html").render(values)
    return HTMLResponse(text, status, PRIVATE | {"Content-Security-Policy": policy})
