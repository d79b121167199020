executable('holder', 'holder.c', dependencies: cumoor)
if have_slurm
  executable('stepd', 'stepd.c', c_args: slurm_args, dependencies: libdl, export_dynamic: true)
endif
