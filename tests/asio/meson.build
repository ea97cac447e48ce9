# Tutti as a citizen of an Asio loop.
asio_tests = executable('asio',
  files(
    'context_test.cpp',
    'coroutines_test.cpp',
    'newer_tokens_test.cpp',
    'posting_test.cpp',
    'tokens_test.cpp',
    'unless_test.cpp'),
  include_directories: test_headers,
  dependencies: tutti_dep,
  link_with: [doctest_main, test_ranks],
  kwargs: quick_unit)
test('asio', asio_tests, suite: ['asio', 'threads'], timeout: 300)

if boost.found()
  # Unoptimised, so that nothing is inlined, and a symbol which the two bindings wrongly share does harm.
  sides = []
  foreach name, binding : {'standalone': tutti_dep, 'boost': tutti_boost_dep}
    sides += static_library(name + '_side', 'mixed/side.cpp',
      include_directories: test_headers,
      dependencies: binding,
      override_options: quick_build)
  endforeach
  mixed_asios = executable('mixed_asios', 'mixed/mixed_test.cpp',
    include_directories: test_headers,
    dependencies: tutti_core_dep,
    link_with: [doctest_main, sides],
    override_options: quick_build)
  test('asio-mixed', mixed_asios, suite: 'asio', timeout: 300)
endif

if not installs_shared or get_option('b_sanitize') != 'none' or meson.is_cross_build()
  subdir_done()
endif

# The same tests on other Asios, compilers and macros, against this build's shared library. `asio-shared` has the
# system's Asio. `need_other_asios` in scripts/versions.sh installs what these need.
fetched = meson.project_source_root() / '.cache/conda'
newest_asio = fetched / 'asio-1.36/include'
newest_boost = fetched / 'libboost-headers-1.91/include'
other_asios = {
  'asio-1.36-clang-io_uring': [
    'clang++-19', newest_asio / 'asio.hpp', '-isystem' + newest_asio, '-DEXPECTED_ASIO_MINOR=36',
    '-DASIO_HAS_IO_URING', '-luring',
  ],
  # Boost.URL came with 1.81.
  'boost-system-tracking': [
    'g++', '/usr/include/boost/url.hpp', '-DTUTTI_BOOST_ASIO', '-DBOOST_ASIO_ENABLE_HANDLER_TRACKING',
  ],
  'boost-1.91': [
    'g++', newest_boost / 'boost/asio.hpp', '-isystem' + newest_boost, '-DEXPECTED_ASIO_MINOR=38', '-DTUTTI_BOOST_ASIO',
    '-DBOOST_ASIO_NO_DEPRECATED', '-DBOOST_ASIO_ENABLE_VERSION_NAMESPACE',
  ],
}
binding_test = find_program('binding_test.sh')
foreach name, arguments : other_asios
  test(name, binding_test,
    args: [meson.project_source_root(), meson.current_build_dir() / name, libtutti_shared, arguments],
    suite: ['bindings', 'slow'],
    timeout: 900)
endforeach
