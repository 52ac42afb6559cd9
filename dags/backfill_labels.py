"""### Label past rows

Press **Trigger** and fill in the form. Try a dry run or a small sample first. The run's **Batch jobs** tab shows the
plan, the progress and any errors, and has the results to download.

The sample reviews are model-written.
"""

import os
import re
from pathlib import Path

from airflow.sdk import DAG, Param

from airflow_provider_openai_batch import Chat
from airflow_provider_openai_batch.forms import DateRange, label_schema, under
from airflow_provider_openai_batch.task_group import OpenAIBatchTaskGroup

AIRFLOW_HOME = os.environ.get("AIRFLOW_HOME", "~/airflow")

# What the form can't change. Either root may be a URI, such as s3://lake/reviews.
SOURCE_ROOT = str(Path(__file__).parent / "data")
OUTPUT_ROOT = os.environ.get("OPENAI_BATCH_EXAMPLE_OUTPUT", f"{AIRFLOW_HOME}/openai_batch/examples")
MODELS = ["gpt-5.4-mini", "gpt-5.4-nano", "gpt-4.1-mini"]
MOST_DOLLARS = 100
APPROVE_ABOVE = 0.003  # Low enough that the whole of the sample data asks, and a sample of 20 rows doesn't.


def field(section, title, default, help_text, **schema):
    return Param(default, section=section, title=title, description_md=help_text, **{"type": "string"} | schema)


FORM = {
    "data_set": field(
        "Rows",
        "Data set",
        "reviews.csv",
        "A file or folder of the team's data, such as `reviews.csv` or `tickets.csv`.",
    ),
    "date_column": field("Rows", "Date column", "day", "The column that the first and the last day apply to."),
    "first_day": field("Rows", "First day", "2026-03-01", "The sample data covers March 2026.", format="date"),
    "last_day": field("Rows", "Last day", "2026-03-31", "This day is included.", format="date"),
    "model": field("Question", "Model", MODELS[0], "`nano` costs least.", enum=MODELS),
    "instructions": field(
        "Question",
        "Instructions",
        "Say what this review of our banking app is mainly about.",
        "What the model should do with each row. It is sent exactly as you type it.",
        format="multiline",
        minLength=1,
    ),
    "row_text": field(
        "Question",
        "Text of each row",
        "{subject}\n\n{body}",
        "What the model reads. Put a column's name in braces, as in `{body}`.",
        format="multiline",
        minLength=1,
    ),
    "labels": field(
        "Question",
        "Labels",
        ["praise", "bug", "fees", "support", "feature request"],
        "One on each line. Every row gets exactly one of them.",
        type="array",
        items={"type": "string"},
    ),
    "sample_size": field(
        "Limits",
        "Sample size",
        None,
        "Label only this many rows, picked at random. Leave it empty for all of them.",
        type=["null", "integer"],
        minimum=1,
    ),
    "cost_limit": field(
        "Limits",
        "Cost limit",
        5,
        f"The job's `max_cost`, in US dollars. A plan of over ${APPROVE_ABOVE} also waits for approval.",
        type="number",
        minimum=0,
        maximum=MOST_DOLLARS,
    ),
    "dry_run": field(
        "Limits", "Dry run", False, "Only count the rows and work out the cost. It is free.", type="boolean"
    ),
}


# Airflow renders no template in what a callable returns, so typed text stays text.
def rows(context):
    form = context["params"]
    files = under(SOURCE_ROOT, form["data_set"])
    return DateRange(files, form["date_column"], form["first_day"], form["last_day"], sample=form["sample_size"])


def question(context):
    form = context["params"]
    return Chat(
        model=form["model"],
        instructions=form["instructions"],
        prompt=form["row_text"],
        answer=label_schema(form["labels"]),
        max_output_tokens=500,
    )


def output(context):
    run = re.sub(r"[^\w.-]", "-", context["run_id"])  # A run's id can be typed, too.
    return under(OUTPUT_ROOT, f"backfill/run-{run}.parquet")


with DAG(
    "backfill_labels", schedule=None, params=FORM, doc_md=__doc__, is_paused_upon_creation=False, tags=["openai-batch"]
) as dag:
    OpenAIBatchTaskGroup(
        group_id="label",
        source=rows,
        request=question,
        destination=output,
        max_cost="{{ params.cost_limit }}",
        dry_run="{{ params.dry_run }}",
        approve_above=APPROVE_ABOVE,
        reuse_answers=True,  # A run after a sample, or with a higher limit, pays only for the other rows.
        priority=-1,  # Scheduled jobs get the cap first.
    )
