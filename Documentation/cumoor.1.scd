cumoor(1)

# NAME

cumoor - bound, watch and suspend a job's GPU memory, and load models into it

# SYNOPSIS

*cumoor* _COMMAND_ [_OPTIONS_] [_ARGUMENTS_]

*cumoor* _COMMAND_ *--help* lists a command's options.

# COMMANDS

*load* [*--verify*] [*--digest*] [*--list*] [*--shard*[=_RANK_/_RANKS_]] [*--device* _N_] [*--json*] _PATH_...
	Load safetensors files, indexes or model folders into device memory. With
	*--shard*, each rank of a job loads only its rows of each tensor. Files that
	cumoor has saved have checksums, and a mismatch is an error. *--verify* also
	compares the device with the files, and says how many tensors had checksums.

*run* [_OPTIONS_] [*--*] _COMMAND_ [_ARGUMENT_...]
	Start one rank of a job: pick its GPU, bind it to cores and memory next to
	that GPU, give it its share of the limits, and become _COMMAND_. It knows
	Slurm, Open MPI, MPICH, PALS, Flux, jsrun and torchrun.

	*--device-limit* _SIZE_
		For all of _COMMAND_'s processes together, on each card. Where a
		launcher starts *run* for each rank, it is divided among the ranks
		on the card.

	*--pinned-limit* _SIZE_
		The same for pinned memory, on each machine.

	*--gpus-per-rank* _N_
		Give each rank _N_ GPUs.

	*--visible* *all*|*first*|*only*
		Leave *CUDA_VISIBLE_DEVICES* alone, put the rank's GPUs first in it,
		or also hide the others.

	*--summary*[=*on*|*off*]
		Have each process print its peaks and transfer rates at exit. The
		peaks and refusals of them all are printed even after a kill.

	*--record* _FILE_
		Append those figures to _FILE_ as one line of JSON. With either option,
		*run* stays as the parent of _COMMAND_ until they are written. It
		passes signals on, and ends as _COMMAND_ did.

	*--layer* *on*|*off*|*pool*
		With *on*, the default, *LD_PRELOAD* starts with a layer that counts
		and limits the memory of any CUDA program, and speeds up its large
		copies. *off* preloads nothing, and takes an inherited layer out.
		*run* warns if it can tell that the layer cannot get into _COMMAND_.

	*--pool*
		The same as *--layer pool*: cudaMalloc, cudaMallocAsync and
		cudaMallocHost also take from cumoor's pools.

	*--suspend-on-stop*[=*on*|*off*]
		Free the card on SIGTSTP, as from Ctrl-Z or *scontrol suspend*, and
		bring the memory back on SIGCONT.

	*--offload-activations*[=*on*|*off*]
		When the GPU is full, move what PyTorch has saved for its backward
		pass to pinned memory, and bring it back ahead of need.

	*--python* *on*|*off*
		Whether PyTorch, CuPy and Numba allocate from cumoor's pool. The default is on.

	*--fast-load*[=*on*|*off*]
		Whether safetensors, transformers and torch.load read models through
		cumoor. By default they do, unless *--python* is off.

	*--dry-run* [*--json*]
		Print the plan, and run nothing.

*ps* [*--job* _ID_] [*--sort* *pinned*|*reserved*] [*--details*] [*--json*]
	List the cards, and each process with its card, memory, limit and command.
	With *--job*, list one job's or cgroup's processes, and their sum. OTHER is
	what NVML counts beyond cumoor's figures, or ? if that is unknown; for a
	process that cumoor does not cover, that is all. MANAGED appears where a
	process has managed memory.

*top* [*--interval* _N_] [*--count* _N_]
	Show what *ps* shows, live, with the bytes, time and rate of transfers.

*trim* _PID_...
	Make each process give its idle device memory back to the driver. Only its
	user and root may ask.

*suspend* [*--timeout* _SECONDS_] _PID_... | *--job* _ID_
	Pause the processes, let their queued work finish, and move the pool's
	memory off the card. After a failure they all run on. They must have been
	started by *run*. Only their user and root may ask. *ps* shows what is still
	on the card.

*resume* [*--wait*] [*--timeout* _SECONDS_] _PID_... | *--job* _ID_
	Put that memory back at the same addresses, and let them go on. Without
	room for all of it they stay suspended; with *--wait*, keep trying, and
	with *--timeout*, keep trying for so long.

*metrics*
	Print what *ps* shows in Prometheus's text format.

*budget* *set* [*--card* _CARD_] _CGROUP_ _SIZE_ | *remove* [*--card* _CARD_] _CGROUP_ | *list* [*--json*]
	Bound what a cgroup and those below it may pin. With *--card*, bound
	their device memory on the card at that PCI address, or on *each*;
	_SIZE_ may then be a share such as 25%. This needs the kernel
	module and root.

*info* [*--json*]
	Show devices, NUMA nodes, io_uring, huge pages, limits and budgets, with advice.

*replay* [*--limit* _SIZE_] [*--device* _N_] [*--json*] _TRACE_
	Run an allocation trace through the pool.

*report* [*--limit* _SIZE_] _TRACE_ *-o* _FILE_
	Write a web page that plots a trace's memory and lists its peak.

*sample* [*--size* _SIZE_] [*--tensors* _N_] _FILE_
	Write a model of random weights.

*bench* *load*|*save*|*copy*|*pool*|*register*|*buffer*|*graph* [_OPTIONS_]
	Measure cumoor, and in the same run the ceiling that the machine sets.

# ENVIRONMENT

*CUMOOR_PLATFORM*
	*cuda* or *host*. Unset: *cuda*, or *host* where there is no NVIDIA driver.

*CUMOOR_DEVICE_LIMIT*, *CUMOOR_PINNED_LIMIT*
	Bound device and pinned memory: *20G*, *90%*.

*CUMOOR_LAYER*
	*on*, *off* or *pool*, as *run --layer*.

*CUMOOR_SPILL_DIR*
	Where buffers go once pinned memory is full.

*CUMOOR_DEVICE*
	Set by *run*: the number of the rank's GPU, as its program sees them.

*CUMOOR_TRACE*
	Record the allocations of *load*, or of the program under *run*, to this file.

The manual's settings page lists the rest.

# EXIT STATUS

0 on success, 1 on failure with the cause on standard error, and 2 for a
mistake in the command line. Once *run* has started its command, the status is
the command's; it is 127 if there is no such command, and 126 if it cannot be run.

# SEE ALSO

*libcumoor*(3)
