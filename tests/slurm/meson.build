# Jobs under a real Slurm of two nodes. `./dev test --full` fetches it.
test('slurm', on_hosts,
  args: [meson.current_source_dir() / 'slurm_test.sh', meson.project_source_root() / 'docs/deployment.md'],
  env: hosts_programs + ('mpi-mpich' in plugins ? {'MPICH_PLUGIN': plugins['mpi-mpich'].full_path()} : {}),
  depends: [tutti_cli, scenario],
  suite: 'slow',
  timeout: 900)
