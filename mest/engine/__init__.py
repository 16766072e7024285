"""From psi and chunks to totals: tracing, the Jacobian and compiled kernels."""
