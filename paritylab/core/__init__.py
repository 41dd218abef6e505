"""Arrays, layouts, the store, files and errors: what every other folder may use."""
