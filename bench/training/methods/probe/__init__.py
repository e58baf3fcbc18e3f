"""A linear classifier on several pooled layers of a frozen network."""
