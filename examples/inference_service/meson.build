inference_model = static_library('inference_model', 'model.cpp', 'text.cpp', dependencies: fmt)

# With Boost, the whole service runs on Boost.Asio and also serves HTTP.
service_sources = files('batcher.cpp', 'leader.cpp', 'lines.cpp', 'main.cpp', 'server.cpp', 'statistics.cpp',
  'team.cpp', 'worker.cpp')
service_dep = example_dep
if boost.found()
  service_sources += files('http.cpp')
  service_dep = [tutti_boost_dep, asio_allocator]
endif

examples += {
  'inference_service': executable('inference_service', service_sources,
    dependencies: service_dep,
    link_with: inference_model,
    cpp_args: unit_arguments,
    override_options: as_one_unit),
  'inference_client': executable('inference_client', 'client.cpp',
    dependencies: example_dep,
    link_with: inference_model),
}
