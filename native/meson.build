core_header = files('include/mpistream_core.h')
core_includes = include_directories('include')

core_library = static_library(
  'mpistream_core',
  files(
    'base/backoff.cpp',
    'base/bulk_copier.cpp',
    'base/copy.cpp',
    'base/progress_thread.cpp',
    'base/region.cpp',
    'base/rows.cpp',
    'base/shared_file.cpp',
    'base/shared_heap.cpp',
    'core/api.cpp',
    'core/comm.cpp',
    'core/graph.cpp',
    'core/lease.cpp',
    'core/link.cpp',
    'core/mailbox.cpp',
    'core/matcher.cpp',
    'core/queue.cpp',
    'core/record.cpp',
    'core/request.cpp',
    'stream/execution.cpp',
    'stream/host.cpp',
    'stream/stall.cpp',
    'transport/shm.cpp',
  ),
  include_directories: core_includes,
  # Designated initialisers leave the other members at their defaults, on purpose.
  cpp_args: ['-Wno-missing-field-initializers'],
  dependencies: dependency('threads'),
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)
core = declare_dependency(link_with: core_library, include_directories: core_includes)

baselines_header = files('bench/baselines.h')
baselines = declare_dependency(
  sources: files('bench/baselines.c'),
  include_directories: include_directories('bench'),
)
