// The types and the operations of reductions. The host, the device kernel and both bindings all
// learn of them here, so a new one needs a row and its arithmetic.
#ifndef MS_BASE_ELEMENT_TABLE_HPP
#define MS_BASE_ELEMENT_TABLE_HPP

// X(our name, NumPy's name, its size, the type that its arithmetic is done in)
#define MS_ELEMENTS(X)                                                 \
  X(kInt8, "int8", 1, signed char)                                     \
  X(kInt16, "int16", 2, short)                                         \
  X(kInt32, "int32", 4, int)                                           \
  X(kInt64, "int64", 8, long long)                                     \
  X(kUint8, "uint8", 1, unsigned char)                                 \
  X(kUint16, "uint16", 2, unsigned short)                              \
  X(kUint32, "uint32", 4, unsigned)                                    \
  X(kUint64, "uint64", 8, unsigned long long)                          \
  X(kFloat32, "float32", 4, float)                                     \
  X(kFloat64, "float64", 8, double)                                    \
  X(kComplex64, "complex64", 8, Complex<float>)                        \
  X(kComplex128, "complex128", 16, Complex<double>)                    \
  X(kFloat16, "float16", 2, float)                                     \
  X(kBfloat16, "bfloat16", 2, float)                                   \
  X(kLocatedInt64, "located int64", 16, Located<long long>)            \
  X(kLocatedUint64, "located uint64", 16, Located<unsigned long long>) \
  X(kLocatedFloat32, "located float32", 16, Located<float>)            \
  X(kLocatedFloat64, "located float64", 16, Located<double>)

// X(our name, the user's name, the types that take it, the operation that it is on bool)
#define MS_OPS(X)                    \
  X(kSum, "sum", kNumbers, kLor)     \
  X(kProd, "prod", kNumbers, kLand)  \
  X(kMin, "min", kReals, kLand)      \
  X(kMax, "max", kReals, kLor)       \
  X(kLand, "land", kIntegers, kLand) \
  X(kLor, "lor", kIntegers, kLor)    \
  X(kLxor, "lxor", kIntegers, kLxor) \
  X(kBand, "band", kIntegers, kLand) \
  X(kBor, "bor", kIntegers, kLor)    \
  X(kBxor, "bxor", kIntegers, kLxor)

#define MS_ENUMERATOR(name, ...) name,

#endif
