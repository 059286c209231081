core_header = files('include/mpistream_core.h')
process_header = files('include/mpistream_process.h')
coding_header = files('base/codec/coding.h')
core_includes = include_directories('include')

# Only libfabric's headers are needed to build. The library is opened at run time.
cpp = meson.get_compiler('cpp')
libfabric = dependency('libfabric', required: false).partial_dependency(
  compile_args: true,
  includes: true,
)
if cpp.has_header('rdma/fi_trigger.h', dependencies: libfabric, required: get_option('ofi'))
  ofi_sources = files(
    'transport/ofi/counters.cpp',
    'transport/ofi/endpoint.cpp',
    'transport/ofi/engine.cpp',
    'transport/ofi/library.cpp',
    'transport/ofi/nics.cpp',
    'transport/ofi/port.cpp',
    'transport/ofi/provider.cpp',
    'transport/ofi/transport.cpp',
  )
else
  ofi_sources = files('transport/ofi/absent.cpp')
endif

# The device kernel travels as source, and is compiled for the GPU that it finds.
device_sources = custom_target(
  input: files(
    'stream/gpu/advance.cu',
    'base/codec/coding.h',
    'base/codec/dense.hpp',
    'base/codec/sparse.hpp',
    'base/codec/step.hpp',
    'base/codec/tile.hpp',
    'base/halves.hpp',
    'base/partials.hpp',
    'stream/gpu/arithmetic.cuh',
    'stream/gpu/atomics.cuh',
    'stream/gpu/coding.cuh',
    'stream/gpu/copy.cuh',
    'stream/gpu/elementwise.cuh',
    'stream/gpu/fast_path.cuh',
    'stream/gpu/flags.cuh',
    'stream/gpu/fold.cuh',
    'stream/gpu/jobs.cuh',
    'stream/gpu/leader.cuh',
    'stream/gpu/packets.cuh',
    'stream/gpu/requests.cuh',
    'stream/gpu/selection.cuh',
    'stream/gpu/tables.hpp',
    'stream/gpu/team.cuh',
    'stream/gpu/vectors.cuh',
  ),
  output: 'device_sources.inc',
  command: [python, files('stream/gpu/embed.py'), '@OUTPUT@', '@INPUT@'],
)

core_library = static_library(
  'mpistream_core',
  files(
    'base/backoff.cpp',
    'base/bulk_copier.cpp',
    'base/codec/host.cpp',
    'base/copy.cpp',
    'base/element.cpp',
    'base/fold.cpp',
    'base/mapping_budget.cpp',
    'base/vector_loops.cpp',
    'base/payload.cpp',
    'base/progress_thread.cpp',
    'base/rank_process.cpp',
    'base/region.cpp',
    'base/rows.cpp',
    'base/shared_file.cpp',
    'base/shared_heap.cpp',
    'base/snapshot.cpp',
    'core/api.cpp',
    'core/audit.cpp',
    'core/comm.cpp',
    'core/departures.cpp',
    'core/diagnosis.cpp',
    'core/gpu_api.cpp',
    'core/graph.cpp',
    'core/lease.cpp',
    'core/link.cpp',
    'core/mailbox.cpp',
    'core/matcher.cpp',
    'core/bound_schedule.cpp',
    'core/process_api.cpp',
    'core/ports.cpp',
    'core/queue.cpp',
    'core/queue_ending.cpp',
    'core/queue_foreign.cpp',
    'core/record.cpp',
    'core/request.cpp',
    'core/liveness_probe.cpp',
    'core/trace_api.cpp',
    'core/triggers.cpp',
    'core/user_functions.cpp',
    'core/connections.cpp',
    'gpu/code_cache.cpp',
    'gpu/compiler.cpp',
    'gpu/driver.cpp',
    'gpu/flag_pool.cpp',
    'gpu/deferred_free.cpp',
    'gpu/memory.cpp',
    'stream/execution.cpp',
    'stream/gpu/capture.cpp',
    'stream/gpu/foreign_capture.cpp',
    'stream/gpu/image.cpp',
    'stream/gpu/kernel.cpp',
    'stream/gpu/launcher.cpp',
    'stream/gpu/monitor.cpp',
    'stream/gpu/sampler.cpp',
    'stream/gpu/stream.cpp',
    'stream/gpu/table_writer.cpp',
    'stream/gpu/word_table.cpp',
    'stream/host.cpp',
    'stream/stats.cpp',
    'stream/program.cpp',
    'stream/stall.cpp',
    'stream/trace/alignment.cpp',
    'stream/trace/format.cpp',
    'stream/trace/recorder.cpp',
    'stream/trace/writer.cpp',
    'transport/ipc.cpp',
    'transport/library.cpp',
    'transport/proxy/segments.cpp',
    'transport/proxy/transfer.cpp',
    'transport/proxy/transport.cpp',
    'transport/proxy/window.cpp',
    'transport/shared_layout.cpp',
    'transport/shm.cpp',
    'transport/wire_buffer.cpp',
  ),
  ofi_sources,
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
