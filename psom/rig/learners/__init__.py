"""The learners that turn several set-ups into a model that adapts from few observations."""
