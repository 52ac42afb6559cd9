"""Judge: what each result line means, and whether its row gets another attempt."""
