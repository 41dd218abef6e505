"""`--watch`: compare again whenever a file changes, with the frameworks still loaded."""
