"""`RigModel`: all that was learned of a rig, and what follows from it."""
