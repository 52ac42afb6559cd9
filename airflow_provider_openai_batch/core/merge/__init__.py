"""Merge: join the answers to the snapshot, publish the table, and report."""
