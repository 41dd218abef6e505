"""One module for each group of pairs, with a function `build(pair)`."""
