"""The Kalman filter, its smoother and its gradient."""
