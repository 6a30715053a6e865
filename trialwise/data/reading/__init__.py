"""From the cells of a table to what they mean: trials, their order, choices and rewards."""
