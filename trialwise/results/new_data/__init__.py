"""A fit applied to another table: new sessions, and new subjects under the fitted population."""
