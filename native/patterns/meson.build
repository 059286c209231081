# The patterns that are too slow for the interpreter.
alltoall_header = files('mpistream_alltoall.h')
alltoall_library = static_library(
  'mpistream_alltoall',
  run_command('sh', '-c', 'ls *.cpp', check: true).stdout().split(),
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
