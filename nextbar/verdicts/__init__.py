"""Internal: the tests that tell skill and profit from luck."""
