"""Internal: strategies, the simulator and performance statistics."""
