"""What Airflow knows that a job needs: connections, configuration and task states."""

from airflow_provider_openai_batch.hooks.openai import OpenAIBatchHook

__all__ = ["OpenAIBatchHook"]
