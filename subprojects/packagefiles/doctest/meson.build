project('doctest', version: '2.4.9', license: 'MIT')

# For both <doctest/doctest.h>, as on a system, and <doctest.h>, as with doctest's own build.
doctest_headers = include_directories('.', 'doctest', is_system: true)
doctest_dep = declare_dependency(include_directories: doctest_headers)
