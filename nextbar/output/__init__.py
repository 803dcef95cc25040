"""Internal: the bottom layer, for output. Atomic file writes, JSON and Markdown, progress, and failure messages."""
