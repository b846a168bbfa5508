"""One report model, its renderings, and the baseline gate."""
