"""Admit: whether a shard may go now, under the cap and the cost limits."""
