"""The measurements. catalogue.toml gives each one's cases, and its method in words.

A benchmark is a function of a `Trial` and of one case. It returns a row of figures by their column
names, or yields several.
"""
