from typing import Any

import numpy as np

from mpistream._arrays.library import Library, Watch
from mpistream._base.errors import UsageError


class Xarray(Library):
    name, module_name, kinds = "xarray", "xarray", ("DataArray", "Variable")

    def unwrap(self, array: Any, name: str) -> tuple[Any, Watch]:
        data, again = array.data, array.data
        if data is not again and not np.may_share_memory(data, again):
            raise UsageError(f"{name} makes a new array at each use; call its `.load()` first")

        def is_replaced() -> bool:
            now = array.data
            layouts = (getattr(one, "__array_interface__", id(one)) for one in (now, data))
            return now is not data and next(layouts) != next(layouts)

        return data, is_replaced

    def peek(self, array: Any) -> Any:
        return getattr(array, "variable", array)._data


LIBRARY = Xarray()
