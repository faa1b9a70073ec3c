"""One measurement model and one solver, with the uncertainty and the checks that follow."""
