"""Internal: the settings of a study, its file, and the workspace that keeps it."""
