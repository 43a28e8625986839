"""Any server that speaks OpenAI's chat completions: Gemini, OpenAI, vLLM, llama.cpp."""

from __future__ import annotations

import base64
import os
import random
import re
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeInt, PositiveFloat, field_validator

from ecgclip_core.errors import InputError
from ecgclip_core.explain.chat import Chat, Request

LONGEST_WAIT_S = 120


class Endpoint(Chat):
    url: str  # up to, and without, /chat/completions
    model: str
    key_variable: str = "ECGCLIP_API_KEY"  # the environment variable that holds the key. Unset, none is sent
    enforce_schema: bool = True
    send_top_k: bool = False  # vLLM and llama.cpp take it; it is not part of OpenAI's interface
    length_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    concurrency: int = Field(default=4, ge=1, le=256)
    timeout_s: PositiveFloat = 120
    retries: NonNegativeInt = 8
    backoff_s: PositiveFloat = 1  # the first wait. Each later one is twice as long

    @field_validator("url")
    @classmethod
    def _holds_no_secret(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc or parts.query:
            raise ValueError(
                "An endpoint's url is like https://host/v1, without a password or a query. Put a key in ECGCLIP_API_KEY."
            )
        return url.rstrip("/").removesuffix("/chat/completions")

    @field_validator("key_variable")
    @classmethod
    def _is_a_name(cls, name: str) -> str:
        if not re.fullmatch(r"[A-Z][A-Z0-9_]*", name):
            raise ValueError(
                "key_variable is the name of an environment variable, such as OPENAI_API_KEY, not the key."
            )
        return name

    def identity(self) -> Any:
        return self.model_dump(include={"url", "model", "enforce_schema", "send_top_k"})

    def replies(self, requests: Sequence[Request], device: str) -> Iterator[tuple[int, str]]:
        """After a failure nothing new is sent, but replies that are under way are paid for, and so are handed over."""
        stop, failure = threading.Event(), None
        with ThreadPoolExecutor(self.concurrency) as pool:
            futures = {pool.submit(self._reply, request, stop): index for index, request in enumerate(requests)}
            try:
                for future in as_completed(futures):
                    failure = failure or future.exception()
                    if not future.exception() and (reply := future.result()) is not None:
                        yield futures[future], reply
            finally:
                stop.set()
        if failure:
            raise failure

    def _reply(self, request: Request, stop: threading.Event) -> str | None:
        """None if it was stopped."""
        for attempt in range(self.retries + 1):
            if stop.is_set():
                return None
            reply, problem, wait_s = self._attempt(request)
            if reply is not None:
                return reply
            if wait_s is None or attempt == self.retries:
                break
            stop.wait(min(max(wait_s, self.backoff_s * 2**attempt * random.uniform(0.75, 1)), LONGEST_WAIT_S))
        stop.set()
        key = self._key()
        problem = " ".join((problem.replace(key, "***") if key else problem).split())[:300]
        raise InputError(
            f'The endpoint of "{self.model}" gave no reply in {attempt + 1} attempt{"s" * bool(attempt)}: {problem}. Check its '
            f"url, the model's name and {self.key_variable}. Replies so far are kept, and the same command goes on from them."
        )

    def _key(self) -> str:
        return os.environ.get(self.key_variable, "").strip()

    def _attempt(self, request: Request) -> tuple[str | None, str, float | None]:
        """The reply, or the problem and the least wait before another attempt, which is None if that would not help."""
        import requests

        def authorised(prepared: Any) -> Any:  # also keeps requests from sending what ~/.netrc holds
            prepared.headers.update({"Authorization": f"Bearer {self._key()}"} if self._key() else {})
            return prepared

        try:
            # No redirect is followed: an ECG goes only where the user said.
            response = requests.post(
                f"{self.url}/chat/completions",
                json=self._body(request),
                auth=authorised,
                timeout=self.timeout_s,
                allow_redirects=False,
            )
        except (requests.RequestException, ValueError) as error:
            return None, type(error).__name__, 0
        if response.status_code != 200:
            asked, passing = (
                response.headers.get("Retry-After", ""),
                response.status_code in (408, 429, *range(500, 600)),
            )
            wait_s = (float(asked) if asked.isdecimal() else 0) if passing else None
            return None, f"HTTP {response.status_code} {response.text}", wait_s
        try:
            content = response.json()["choices"][0]["message"].get("content") or ""  # a refusal has none
        except (ValueError, LookupError, TypeError, AttributeError):
            content = None
        return (content, "", None) if isinstance(content, str) else (None, "its response is not a chat completion", 0)

    def _body(self, request: Request) -> dict[str, Any]:
        images = [
            {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{base64.b64encode(image).decode()}"}}
            for image in request.images
        ]
        content = [*images, {"type": "text", "text": request.text()}] if images else request.text()
        body = {
            "model": self.model,
            "messages": [{"role": "user", "content": content}],
            "temperature": request.temperature,
            self.length_field: request.max_tokens,
        }
        if request.schema and self.enforce_schema:
            schema = {"name": request.purpose, "strict": True, "schema": request.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        return body | ({"top_k": request.top_k} if request.top_k and self.send_top_k else {})

    def describe(self) -> str:
        return f"{self.model}, through an endpoint" + ", without top-k" * (not self.send_top_k)
