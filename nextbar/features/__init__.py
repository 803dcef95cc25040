"""Internal: features, labels, regimes and the look-ahead audit."""
