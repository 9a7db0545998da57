"""JSON Lines to typed rows. A kernel cuts each line into its values, which are then read as cells are."""
