// What hipRTC declares besides the language, as far as CuPy's kernels need it. It follows shim.hpp.
// <cmath> would take longer to read than a kernel takes to compile.

// clang-format off
#define GPU_DOUBLE_UNARY(name)      \
  extern "C" double name(double);   \
  extern "C" float name##f(float);  \
  inline float name(float x) { return name##f(x); }
#define GPU_DOUBLE_BINARY(name)            \
  extern "C" double name(double, double);  \
  extern "C" float name##f(float, float);  \
  inline float name(float x, float y) { return name##f(x, y); }
#define GPU_DOUBLE_CLASSIFY(name)                            \
  inline bool name(float x) { return __builtin_##name(x); }  \
  inline bool name(double x) { return __builtin_##name(x); }
#define GPU_DOUBLE_EXTREMES(T)                      \
  inline T min(T x, T y) { return y < x ? y : x; }  \
  inline T max(T x, T y) { return x < y ? y : x; }
#define GPU_DOUBLE_BITS(name, To, From) inline To name(From x) { return __builtin_bit_cast(To, x); }

GPU_DOUBLE_UNARY(acos) GPU_DOUBLE_UNARY(acosh) GPU_DOUBLE_UNARY(asin) GPU_DOUBLE_UNARY(asinh)
GPU_DOUBLE_UNARY(atan) GPU_DOUBLE_UNARY(atanh) GPU_DOUBLE_UNARY(cbrt) GPU_DOUBLE_UNARY(ceil)
GPU_DOUBLE_UNARY(cos) GPU_DOUBLE_UNARY(cosh) GPU_DOUBLE_UNARY(exp) GPU_DOUBLE_UNARY(exp2)
GPU_DOUBLE_UNARY(expm1) GPU_DOUBLE_UNARY(fabs) GPU_DOUBLE_UNARY(floor) GPU_DOUBLE_UNARY(log)
GPU_DOUBLE_UNARY(log10) GPU_DOUBLE_UNARY(log1p) GPU_DOUBLE_UNARY(log2) GPU_DOUBLE_UNARY(rint)
GPU_DOUBLE_UNARY(round) GPU_DOUBLE_UNARY(sin) GPU_DOUBLE_UNARY(sinh) GPU_DOUBLE_UNARY(sqrt)
GPU_DOUBLE_UNARY(tan) GPU_DOUBLE_UNARY(tanh) GPU_DOUBLE_UNARY(trunc)
GPU_DOUBLE_BINARY(atan2) GPU_DOUBLE_BINARY(copysign) GPU_DOUBLE_BINARY(fmax) GPU_DOUBLE_BINARY(fmin)
GPU_DOUBLE_BINARY(fmod) GPU_DOUBLE_BINARY(hypot) GPU_DOUBLE_BINARY(nextafter) GPU_DOUBLE_BINARY(pow)
GPU_DOUBLE_CLASSIFY(isfinite) GPU_DOUBLE_CLASSIFY(isinf) GPU_DOUBLE_CLASSIFY(isnan)
GPU_DOUBLE_CLASSIFY(signbit)
GPU_DOUBLE_EXTREMES(int) GPU_DOUBLE_EXTREMES(long) GPU_DOUBLE_EXTREMES(long long)
GPU_DOUBLE_EXTREMES(unsigned) GPU_DOUBLE_EXTREMES(unsigned long)
GPU_DOUBLE_EXTREMES(unsigned long long)
GPU_DOUBLE_BITS(__float_as_int, int, float) GPU_DOUBLE_BITS(__int_as_float, float, int)
GPU_DOUBLE_BITS(__double_as_longlong, long long, double)
GPU_DOUBLE_BITS(__longlong_as_double, double, long long)

inline float min(float x, float y) { return fmin(x, y); }
// clang-format on
inline float max(float x, float y) { return fmax(x, y); }
inline double min(double x, double y) { return fmin(x, y); }
inline double max(double x, double y) { return fmax(x, y); }
inline int abs(int x) { return x < 0 ? -x : x; }
inline long abs(long x) { return x < 0 ? -x : x; }
inline long long abs(long long x) { return x < 0 ? -x : x; }
inline float abs(float x) { return fabs(x); }
inline double abs(double x) { return fabs(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }

struct __half_raw {
  unsigned short x;
};

struct __half {
  __half() = default;
  __half(__half_raw raw) : value(__builtin_bit_cast(_Float16, raw)) {}
  template <class T, class = decltype(_Float16(T()))>
  __half(T number) : value(number) {}
  operator float() const { return value; }
  operator __half_raw() const { return __builtin_bit_cast(__half_raw, value); }

  _Float16 value;
};
using half = __half;

inline unsigned short __half_as_ushort(__half x) { return __half_raw(x).x; }
inline __half __ushort_as_half(unsigned short x) { return __half_raw{x}; }
