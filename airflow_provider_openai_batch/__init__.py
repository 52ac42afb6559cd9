"""Run OpenAI Batch jobs from Airflow: a table goes in, and comes out with answers."""

__version__ = "0.1.0"
