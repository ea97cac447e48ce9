sources += files('fabric_backend.cpp', 'loader.cpp')

# Only this file is told the folders, so that builds in different ones share the rest through ccache.
plugin_folder = get_option('libdir') / 'tutti'
plugin_folders_source = files('folders.cpp')
plugin_folder_macros = [
  '-DTUTTI_BUILD_ROOT="@0@"'.format(meson.global_build_root()),
  '-DTUTTI_BUILT_PLUGINS="@0@"'.format(meson.project_build_root() / 'src/plugins'),
  '-DTUTTI_INSTALLED_PLUGINS="@0@"'.format(get_option('prefix') / plugin_folder),
]
