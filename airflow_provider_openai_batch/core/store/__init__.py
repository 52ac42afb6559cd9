"""The store: jobs, shards and the ledger, in SQL. It never holds a record for each row."""
