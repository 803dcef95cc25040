"""Internal: figures and the HTML report."""
