"""The one compiled inner loop, which evaluates and searches every kind of PSOM.

Its modules build on each other in order: lanes, layout, basis, manifold, descent, seeds, search.
Inside the kernel, coordinates are scaled so that the lattice's bounds are -1 and 1.
"""
