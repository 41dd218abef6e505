"""One-token slips in published forward code, scored by the line that was changed."""
