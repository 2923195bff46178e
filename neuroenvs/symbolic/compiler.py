"""From LLVM's assembly to machine code for this processor.

LLVM cannot be interrupted, so a long program is compiled by another process, which Ctrl-C ends.
That runs this file as a script, which is why it imports nothing from the package.
"""

import functools
import os
import subprocess
import sys
from typing import Any

import llvmlite.binding as llvm

_LONG = 1_000_000  # Characters, which take about a second to compile.


@functools.cache
def processor() -> tuple[str, str]:
    """The name of this one, and its features."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def target_machine() -> Any:
    """A new one, since an engine takes it over."""
    cpu, features = processor()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu, features, opt=2, jit=True)


def compiled(source: str) -> bytes:
    """The object file of a module."""
    if len(source) < _LONG or not sys.executable or getattr(sys, "frozen", False):
        return _optimised(source)
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    command = [sys.executable, "-P", __file__]
    done = subprocess.run(command, input=source.encode(), capture_output=True, env=variables)
    return _optimised(source) if done.returncode else done.stdout  # Here, an error has its cause.


def _optimised(source: str) -> bytes:
    machine, module = target_machine(), llvm.parse_assembly(source)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return machine.emit_object(module)


if __name__ == "__main__":
    sys.stdout.buffer.write(_optimised(sys.stdin.read()))
