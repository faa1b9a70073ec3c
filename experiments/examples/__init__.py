"""Methods of the kind that users write."""
