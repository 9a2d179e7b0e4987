from sandbox_jax.cli import main

main()
