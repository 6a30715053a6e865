"""The built-in learners, one short file each."""
