"""Keeps tokens and passwords out of whatever is printed or stored, and this machine's paths out of what is published."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import PurePath
from typing import Any
from urllib.parse import unquote

HIDDEN = "***"
_SECRET = r"(?:token|secret(?:_key)?|password|passwd|passphrase|credentials?|(?:api|access|private)[_-]?key(?:_id)?)"
_SECRET_VARIABLE = re.compile(rf"(?:^|_)(?:{_SECRET}|signature)(?:_|$)(?!FILE|PATH)", re.IGNORECASE)
_SECRET_SETTING = re.compile(rf"(?:{_SECRET}|(?:^|[^a-z])(?:auth|authorization|cookie|pwd))$", re.IGNORECASE)
_OTHER_TOKEN = re.compile(r"(?<![^\W_])(?!hf|hub|auth|api|access|bearer|secret|session)[a-z]+_token$", re.IGNORECASE)
_RANDOM = re.compile(r"(?=.*\d)[A-Za-z0-9+/=-]{20,}")
_USER_IN_URL = re.compile(r"(?<=://)[^/\s:@]*:([^\s]*)@|(?<=://)[^/\s:@]+@")
_SECRET_ARGUMENT = re.compile(
    rf"((?<![a-z])(?!token=[a-z]{{1,12}}(?![\w-]))(?:{_SECRET}|signature|sig)=)[^\s&'\"]+", re.IGNORECASE
)
_ISSUED = re.compile(r"(?<![\w+/-])(?:hf_|sk-|gh[pousr]_|glpat-|xox[abp]-|AKIA|AIza|Bearer )[\w.-]{16,}(?![\w+/=])")
_PLACE = re.compile(r"(?:^|(?<=[\s\"'(\[{=,])|(?<=file://))(~|/[\w.-]+)(?:/[^\s\"',;:)\]}]*)+")
SHORTEST = 6  # shorter values, such as "1" or "test", also occur in innocent text

_secrets: set[str] = set()
_places: set[str] = set()


def is_secret_variable(name: str) -> bool:
    return bool(_SECRET_VARIABLE.search(name))


def holds_a_secret(variable: str) -> bool:
    """A short value, as in PATCH_TOKEN=mean, is none."""
    return is_secret_variable(variable) and len(os.environ[variable]) >= 8


def is_secret(name: Any, value: Any) -> bool:
    """By the name of the setting that holds it. `mask_token="[MASK]"` and `pool_token="first"` are none."""
    if isinstance(value, str) and str(name).lower().endswith("_key") and _RANDOM.fullmatch(value):
        return True
    if not (isinstance(value, str) and _is_named_as_secret(name)) or value in ("", "null", "true", "false"):
        return False
    return not (_OTHER_TOKEN.search(str(name)) and re.fullmatch(r"[\[<].*|\D{1,15}", value))


def is_place(value: Any) -> bool:
    """Whether it is, as a whole, a path from this machine's root or home."""
    if isinstance(value, PurePath):
        return value.is_absolute() or str(value).startswith("~/")
    found = _PLACE.match(value) if isinstance(value, str) and "\n" not in value else None
    return bool(found and (found[1] == "~" or os.path.isdir(found[1])))


def remember(name: Any, value: Any) -> None:
    """Notes a setting's secret or path, so that it is also found in prose, such as an error or a description."""
    if is_secret(name, value) and len(value) >= SHORTEST:
        _secrets.add(value)
    elif is_place(value) and str(value).count("/") > 1 and not _PLACE.fullmatch(str(value)):  # it has spaces, say
        _places.add(str(value))


def redactor() -> Callable[[str], str]:
    secrets = {value for name, value in os.environ.items() if holds_a_secret(name)}
    for value in os.environ.values():
        if "@" in value:
            secrets.update(form for password in _USER_IN_URL.findall(value) for form in (password, unquote(password)))
    ordered = sorted({secret for secret in secrets if len(secret) >= 8} | _secrets, key=len, reverse=True)

    def redact(text: str) -> str:
        for secret in ordered:
            text = text.replace(secret, HIDDEN)
        return _ISSUED.sub(HIDDEN, _SECRET_ARGUMENT.sub(rf"\1{HIDDEN}", _USER_IN_URL.sub(f"{HIDDEN}@", text)))

    return redact


def redacted(text: str) -> str:
    return redactor()(text)


def _without_places(text: str) -> str:
    """A path is cut down to its last part."""
    if "/" not in text:
        return text
    for place in sorted(_places, key=len, reverse=True):
        text = text.replace(place, PurePath(place).name)
    return _PLACE.sub(lambda found: PurePath(found[0]).name if is_place(found[0]) else found[0], text)


def publishable(value: Any, *, keep_places: bool = False, known: dict[str, str] | None = None) -> Any:
    """Text or JSON values, without secrets or paths.

    `known` remembers texts from call to call. With it, texts that differ still do, as the rows of a table must.
    """
    redact = redactor()

    def cleaned(item: Any, name: Any) -> Any:
        if isinstance(item, Mapping):
            return {cleaned(key, ""): cleaned(inner, key) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            return [cleaned(inner, name) for inner in item]
        if not isinstance(item, str):
            return item
        if is_secret(name, item):
            return HIDDEN
        if known and item in known:
            return known[item]
        whole = is_place(item) and os.path.exists(item)  # and so may hold spaces
        text = redact(item if keep_places else PurePath(item).name if whole else _without_places(item))
        if known is not None:
            taken = {new for old, new in known.items() if new != old} if text != item else ()
            numbered = (f"{text} ({number})" if number > 1 else text for number in itertools.count(1))
            text = known[item] = next(one for one in numbered if one not in taken)
        return text

    return cleaned(value, "")


@lru_cache(4096)
def _is_named_as_secret(name: Any) -> bool:
    return bool(_SECRET_SETTING.search(str(name)))
