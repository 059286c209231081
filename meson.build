project(
  'mpistream',
  ['c', 'cpp'],
  version: run_command('cut', '-d"', '-f2', 'mpistream/_version.py', check: true).stdout().strip(),
  license: 'BSD-3-Clause',
  meson_version: '>=1.3',
  default_options: [
    'c_std=gnu11',
    'cpp_std=c++20',
    'buildtype=release',
    'b_ndebug=if-release',
    'warning_level=2',
    # On Debian without dpkg-dev, Meson would choose lib64, which CMake does not search there.
    'libdir=lib',
    # Most of a file's time goes on the standard headers. -Dunity=off suits editing.
    'unity=on',
    'unity_size=32',
  ],
)

# Or no function of a shared library is inlined, as another library might replace it.
add_project_arguments('-fno-semantic-interposition', language: 'cpp')

if get_option('python').allowed()
  python = import('python').find_installation(pure: false)
else
  python = find_program('python3')  # which Meson has, to run the build's own scripts
endif

subdir('native')

if get_option('capi').disable_auto_if(get_option('python').allowed()).allowed()
  subdir('bindings/c')
endif

if get_option('python').allowed()
  subdir('native/counts')
  subdir('bindings/python')
  python.install_sources(device_header, subdir: 'mpistream/include/mpistream')

  # Of every package, whether or not it has one yet.
  caches = []
  find_packages = run_command('find', 'mpistream', '-name', '__init__.py', '-printf', '%P\n', check: true)
  foreach package : find_packages.stdout().split()
    caches += package.replace('__init__.py', '__pycache__')
  endforeach
  install_subdir(
    'mpistream',
    install_dir: python.get_install_dir(),
    install_tag: 'python-runtime',
    exclude_directories: caches,
  )
endif
