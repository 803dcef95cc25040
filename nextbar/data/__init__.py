"""Internal: sources of bars, snapshots and data checks."""
