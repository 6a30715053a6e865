"""One reader a file format. Each returns the cells as they were found."""
