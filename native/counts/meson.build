# Plans an all-to-allv for new counts, which may come on every step.
counts_header = files('mpistream_counts.h')
counts_library = static_library(
  'mpistream_counts',
  files('board.cpp', 'counts.cpp', 'start_planner.cpp'),
  include_directories: include_directories('..'),
  cpp_args: ['-Wno-missing-field-initializers'],
  dependencies: [alltoall, core],
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)
counts = declare_dependency(link_with: counts_library, include_directories: include_directories('.'))
