"""The methods of a fit in words: enough for a reader to redo the analysis."""
