"""The cell magic `%%tile`. IPython passes its shell in, so nothing of it is imported."""

from typing import Any

from tilec._errors import ArgumentError
from tilec._module import compile


def load_ipython_extension(shell: Any) -> None:
    """What `%load_ext tilec` calls."""

    def tile(line: str, cell: str) -> None:
        """Makes each kernel of the cell a variable. `%%tile NAME` binds the module instead."""
        name = line.strip()
        if name and not name.isidentifier():
            raise ArgumentError(f"%%tile takes a name for the module, or nothing, not '{name}'")
        module = compile("\n" + cell, name="<cell>")  # the magic is the cell's first line
        shell.push({name: module} if name else {kernel: module[kernel] for kernel in module})

    shell.register_magic_function(tile, "cell")
