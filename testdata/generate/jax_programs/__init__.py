"""StableHLO programs, with the outputs that JAX gives for them."""
