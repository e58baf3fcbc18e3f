"""Numbers computed once, rendered as HTML, markdown, CSV, LaTeX and JSON."""
