"""The order of the stages, and the verdict. Only this folder gives a pair its status."""
