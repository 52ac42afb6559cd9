"""The jobs page: an Airflow plugin at `/openai-batch/`."""
