"""Device arrays. Each has a NumPy view of its memory, which only a stream's thread may read."""

import ctypes
import math
import types

import numpy as np

from cupy import _driver, cuda
from cupy.cuda.memory import ManagedMemory

_DL_CUDA, _DL_ROCM, _DL_CUDA_MANAGED = 2, 10, 13
_DL_DEVICE_OFFSETS = {b"dltensor": 8, b"dltensor_versioned": 40}
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _numpy_view(ptr, shape, dtype, strides, owner=None):
    interface = {
        "version": 3,
        "data": (ptr or _DL_CUDA << 8, False),
        "shape": shape,
        "typestr": f"V{dtype.itemsize}",
        "strides": strides,
    }
    return np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=owner)).view(dtype)


def enqueue(function, *operands):
    """As with a kernel, the queued work does not keep its arrays alive."""
    for operand in operands:
        if isinstance(operand, ndarray) and operand.data.device_id != _driver.get_device():
            raise ValueError(
                "The device where the array resides is different from the current device"
            )
        if isinstance(operand, np.ndarray) and operand.ndim:
            raise TypeError(f"Unsupported type {type(operand)}")
    values = [each._view if isinstance(each, ndarray) else each for each in operands]

    def run():
        with np.errstate(all="ignore"):
            function(*values)

    _driver.launch_function(cuda.get_current_stream().ptr, run)


def _prototype(operand):
    return np.empty(0, operand.dtype) if isinstance(operand, ndarray) else operand


def _shape(operand):
    return getattr(operand, "shape", ())


def elementwise(ufunc):
    def apply(*operands, out=None):
        dtype = ufunc(*map(_prototype, operands), out=_prototype(out)).dtype
        shape = np.broadcast_shapes(*map(_shape, operands))
        out = ndarray(shape, dtype) if out is None else out
        if np.broadcast_shapes(shape, out.shape) != out.shape:
            raise ValueError("Out shape is mismatched")
        enqueue(ufunc, *operands, out)
        return out

    return apply


def copyto(dst, src, casting="same_kind"):
    np.copyto(_prototype(dst), _prototype(src), casting)
    if np.broadcast_shapes(dst.shape, _shape(src))[-dst.ndim or 99 :] != dst.shape:
        raise ValueError(f"could not broadcast from shape {_shape(src)} into shape {dst.shape}")
    enqueue(lambda to, source: np.copyto(to, source, casting), dst, src)


class ndarray:
    __array_ufunc__ = None  # so that NumPy's scalars defer to the reflected operators

    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        shape = tuple(map(int, shape)) if np.iterable(shape) else (int(shape),)
        dtype = np.dtype(dtype)
        if strides is None and order == "F":
            strides = [dtype.itemsize * math.prod(shape[:axis]) for axis in range(len(shape))]
        self.data = cuda.alloc(math.prod(shape) * dtype.itemsize) if memptr is None else memptr
        self._view = _numpy_view(self.data.ptr, shape, dtype, strides and tuple(strides))
        self.base = None

    def _derive(self, view):
        offset = view.ctypes.data - self._view.ctypes.data if view.size else 0
        result = ndarray(view.shape, view.dtype, self.data + offset, view.strides)
        result.base = self if self.base is None else self.base
        return result

    shape = property(lambda self: self._view.shape)
    dtype = property(lambda self: self._view.dtype)
    strides = property(lambda self: self._view.strides)
    size = property(lambda self: self._view.size)
    ndim = property(lambda self: self._view.ndim)
    itemsize = property(lambda self: self._view.itemsize)
    nbytes = property(lambda self: self._view.nbytes)
    device = property(lambda self: self.data.device)
    T = property(lambda self: self.transpose())

    @property
    def flags(self):
        flags = self._view.flags
        return types.SimpleNamespace(
            c_contiguous=flags.c_contiguous,
            f_contiguous=flags.f_contiguous,
            owndata=self.base is None,
        )

    def __len__(self):
        return len(self._view)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __getitem__(self, key):
        key = key if isinstance(key, tuple) else (key,)
        if not all(
            each is None or isinstance(each, int | np.integer | slice | type(...)) for each in key
        ):
            raise NotImplementedError("the stand-in has basic indexing only")
        return self._derive(self._view[key if ... in key else (*key, ...)])

    def __setitem__(self, key, value):
        target = self[key]
        if isinstance(value, ndarray) and (
            value.data.ptr,
            value.shape,
            value.strides,
            value.dtype,
        ) == (target.data.ptr, target.shape, target.strides, target.dtype):
            return
        copyto(target, value, "unsafe")

    def transpose(self, *axes):
        return self._derive(self._view.transpose(*axes))

    def reshape(self, *shape):
        source = self if self.flags.c_contiguous else self.copy()
        return source._derive(source._view.reshape(*shape))

    def ravel(self):
        return self.reshape(-1)

    def view(self, dtype=None):
        return self._derive(self._view.view(self.dtype if dtype is None else dtype))

    def fill(self, value):
        copyto(self, value, "unsafe")

    def astype(self, dtype, order="C"):
        result = ndarray(self.shape, dtype, order=order)
        copyto(result, self, "unsafe")
        return result

    def copy(self, order="C"):
        return self.astype(self.dtype, order)

    def sum(self, dtype=None):
        result = ndarray((), _prototype(self).sum(dtype=dtype).dtype)
        enqueue(lambda source, out: source.sum(dtype=dtype, out=out), self, result)
        return result

    def get(self, stream=None, order="C", out=None, blocking=True):
        with self.device, stream or cuda.get_current_stream() as stream:
            source = self if self.flags.c_contiguous else self.copy()
            is_in_place = out is not None and out.flags.c_contiguous
            result = out if is_in_place else np.empty(self.shape, self.dtype)
            _driver.call(
                "cuMemcpyDtoHAsync_v2", result.ctypes.data, source.data.ptr, self.nbytes, stream.ptr
            )
            if blocking:
                stream.synchronize()
        if out is None:
            return np.asarray(result, order=order)
        if not is_in_place:
            out[...] = result
        return out

    def set(self, arr, stream=None):
        if not isinstance(arr, np.ndarray) or arr.dtype != self.dtype:
            raise TypeError(f"only a NumPy array of {self.dtype} can be set to this array")
        if arr.shape != self.shape:
            raise ValueError(f"Shape mismatch. Old shape: {self.shape}, new shape: {arr.shape}")
        if not (self.flags.c_contiguous or self.flags.f_contiguous):
            raise RuntimeError("Cannot set to non-contiguous array")
        arr = np.asarray(arr, order="C" if self.flags.c_contiguous else "F")
        with self.device:
            stream = stream or cuda.get_current_stream()
            _driver.call(
                "cuMemcpyHtoDAsync_v2", self.data.ptr, arr.ctypes.data, self.nbytes, stream.ptr
            )

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.item())

    def __float__(self):
        return float(self.item())

    @property
    def __cuda_array_interface__(self):
        if _driver.is_hip:
            raise AttributeError("HIP/ROCm does not support cuda array interface")
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "descr": self.dtype.descr,
            "strides": None if self.flags.c_contiguous else self.strides,
            "data": (self.data.ptr if self.size else 0, False),
            "stream": cuda.get_current_stream().ptr or 1,
        }

    def __dlpack_device__(self):
        if _driver.is_hip:
            return _DL_ROCM, self.data.device_id
        is_managed = isinstance(self.data.mem, ManagedMemory)
        return _DL_CUDA_MANAGED if is_managed else _DL_CUDA, self.data.device_id

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        legacy, forbidden = (0, (1, 2)) if _driver.is_hip else (1, (0,))
        stream = legacy if stream is None else stream
        if not isinstance(stream, int) or stream < -1 or stream in forbidden:
            raise ValueError(f"{stream} is not a valid stream for DLPack")
        current = cuda.get_current_stream()
        if stream not in (-1, current.ptr or legacy):
            cuda.ExternalStream(stream).wait_event(current.record())

        # NumPy builds the capsule, and only its device needs correcting.
        view = _numpy_view(self.data.ptr, self.shape, self.dtype, self.strides, owner=self)
        capsule = view.__dlpack__(**({"max_version": max_version} if max_version else {}))
        name = _capsule_name(capsule)
        device = _capsule_pointer(capsule, name) + _DL_DEVICE_OFFSETS[name]
        (ctypes.c_int32 * 2).from_address(device)[:] = self.__dlpack_device__()
        return capsule


def _define_operators():
    arithmetic = {
        "add": np.add,
        "sub": np.subtract,
        "mul": np.multiply,
        "truediv": np.divide,
        "floordiv": np.floor_divide,
        "mod": np.remainder,
        "and": np.bitwise_and,
        "or": np.bitwise_or,
        "xor": np.bitwise_xor,
    }
    comparisons = {
        "eq": np.equal,
        "ne": np.not_equal,
        "lt": np.less,
        "le": np.less_equal,
        "gt": np.greater,
        "ge": np.greater_equal,
    }
    for name, ufunc in (arithmetic | comparisons).items():
        apply = elementwise(ufunc)
        setattr(ndarray, f"__{name}__", apply)
        if name in arithmetic:
            setattr(ndarray, f"__r{name}__", lambda self, other, f=apply: f(other, self))
            setattr(ndarray, f"__i{name}__", lambda self, other, f=apply: f(self, other, out=self))


_define_operators()
