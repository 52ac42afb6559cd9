"""`/v1/chat/completions`."""

from __future__ import annotations

from typing import Annotated

import msgspec

from airflow_provider_openai_batch.emulator.bill import Usage
from airflow_provider_openai_batch.emulator.endpoints.request import Body, Prompt, Turn
from airflow_provider_openai_batch.emulator.endpoints.text import (
    Choices,
    Format,
    Limit,
    Message,
    Said,
    TextRequest,
    filter_results,
)


class ChatRequest(TextRequest, kw_only=True):
    messages: Annotated[list[Message], msgspec.Meta(min_length=1)]
    response_format: Format | None = None
    max_completion_tokens: Limit = None
    max_tokens: Limit = None
    n: Choices = None

    def prompt_parts(self) -> Prompt:
        return self.conversation(self.messages)

    def answer_format(self) -> Format | None:
        return self.response_format

    def output_limit(self) -> int | None:
        return self.max_completion_tokens or self.max_tokens

    def choices(self) -> int:
        return self.n or 1

    def render(self, turn: Turn, said: list[Said], usage: Usage) -> Body:
        return {
            "id": f"chatcmpl-{turn.id}",
            "object": "chat.completion",
            "created": turn.now,
            "model": self.model,
            "choices": [
                {"index": index, "message": _message(turn, one), "logprobs": None, "finish_reason": one.finish_reason}
                | filter_results(turn, one)
                for index, one in enumerate(said)
            ],
            "usage": usage.as_json("prompt", "completion"),
            "service_tier": "default",
            "system_fingerprint": None,
        }

    def outcome_of(self, reply: Body) -> str:
        choice = reply["choices"][0]
        if choice["message"].get("refusal"):
            return "refusal"
        return self.judge(choice["message"].get("content"), choice.get("finish_reason"))


def _message(turn: Turn, said: Said) -> Body:
    message: Body = {"role": "assistant", "content": None, "refusal": None}
    if said.tool:
        function = {"name": said.tool, "arguments": said.text}
        message["tool_calls"] = [{"id": f"call_{turn.id}", "type": "function", "function": function}]
    else:
        message["refusal" if said.outcome == "refusal" else "content"] = said.text or None
    return message
