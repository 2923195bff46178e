"""A whole program as one function in C."""

from collections.abc import Mapping

from neuroenvs.symbolic.c import REALS, C
from neuroenvs.symbolic.program import Program
from neuroenvs.symbolic.variables import Index, Size, Variable

_TYPES = REALS | {"bool": "unsigned char"}


class Routine(C, Program):
    """It takes a pointer to each argument. A named size that is not among `sizes` is a variable."""

    def __init__(self, sizes: Mapping[str, int], order: int = 0, dtype: str = "float64") -> None:
        super().__init__(order, dtype)
        self._sizes, self._written = sizes, set[str]()
        self._arguments = list[tuple[tuple[int | str, ...], str]]()

    def argument(self, *shape: int | str, dtype: str | None = None) -> Variable:
        sizes = (self._sizes.get(k, Index(self, k)) if isinstance(k, str) else k for k in shape)
        self._arguments.append((shape, dtype := dtype or self.dtype))
        return Variable(self, f"a{len(self._arguments) - 1}", tuple(sizes), dtype)

    def least(self, a: Size, b: Size) -> Index:
        return Index(self, f"({a} < {b} ? {a} : {b})")

    def definition(self, name: str) -> str:
        """That of a static function, all of whose sizes are known."""
        used = ", ".join(f"(void)a{k}" for k in range(len(self._arguments)))
        return f"static void {name}({', '.join(self._pointers())}) {{\n  {used};\n{self.body()}\n}}"

    def _pointers(self) -> list[str]:
        own = ((f"a{k}", _TYPES[dtype]) for k, (_, dtype) in enumerate(self._arguments))
        return [f"{'const ' * (name not in self._written)}{kind} *{name}" for name, kind in own]

    def _store(self, variable: Variable, offset: Size, value: str) -> None:
        self._written.add(variable.name)
        super()._store(variable, offset, value)
