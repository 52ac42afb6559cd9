"""Read sources and write destinations."""
