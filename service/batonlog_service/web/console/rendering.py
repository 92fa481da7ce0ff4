"""Templates, and how values appear in them. Whatever an agent wrote stays text."""

import re
import time
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

import jinja2
import msgspec
from markupsafe import Markup
from starlette.responses import HTMLResponse

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

# Characters that can't be seen, or that turn text around; a reader gets their escapes instead.
# The two joiners and the emoji selectors stay, since ordinary writing needs them.
_UNSEEN = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u180e\u200b\u200e\u200f"
    "\u2028-\u202e\u2060-\u206f\u3164\ufeff\uffa0\ufff9-\ufffb\U000e0000-\U000e0fff]"
)
# Indented, a deeply nested MiB can grow sixtyfold.
_INDENTED_LINES_MAX = 20_000
_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))

Moment = str | int


def _visible(value: Any) -> Any:
    if value is None:
        return ""
    if isinstance(value, str) and not isinstance(value, Markup):
        return _UNSEEN.sub(lambda match: match[0].encode("unicode_escape").decode(), value)
    return value


def url(path: str, /, **parameters: Any) -> str:
    """IDs go into the query: in a path, a browser would resolve one such as `..`."""
    query = urlencode({name: v for name, v in parameters.items() if v not in (None, "")})
    return f"{path}?{query}" if query else path


def instant(moment: Moment) -> datetime:
    """From a SQL timestamp, or from milliseconds since the Unix epoch."""
    if isinstance(moment, str):
        return datetime.fromisoformat(moment)
    return datetime.fromtimestamp(moment / 1000, UTC)


def duration(seconds: float) -> str:
    for unit, size in _UNITS:
        if seconds >= size:
            return f"{seconds // size:.0f} {unit}"
    return f"{seconds * 1000:.0f} ms"


def _relative(moment: Moment) -> str:
    ahead = instant(moment).timestamp() - time.time()
    if abs(ahead) < 1:
        return "now"
    return f"in {duration(ahead)}" if ahead > 0 else f"{duration(-ahead)} ago"


def _stamp(moment: Moment) -> str:
    return f"{instant(moment):%Y-%m-%d %H:%M:%S.%f}"[:-3] + " UTC"


def _clip(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def _clip_start(text: str, length: int) -> str:
    """For IDs, which tend to differ at the end."""
    return text if len(text) <= length else f"…{text[1 - length :]}"


def _plain(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def indented(text: str) -> str:
    """JSON with its numbers and escapes as they were sent. A refused event may be any text."""
    if sum(map(text.count, ",[{")) > _INDENTED_LINES_MAX:
        return text
    try:
        return msgspec.json.format(text, indent=2)
    except (ValueError, RecursionError):
        return text


def _pretty(value: Any) -> str:
    return indented(msgspec.json.encode(value).decode())


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("batonlog_service.web.console"),
    autoescape=True,
    finalize=_visible,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals["url"] = url
_templates.filters |= {
    "clip": _clip,
    "clip_start": _clip_start,
    "duration": duration,
    "indented": indented,
    "number": "{:,}".format,
    "plain": _plain,
    "pretty": _pretty,
    "relative": _relative,
    "stamp": _stamp,
}


def render(template: str, status_code: int = 200, /, **context: Any) -> HTMLResponse:
    html = _templates.get_template(f"{template}.html").render(context)
    return HTMLResponse(html, status_code, HEADERS)
