"""Count the messages of Chat and Responses, with the images and files in them."""

from __future__ import annotations

import re
from typing import Any

from airflow_provider_openai_batch.core.endpoints.tally import Tally

MESSAGE_TOKENS = 3
REPLY_TOKENS = 3
UNSEEN_TOKENS = 20_000
UNSEEN = (
    "Some requests bring in content that can't be counted beforehand (files, audio, stored prompts or conversations, "
    "or tools that the service runs). Their tokens and cost may pass the estimate and `max_cost`, "
    "and fees for tools are not included."
)

_IMAGES = ("image_url", "input_image")
_FILES = ("file", "input_file", "input_audio")

# An image's size is unknown, so it counts as the largest that the model takes: (models, at low detail, otherwise).
_IMAGE_TOKENS = (
    (re.compile(r"gpt-4o-mini"), 2_833, 2_833 + 8 * 5_667),
    (re.compile(r"gpt-4\.1-(mini|nano)|gpt-5-(mini|nano)|o4-mini"), 3_779, 3_779),
    (re.compile(r"gpt-4|gpt-5(\.1)?(-20|-chat|$)|o[13]"), 85, 85 + 8 * 170),
)
# Later models: patches of 32 pixels, times a factor.
_RESIZED_IMAGE_TOKENS = 6_150
_FULL_SIZE_IMAGE_TOKENS = 36_000


def image_tokens(model: str, detail: Any) -> int:
    for models, low, high in _IMAGE_TOKENS:
        if models.match(model.removeprefix("ft:")):
            return low if detail == "low" else high
    return _RESIZED_IMAGE_TOKENS if detail in ("low", "high") else _FULL_SIZE_IMAGE_TOKENS


def add_messages(tally: Tally, messages: Any, model: str) -> None:
    for message in as_list(messages):
        tally.tokens += MESSAGE_TOKENS
        if not isinstance(message, dict):
            tally.texts.append("user")
            tally.add(message)
            continue
        tally.add(message.get("role"))
        content = message.get("content")
        if type(content) is str:
            tally.texts.append(content)
        else:
            add_parts(tally, content, model)
        if len(message) > 2 or content is None:
            # A name, a tool call or its result.
            tally.add({key: value for key, value in message.items() if key not in ("role", "content")})


def add_parts(tally: Tally, parts: Any, model: str) -> None:
    for part in as_list(parts):
        if not isinstance(part, dict):
            tally.add(part)
        elif part.get("type") in _IMAGES:
            image = part.get("image_url")
            tally.tokens += image_tokens(model, (image if isinstance(image, dict) else part).get("detail"))
        elif part.get("type") in _FILES:
            tally.tokens += UNSEEN_TOKENS
        else:
            tally.add(part.get("text", part))


def holds_files(messages: Any) -> bool:
    for message in as_list(messages):
        parts = message.get("content") if isinstance(message, dict) else None
        if isinstance(parts, list) and any(isinstance(part, dict) and part.get("type") in _FILES for part in parts):
            return True
    return False


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
