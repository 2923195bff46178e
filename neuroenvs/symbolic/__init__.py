"""An equation's graph, and the forms that are derived from it: machine code, C, torch and text."""
