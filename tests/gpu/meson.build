# The nccl backend, on a stand-in for CUDA and NCCL. scripts/gpu-check runs what does not need that on real GPUs.
if not has_nccl
  subdir_done()
endif

stand_in = shared_library('stand_in', files('stand_in/cuda.cpp', 'stand_in/fabric.cpp', 'stand_in/nccl.cpp'),
  include_directories: [test_headers, public_headers],
  dependencies: [cuda_headers, threads],
  # ThreadSanitizer takes glibc's freeing of a loaded library's own thread storage for a race.
  cpp_args: '-ftls-model=initial-exec')
hide_nccl = shared_module('hide_nccl', 'hide_nccl.cpp', dependencies: libdl)
lost_rank = executable('lost_rank', 'lost_rank.cpp', dependencies: tutti_dep, override_options: quick_build)
gpu_overlap = executable('gpu_overlap', files('../../examples/gpu_overlap.cpp'),
  dependencies: [cuda_headers, tutti_dep],
  link_with: stand_in,
  override_options: quick_build)

on_stand_in = {
  'TUTTI_BACKEND': 'nccl',
  'TUTTI_CUDA_LIBRARY': stand_in.full_path(),
  'TUTTI_NCCL_LIBRARY': stand_in.full_path(),
}
gpu_test = {'env': on_stand_in, 'depends': stand_in, 'timeout': 900}

test('suite-nccl', suite, args: '--test-suite=any_device,stand_in', suite: 'threads', kwargs: gpu_test)
test('suite-nccl-blocking', suite,
  args: '--test-case=every collective*,a batch of sends*',
  kwargs: gpu_test + {'env': on_stand_in + {'NCCL_COMM_BLOCKING': '1'}})
test('suite-nccl-implicit-order', suite,
  args: '--test-case=*takes every kind of batch*',
  kwargs: gpu_test + {'env': on_stand_in + {'NCCL_LAUNCH_ORDER_IMPLICIT': '1'}})
test('suite-nccl-without-revoke', suite,
  args: '--test-case=*hang*,a deadline holds*,*stop its kernel',
  kwargs: gpu_test + {'env': on_stand_in + {'STAND_IN_NCCL_VERSION': '22703'}})
foreach format : ['collectives', 'redistribute']
  test('conformance-nccl-' + format, conformance,
    args: files('../conformance/data' / format + '.jsonl'),
    suite: 'threads',
    kwargs: gpu_test)
endforeach
test('nccl-lost-rank', tutti_cli, args: ['run', '-n', '3', lost_rank], suite: 'threads', kwargs: gpu_test)
test('gpu_overlap', tutti_cli, args: ['run', '-n', '3', gpu_overlap], kwargs: gpu_test)
test('nccl-obstacles', find_program('obstacles_test.sh'),
  args: [tutti_cli, stand_in, gpu_overlap, hide_nccl],
  timeout: 120)
test('gpu-check', find_program('bundle_test.sh'),
  args: [meson.project_build_root(), stand_in],
  depends: [tutti_cli, suite, conformance, lost_rank, gpu_bench],
  timeout: 900)
