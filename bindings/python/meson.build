native_source = custom_target(
  input: [
    files('generate_cffi.py'),
    core_header,
    process_header,
    coding_header,
    alltoall_header,
    counts_header,
    baselines_header,
  ],
  output: '_native.c',
  command: [python, '@INPUT0@', '@OUTPUT@', '@INPUT1@', '@INPUT2@', '@INPUT3@', '@INPUT4@', '@INPUT5@', '@INPUT6@'],
)

python.extension_module(
  '_native',
  native_source,
  c_args: ['-Wno-unused-parameter', '-Wno-missing-field-initializers'],  # in cffi's output
  include_directories: include_directories('../../native/base/codec'),
  dependencies: [counts, alltoall, core, baselines],
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
  link_depends: 'exports.map',
  limited_api: '3.11',
  subdir: 'mpistream',
  install: true,
)

python.extension_module(
  '_fastpath',
  'fastpath.c',
  include_directories: core_includes,
  limited_api: '3.11',
  subdir: 'mpistream',
  install: true,
)

python.extension_module(
  '_interpreter',
  'interpreter.c',
  limited_api: '3.11',
  subdir: 'mpistream',
  install: true,
)
