"""The example configs, installed as `sandbox_jax.configs` so that they run from any folder."""
