# The layers, lowest first. Each adds its files to `sources`.
sources = []
subdir('base')
subdir('tensor')
subdir('kernels')
subdir('rendezvous')
subdir('transport')
subdir('algorithms')
subdir('backend')
subdir('engine')
subdir('group')
subdir('functional')

libtutti = library('tutti', sources,
  include_directories: [public_headers, private_headers],
  dependencies: [fmt, threads, highway],
  # A fused multiply-add would make results depend on the instruction set.
  cpp_args: ['-ffp-contract=off'],
  install: true)
tutti_dep = declare_dependency(link_with: libtutti, include_directories: public_headers, dependencies: [fmt, threads])
