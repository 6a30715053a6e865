"""A fit's folder: what it holds, and how it is written and brought up to date."""
