core_header = files('include/mpistream_core.h')
process_header = files('include/mpistream_runtime.h')
device_header = files('include/mpistream/device.h')
coding_header = files('base/codec/coding.h')
core_includes = include_directories('include', 'base')

# Only libfabric's headers are needed to build. The library is opened at run time.
cpp = meson.get_compiler('cpp')
libfabric = dependency('libfabric', required: false).partial_dependency(
  compile_args: true,
  includes: true,
)
has_ofi = cpp.has_header('rdma/fi_trigger.h', dependencies: libfabric, required: get_option('ofi'))

# Every source file in these folders is built, so a new one needs no line here.
folders = 'base core gpu runtime stream trace transport'
core_sources = []
foreach path : run_command('sh', '-c', 'find @0@ -name "*.cpp" | sort'.format(folders), check: true).stdout().split()
  if not path.startswith('transport/ofi/') or has_ofi != path.endswith('absent.cpp')
    core_sources += path
  endif
endforeach

# The device kernel travels as source, and is compiled for the GPU that it finds.
device_sources = custom_target(
  input: ['stream/gpu/advance.cu', 'stream/gpu/condition.cu', 'stream/gpu/tables.hpp']
  + ['base/element_table.hpp', 'base/halves.hpp', 'base/located.hpp', 'base/partials.hpp']
  + run_command('sh', '-c', 'ls stream/gpu/*.cuh base/codec/*.h*', check: true).stdout().split(),
  output: 'device_sources.inc',
  command: [python, files('stream/gpu/embed.py'), '@OUTPUT@', '@INPUT@'],
)

core_library = static_library(
  'mpistream_core',
  core_sources,
  device_sources,
  include_directories: core_includes,
  # Designated initialisers leave the other members at their defaults, on purpose.
  # A fused multiply-add would make a reduction's bits depend on the processor.
  # Without traps, loops with comparisons can become vectors.
  cpp_args: ['-Wno-missing-field-initializers', '-ffp-contract=off', '-fno-trapping-math'],
  dependencies: [dependency('threads'), dependency('dl'), libfabric],
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)
core = declare_dependency(link_with: core_library, include_directories: core_includes)

subdir('patterns')

baselines_header = files('bench/baselines.h')
baselines = declare_dependency(
  sources: files('bench/baselines.c'),
  include_directories: include_directories('bench'),
)
