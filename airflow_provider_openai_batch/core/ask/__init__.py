"""Ask: turn rows, or ready-made lines, into requests."""
