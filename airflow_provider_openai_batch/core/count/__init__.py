"""Count: tokens, and what they cost."""
