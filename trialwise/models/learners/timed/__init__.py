"""Models of choices and times with no learner."""
