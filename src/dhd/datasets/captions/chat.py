"""A chat model at an OpenAI-compatible address. The `openai` client does the retries."""

import os
from typing import Any
from urllib.parse import SplitResult, parse_qsl, urlsplit

import openai

from dhd.base.errors import DhdError

KEY_VARIABLE = "DHD_ASSIST_KEY"
"""Not OPENAI_API_KEY: a key that was set for one service must not go to any address."""

_RETRIES, _TIMEOUT_SECONDS = 4, 300
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_UNFINISHED = ("length", "content_filter", "error", "abort")
_HEADERS = {"host", "accept", "content-type", "content-length", "user-agent"}
_CURES = {
    401: f"Put a valid key in the environment variable {KEY_VARIABLE}.",
    403: f"Put a key that may use this model in the environment variable {KEY_VARIABLE}.",
    404: "Check the model's name, and the address, which usually ends in /v1.",
    429: "That is a rate limit or a spent quota. Run the command again later.",
}


class Chat:
    """The model `name` at `address`. Its key goes to that address alone, and into no message."""

    def __init__(self, name: str, address: str) -> None:
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        url = _checked_address(address, self._key)
        path = url.path.rstrip("/").removesuffix("/chat/completions")
        # The query stays out of the address that is shown and stored, as it may hold a secret.
        self.name, self.address, self._query = name, f"{url.scheme}://{url.netloc}{path}", url.query
        self._options: dict[str, Any] = {"temperature": 0, "max_tokens": 2048}  # room to reason
        self._client = openai.OpenAI(
            base_url=self.address,
            api_key="set by _set_headers",
            default_query=dict(parse_qsl(url.query)),
            max_retries=_RETRIES,
            timeout=openai.Timeout(_TIMEOUT_SECONDS, connect=10),
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False,
                trust_env=url.scheme == "https",  # a proxy could read plain HTTP
                event_hooks={"request": [self._set_headers]},
            ),
        )

    def reply(self, messages: list[Any]) -> str:
        """The reply without its reasoning. It is empty if it was filtered, cut short or failed."""
        options = self._options
        try:
            completion = self._client.chat.completions.create(
                model=self.name, messages=messages, **options
            )
            choice = completion.choices[0]
            text: Any = "" if choice.finish_reason in _UNFINISHED else choice.message.content or ""
            if isinstance(text, list):
                text = "".join(part.get("text", "") for part in text)
            return self._redacted(text.rpartition("</think>")[2].partition("<think>")[0].strip())
        except openai.APIStatusError as error:
            status, text = error.status_code, error.response.text
            if status == 400 and "content_filter" in text:  # or one caption would block the rest
                return ""
            if status in (400, 422) and any(name in text for name in options):
                # Models that reason refuse these settings, by name.
                self._options = {name: options[name] for name in options if name not in text}
                return self.reply(messages)
            cure = _CURES.get(status, "Check the server and the model's name, or try again later.")
            if error.response.has_redirect_location:
                text = error.response.headers["Location"].partition("?")[0]
                cure = "dhd follows no redirect. If you trust that address, give it instead."
            fault = f"answered {status}: {' '.join(self._redacted(text).split())[:200]!r}. {cure}"
        except openai.APIConnectionError as error:
            cause = self._redacted(str(error.__cause__ or error))
            fault = f"gave no reply ({cause}). Check the address, and that the server is running."
        except (openai.OpenAIError, ValueError, LookupError, TypeError, AttributeError):
            fault = "sent no chat completion. Check the address, which usually ends in /v1."
        raise DhdError(f"{self.address} {fault}")

    def _set_headers(self, request: Any) -> None:
        """The client adds keys and account names from OPENAI_* variables, which must not leave."""
        for name in set(request.headers) - _HEADERS:
            del request.headers[name]
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"

    def _redacted(self, text: str) -> str:
        """Servers quote a wrong key back. A short one, such as "none", is a stand-in and a word."""
        for secret in (self._key, self._query):
            text = text.replace(secret, "[key]") if len(secret) >= 8 else text
        return text


def _checked_address(address: str, key: str) -> SplitResult:
    try:
        url = urlsplit(address.strip())
        is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise DhdError("--assist-url needs a whole address, such as http://localhost:8000/v1.")
    if "@" in url.netloc:
        raise DhdError(f"--assist-url holds a login. Put the key in {KEY_VARIABLE} instead.")
    if not all("!" <= character <= "~" for character in key):
        raise DhdError(f"{KEY_VARIABLE} has a space or an odd character. Set it to the key.")
    if (key or url.query) and url.scheme == "http" and url.hostname not in _LOOPBACK:
        raise DhdError(
            f"{KEY_VARIABLE}, or a key in the address, would go to {url.hostname} unencrypted. "
            "Use https or an SSH tunnel to localhost, or leave the key out."
        )
    return url
