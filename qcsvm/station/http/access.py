"""Who may ask."""

import hmac
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address

from aiohttp import BasicAuth, web

from qcsvm.core.errors import ConfigError
from qcsvm.station.http.bodies import Refusal

_VARIABLE = "QCSVM_TOKEN"
_SHORTEST_TOKEN = 16


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def token_for(host: str, environment: Mapping[str, str]) -> str | None:
    """From the environment, because others can read a command line."""
    token = environment.get(_VARIABLE, "").strip()
    advice = (
        f"Set {_VARIABLE} to a secret of {_SHORTEST_TOKEN} or more letters and digits, as from:\n"
        'python -c "import secrets; print(secrets.token_hex())"'
    )
    if not token and not _is_loopback(host):
        raise ConfigError(f"On {host}, other machines could ask for verdicts. {advice}")
    if token and (len(token) < _SHORTEST_TOKEN or not (token.isascii() and token.isprintable())):
        raise ConfigError(f"The token is too short, or is not plain ASCII. {advice}")
    return token or None


def _offered_token(header: str) -> str:
    scheme, _, rest = header.partition(" ")
    # A browser can only be asked for a password.
    with suppress(ValueError):
        return rest.strip() if scheme.lower() == "bearer" else BasicAuth.decode(header).password
    return ""


def admit(request: web.Request, token: str | None) -> None:
    # Any web page can make a browser on this machine send a form here, or point its own name at
    # this address. Such a verdict would reach the controller.
    origin = request.headers.get("Origin")
    if origin is not None and origin.partition("://")[2] != request.host:
        raise Refusal(403, "pages of other sites may not ask")
    if token is None:
        name = request.host if request.host.endswith("]") else request.host.rsplit(":", 1)[0]
        if not _is_loopback(name.strip("[]")):
            raise Refusal(403, f"without {_VARIABLE}, ask for localhost or 127.0.0.1 by that name")
        return
    offered = _offered_token(request.headers.get("Authorization", ""))
    if not hmac.compare_digest(offered.encode("utf-8", "replace"), token.encode()):
        raise Refusal(401, "send the token in the header Authorization: Bearer TOKEN")
