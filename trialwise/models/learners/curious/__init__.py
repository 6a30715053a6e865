"""ReCU and its relatives, which weigh reward against information."""
