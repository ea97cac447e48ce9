# What a user's compiler makes of the headers.
own_hooks = executable('own_hooks', 'own_hooks_test.cpp',
  include_directories: test_headers,
  dependencies: tutti_core_dep,
  link_with: doctest_main,
  override_options: quick_build)
test('own-hooks', own_hooks)

# Never built: it gives the linter this file's flags.
static_library('unawaited', 'unawaited.cpp', dependencies: tutti_dep, build_by_default: false)

# These compile against the system's Asio and fmt.
has_system_headers = cpp.has_header('asio/version.hpp') and cpp.has_header('fmt/format.h')
if not has_system_headers or meson.is_cross_build() or get_option('b_sanitize') != 'none'
  subdir_done()
endif
foreach compiler : ['g++', 'clang++-19']
  test('messages-' + compiler, find_program('messages_test.sh'),
    args: [meson.project_source_root() / 'include', compiler],
    timeout: 300)
endforeach
