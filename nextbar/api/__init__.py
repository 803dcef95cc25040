"""Internal: what stands behind the names that `nextbar` exports for notebooks."""
