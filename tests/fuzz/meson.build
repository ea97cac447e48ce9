# libFuzzer targets for what is read from the network. Only clang can build them; elsewhere they are defined for the lint.
# For a long run: build-clang/tests/fuzz/NAME_fuzzer -max_total_time=3600
can_fuzz = cpp.get_id() == 'clang'
sanitize = can_fuzz ? ['-fsanitize=fuzzer,address,undefined', '-fno-sanitize-recover=all'] : []
fuzz_settings = {
  'include_directories': [test_headers, public_headers, private_headers],
  'dependencies': [fmt, libssl, libcrypto],
  'cpp_args': sanitize + ['-g1', '-D_GLIBCXX_ASSERTIONS'],
  'override_options': ['optimization=1', 'b_lundef=false', 'unity=' + (can_fuzz ? 'on' : 'off'), 'unity_size=100'],
  'build_by_default': false,
}

# Each target, and the files of src/ that it instruments.
fuzz_targets = {
  'frame': ['base/assert.cpp', 'transport/tcp/journal.cpp', 'transport/tcp/stream_channel.cpp'],
  'handshake': [
    'base/descriptor.cpp',
    'base/error.cpp',
    'base/shortage.cpp',
    'base/text.cpp',
    'net/address.cpp',
    'net/handshake.cpp',
    'net/tls.cpp',
  ],
  'store': [
    'base/error.cpp',
    'base/shortage.cpp',
    'store/backends/server_core.cpp',
    'store/backends/journal.cpp',
    'store/backends/protocol.cpp',
    'store/backends/table.cpp',
  ],
}

fuzzers = []
foreach name, covered : fuzz_targets
  fuzz_sources = files(name + '_fuzzer.cpp')
  foreach source : can_fuzz ? covered : []
    fuzz_sources += files('../../src' / source)
  endforeach
  fuzzers += executable(name + '_fuzzer', fuzz_sources, link_args: sanitize, kwargs: fuzz_settings)
  if can_fuzz
    test('fuzz-' + name, fuzzers[-1], args: ['-seed=1', '-max_total_time=6'], suite: ['fuzz', 'slow'], timeout: 120)
  endif
endforeach
alias_target('fuzzers', fuzzers)
