"""The one compiled inner loop, which evaluates and searches every kind of PSOM.

Each module builds on those before it: lanes, layout, basis, manifold, descent, seeds, outcome,
search. Inside the kernel, coordinates are scaled so that the lattice's bounds are -1 and 1.
"""
