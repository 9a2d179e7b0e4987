"""The configs of `sandbox-jax reproduce`."""
