"""Internal: how things leave the program, as atomic files, JSON records, progress and explained failures."""
