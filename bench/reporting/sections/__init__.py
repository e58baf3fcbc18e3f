"""One module per section. Each turns findings into blocks."""
