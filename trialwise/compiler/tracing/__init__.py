"""From a function in PyTensor arithmetic to scalar expressions."""
