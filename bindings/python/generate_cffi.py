"""Writes the C source of `mpistream._native`: generate_cffi.py OUTPUT HEADER..."""

import re
import sys
from pathlib import Path

from cffi import FFI

PYTHON_CALLBACKS = 'extern "Python" int ms_call_python(void*, ms_fault*);'


def declarations(header: Path) -> str:
    """The header without the preprocessor lines and C++ guards that cffi cannot read."""
    text = re.sub(r"#ifdef __cplusplus.*?#endif", "", header.read_text(), flags=re.DOTALL)
    return re.sub(r"^#.*$", "", text, flags=re.MULTILINE)


def main(output: str, *header_paths: str) -> None:
    headers = [Path(path) for path in header_paths]
    ffi = FFI()
    ffi.cdef("\n".join([*map(declarations, headers), PYTHON_CALLBACKS]))
    includes = "".join(f'#include "{header.name}"\n' for header in headers)
    ffi.set_source("mpistream._native", includes)
    ffi.emit_c_code(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
