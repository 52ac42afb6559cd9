"""Endpoints: each one's limits, how its requests are counted, and how its replies become columns."""

from airflow_provider_openai_batch.core.endpoints.chat import ChatEndpoint
from airflow_provider_openai_batch.core.endpoints.completions import CompletionsEndpoint
from airflow_provider_openai_batch.core.endpoints.embeddings import EmbeddingsEndpoint
from airflow_provider_openai_batch.core.endpoints.endpoint import Endpoint
from airflow_provider_openai_batch.core.endpoints.images import ImagesEndpoint
from airflow_provider_openai_batch.core.endpoints.moderations import ModerationsEndpoint
from airflow_provider_openai_batch.core.endpoints.responses import ResponsesEndpoint
from airflow_provider_openai_batch.core.endpoints.unknown import UnknownEndpoint

__all__ = ["Endpoint", "endpoint_for"]

_KNOWN = {
    endpoint.url: endpoint
    for endpoint in (
        ChatEndpoint("/v1/chat/completions"),
        ResponsesEndpoint("/v1/responses"),
        EmbeddingsEndpoint("/v1/embeddings"),
        ModerationsEndpoint("/v1/moderations"),
        CompletionsEndpoint("/v1/completions"),
        ImagesEndpoint("/v1/images/generations"),
        ImagesEndpoint("/v1/images/edits"),
    )
}


def endpoint_for(url: str) -> Endpoint:
    """The endpoint at `url`, which on Azure may lack `/v1`."""
    return _KNOWN.get(url) or _KNOWN.get("/v1" + url) or UnknownEndpoint(url)
