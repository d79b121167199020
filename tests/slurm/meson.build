executable('holder', 'holder.c', dependencies: cumoor)
executable('share', 'share.c', '../../tools/slurm/gres.c')
if have_slurm
  executable('stepd', 'stepd.c', c_args: slurm_args, dependencies: libdl, export_dynamic: true)
endif
