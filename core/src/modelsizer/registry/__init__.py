"""Finding plugins, choosing among them and calling their hooks."""
