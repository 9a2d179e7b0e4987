"""Write a JAX function out as C++, for one call or for several side by side.

`operations` reads the StableHLO that JAX lowers the function to, in which random draws, special functions and scans are
already plain arithmetic and loops. `tensors` fuses its arrays into loops over single numbers, `code` holds those
statements, and `printing` writes them. The helpers that they call are in the kernel's arithmetic.h.
"""
