"""Drive: decide the next steps of a job, and carry them out."""
