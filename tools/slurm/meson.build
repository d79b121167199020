# Meson would remember a failed has_header() after Slurm has been installed.
slurm_prefix = get_option('slurm_prefix') != '' ? get_option('slurm_prefix') : '/usr'
have_slurm = get_option('slurm').require(fs.exists(slurm_prefix / 'include/slurm/spank.h'),
  error_message: 'install Slurm\'s headers, or set slurm_prefix').allowed()
if not have_slurm
  subdir_done()
endif
slurm_args = slurm_prefix == '/usr' ? [] : ['-isystem', slurm_prefix / 'include']

# Slurm's own programs supply the spank_ and slurm_ calls. The map keeps our other names out of them.
shared_module('cumoor',
  files('budget.c', 'config.c', 'gres.c', 'job.c', 'plugin.c', 'report.c', 'shards.c',
    '../cumoor/common/record.c'),
  name_prefix: '',
  include_directories: module_include,
  c_args: slurm_args,
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'plugin.map',
  link_depends: 'plugin.map',
  dependencies: cumoor,
  install: true,
  install_dir: get_option('libdir') / 'slurm',
  install_rpath: needs_rpath ? '$ORIGIN' / '..' : '',
)
