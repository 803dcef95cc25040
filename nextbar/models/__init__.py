"""Internal: the catalogue, folds, tuning, calibration, scores and forecasters."""
