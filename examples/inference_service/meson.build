inference_model = static_library('inference_model', 'model.cpp', 'text.cpp', dependencies: fmt)

examples += {
  'inference_service': executable('inference_service',
    files('leader.cpp', 'main.cpp', 'server.cpp', 'team.cpp', 'worker.cpp'),
    dependencies: example_dep,
    link_with: inference_model,
    cpp_args: unit_arguments,
    override_options: as_one_unit),
  'inference_client': executable('inference_client', 'client.cpp',
    dependencies: example_dep,
    link_with: inference_model),
}
