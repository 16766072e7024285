"""Tables and arrays, turned into checked numeric chunks."""
