"""A circuit as plain Brian2 objects: the engines `brian2cpp` and `brian2cuda`, and the export."""
