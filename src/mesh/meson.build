sources += files(
  'collectives.cpp',
  'composition.cpp',
  'cost_model.cpp',
  'device_mesh.cpp',
  'dist_tensor.cpp',
  'layout.cpp',
  'topology_probe.cpp',
  'placement.cpp',
  'planner.cpp',
  'resharding.cpp',
  'state.cpp',
  'tensor_meta.cpp',
  'time_estimator.cpp')
