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

# TVM-FFI's wheel is where DLPack's maintainers publish their header. Nothing else of it is used.
find_dlpack = 'import importlib.util as u; print(u.find_spec("tvm_ffi").submodule_search_locations[0])'
dlpack_folder = run_command(python, '-c', find_dlpack, check: true).stdout().strip() / 'include'

foreach name : ['dlpack', 'fastpath', 'interpreter']
  python.extension_module(
    '_' + name,
    [name + '.c'] + (name == 'fastpath' ? ['numba_frames.c'] : []),
    c_args: ['-isystem', dlpack_folder],
    include_directories: core_includes,
    limited_api: '3.11',
    subdir: 'mpistream',
    install: true,
  )
endforeach
