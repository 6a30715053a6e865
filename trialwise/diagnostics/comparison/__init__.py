"""Which of several fits predicts best."""
