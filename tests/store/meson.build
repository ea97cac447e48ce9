store_tests = executable('store',
  files(
    'fork_test.cpp',
    'old_server_test.cpp',
    'pytorch_test.cpp',
    'server_test.cpp',
    'shortage_test.cpp',
    'store_test.cpp'),
  include_directories: [test_headers, private_headers],
  dependencies: [injector, tutti_dep],
  link_with: [doctest_main, test_process, test_ranks],
  kwargs: quick_unit)
test('store', store_tests, args: '--test-suite-exclude=slow,process', suite: 'threads', timeout: 300)
# ThreadSanitizer lets no forked child start a thread, and needs descriptors of its own.
test('store-process', store_tests, args: '--test-suite=process', timeout: 300)

# `./dev test --full` sets PYTORCH to the prefix that it has installed. Status 77 means skipped.
with_pytorch = ['-c', 'test -x "$PYTORCH/bin/torchrun" || exit 77; exec "$0" -- "$1" --test-suite=slow']
test('store-pytorch', find_program('sh'),
  args: [with_pytorch, files('../start/isolated.sh'), store_tests],
  env: {'TUTTI': tutti_cli.full_path(), 'PYTORCH_PEER': meson.current_source_dir() / 'pytorch_peer.py'},
  suite: 'slow',
  timeout: 600)
