# The patterns that are too slow for the interpreter.
alltoall_header = files('mpistream_alltoall.h')
alltoall_library = static_library(
  'mpistream_alltoall',
  files(
    'api.cpp',
    'birkhoff.cpp',
    'choice.cpp',
    'fast.cpp',
    'shifts.cpp',
    'textbook.cpp',
    'tile.cpp',
    'traffic.cpp',
  ),
  include_directories: include_directories('..'),
  cpp_args: ['-Wno-missing-field-initializers', '-ffp-contract=off'],
  dependencies: core,
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)
alltoall = declare_dependency(
  link_with: alltoall_library,
  include_directories: include_directories('.'),
)
