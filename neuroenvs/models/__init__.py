"""Models as compositions of parts. A part is one class, and combines with any that suits it."""
