"""Other people's files: tables, pose files, lenses and transforms."""
