"""Keeps tokens and passwords out of whatever is printed or stored."""

from __future__ import annotations

import os
import re
from urllib.parse import unquote

_SECRET_NAME = r"(?:token|secret(?:_key)?|password|passwd|credentials?|api_?key|access_?key(?:_id)?|signature)"
_SECRET_VARIABLE = re.compile(rf"(?:^|_){_SECRET_NAME}(?:_|$)(?!FILE|PATH)", re.IGNORECASE)
_USER_IN_URL = re.compile(r"(?<=://)[^/\s:@]*:([^\s]*)@|(?<=://)[^/\s:@]+@")
_SECRET_ARGUMENT = re.compile(rf"((?<![a-z]){_SECRET_NAME}=)[^\s&'\"]+", re.IGNORECASE)


def redacted(text: str) -> str:
    secrets = {value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)}
    for value in os.environ.values():
        if "@" in value:
            secrets.update(form for password in _USER_IN_URL.findall(value) for form in (password, unquote(password)))
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= 8:  # shorter values, such as "1" or "test", also occur in innocent text
            text = text.replace(secret, "***")
    return _SECRET_ARGUMENT.sub(r"\1***", _USER_IN_URL.sub("***@", text))
