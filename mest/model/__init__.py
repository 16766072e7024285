"""The parameters: their names, order, bounds and flattening."""
