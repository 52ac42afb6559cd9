"""Split: from a source to a snapshot and shards, and from shards to smaller ones."""
