"""The areas of the cortical model, and the projections between them."""
