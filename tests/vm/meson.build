# The guest's other programs have a Makefile. This one needs CUDA's headers and the stand-in.
executable('plain', 'plain.c', c_args: cuda_args, link_with: standin)
