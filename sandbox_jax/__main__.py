from sandbox_jax.cli import app

app(prog_name="sandbox-jax")
