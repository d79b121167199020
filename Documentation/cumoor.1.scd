cumoor(1)

# NAME

cumoor - load models into GPU memory, and study how a job uses that memory

# SYNOPSIS

*cumoor* _COMMAND_ [_OPTIONS_] [_ARGUMENTS_]

*cumoor* _COMMAND_ *--help* lists a command's options.

# COMMANDS

*load* [*--verify*] [*--digest*] [*--list*] [*--device* _N_] [*--json*] _PATH_...
	Load safetensors files, indexes or model folders into device memory.

*info* [*--json*]
	Show devices, NUMA nodes, io_uring, huge pages and limits, with advice.

*replay* [*--limit* _SIZE_] [*--device* _N_] [*--json*] _TRACE_
	Run an allocation trace through the pool.

*report* [*--limit* _SIZE_] _TRACE_ *-o* _FILE_
	Write a web page that plots a trace's memory and lists its peak.

*sample* [*--size* _SIZE_] [*--tensors* _N_] _FILE_
	Write a model of random weights.

*bench* *load*|*copy*|*pool* [_OPTIONS_]
	Measure cumoor, and in the same run the ceiling that the machine sets.

# ENVIRONMENT

*CUMOOR_PLATFORM*
	*cuda* or *host*. Unset: *cuda*, or *host* where there is no NVIDIA driver.

*CUMOOR_DEVICE_LIMIT*, *CUMOOR_PINNED_LIMIT*
	Bound device and pinned memory: *20G*, *90%*.

*CUMOOR_TRACE*
	Record allocations to this file.

The manual's settings page lists the rest.

# EXIT STATUS

0 on success, 1 on failure with the cause on standard error, and 2 for a
mistake in the command line.
