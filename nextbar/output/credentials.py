"""URLs are stored and shown without their passwords, which come from the environment or from Prefect's blocks."""

import os
import re
from urllib.parse import urlsplit

from nextbar.errors import InputError

# The user's name ends at the first colon, and the password at the last @ before the path.
_PASSWORD = re.compile(r"(?P<user>://[^/:@\s]*):(?P<password>(?!\$\{)[^/\s]+)@")
_TOKEN = re.compile(r"(?P<key>[?&][\w-]*(password|secret|token|signature|api_?key)[\w-]*=)(?!\$\{)[^&\s'\"]+", re.I)
_PLACEHOLDER = re.compile(r"\$\{(?P<block>block:)?(?P<name>[\w-]+)\}")
_URL_VARIABLES = ("NEXTBAR_WORKSPACE", "MLFLOW_TRACKING_URI")
_SHORTEST_SECRET = 4  # Masking a shorter value, such as a 1, would garble every message.

_given: dict[str, str] = {}  # The passwords that this process was given, by user, host and port.
_filled_in: set[str] = set()


def is_url(place: object) -> bool:
    return isinstance(place, str) and bool(re.match(r"[A-Za-z][\w+.:-]+://", place))


def has_secret(url: str) -> bool:
    return bool(_PASSWORD.search(url) or _TOKEN.search(url))


def masked(text: str) -> str:
    """The text with *** for each password and token in a URL, and for each secret that `with_secrets` filled in."""
    for secret in _filled_in:
        text = text.replace(secret, "***")
    return _TOKEN.sub(r"\g<key>***", _PASSWORD.sub(r"\g<user>:***@", text))


def without_password(url: str) -> str:
    """The URL to store or pass on. This process remembers the password, for `with_password`."""
    bare = _PASSWORD.sub(r"\g<user>@", url, count=1)
    if found := _PASSWORD.search(url):
        _given[urlsplit(bare).netloc] = found["password"]
    return bare


def with_password(url: str) -> str:
    """The URL with any password that this process or its environment has for the same user, host and port."""
    for name in _URL_VARIABLES:
        without_password(os.environ.get(name, ""))
    password = _given.get(urlsplit(url).netloc)
    return url.replace("@", f":{password}@", 1) if password else url


def with_secrets(url: str) -> str:
    """Fill in each ${NAME} from the environment, and each ${block:NAME} from Prefect's Secret block of that name."""

    def secret(placeholder: re.Match[str]) -> str:
        name = placeholder["name"]
        value = _from_block(name) if placeholder["block"] else os.environ.get(name)
        if not value:
            raise InputError(f"{url} needs the environment variable {name}. Set it wherever the study runs.")
        if len(value) >= _SHORTEST_SECRET:
            _filled_in.add(value)
        return value

    return _PLACEHOLDER.sub(secret, url)


def _from_block(name: str) -> str:
    if not os.environ.get("PREFECT_API_URL"):
        raise InputError(f"The Secret block {name} is on a Prefect server. Set PREFECT_API_URL to reach it.")
    from prefect.blocks.system import Secret

    try:
        value = Secret.load(name, _sync=True).get()  # type: ignore[call-arg, union-attr]
    except ValueError:
        raise InputError(f"Prefect has no Secret block named {name}. Add it under Blocks.") from None
    if value in ("", None):
        raise InputError(f"The Secret block {name} is empty. Give it a value under Blocks.")
    return str(value)
