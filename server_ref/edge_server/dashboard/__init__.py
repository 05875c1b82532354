"""The dashboard: HTML and SVG made here, with all text escaped, and nothing loaded from elsewhere."""
