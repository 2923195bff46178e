"""Ways out of the package: a model as a torch module, a CasADi function or C source."""
