"""Place recognition: describe a view, index it, and verify what the index proposes."""
