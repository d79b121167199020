// SPDX-License-Identifier: MIT
#include "rig/files.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

char scratch_root[256];
struct read_faults read_faults;

void enter_scratch(void)
{
	static char folder[sizeof(scratch_root) + 16];

	if (*folder)
		return;
	snprintf(folder, sizeof(folder), "%s/XXXXXX", scratch_root);
	ck_assert(mkdtemp(folder));
	OK(chdir(folder));
}

void write_file(const char *path, const void *bytes, size_t size)
{
	char folder[512];
	FILE *file;

	enter_scratch();
	for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
		snprintf(folder, sizeof(folder), "%.*s", (int)(slash - path), path);
		mkdir(folder, 0777);
	}
	file = fopen(path, "w");
	ck_assert(file && fwrite(bytes, 1, size, file) == size && !fclose(file));
}

void write_text(const char *path, const char *text)
{
	write_file(path, text, strlen(text));
}

char *read_text(const char *path)
{
	static char text[64 * KIB];
	FILE *file = fopen(path, "r");

	ck_assert_msg(file, "cannot open %s", path);
	text[fread(text, 1, sizeof(text) - 1, file)] = '\0';
	fclose(file);
	return text;
}

int open_data(const void *bytes, size_t size)
{
	static int files;
	char name[32];
	int fd;

	snprintf(name, sizeof(name), "data-%d", files++);
	write_file(name, bytes, size);
	fd = open(name, O_RDWR);
	ck_assert_int_ge(fd, 0);
	return fd;
}

size_t cached_bytes(int fd)
{
	size_t page = getpagesize(), cached = 0, pages;
	unsigned char *resident;
	struct stat st;
	void *map;

	OK(fstat(fd, &st));
	pages = (st.st_size + page - 1) / page;
	resident = malloc(pages);
	map = mmap(NULL, st.st_size, PROT_READ, MAP_SHARED, fd, 0);
	OK(mincore(map, st.st_size, resident));
	for (size_t i = 0; i < pages; i++)
		cached += resident[i] & 1 ? page : 0;
	munmap(map, st.st_size);
	free(resident);
	return cached;
}

void uncache(int fd)
{
	OK(fdatasync(fd));
	OK(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED));
	if (cached_bytes(fd))
		skip("TMPDIR is on a file system that keeps its files in memory");
}

void write_safetensors(const char *path, const char *header, const void *data, size_t size)
{
	uint64_t length = strlen(header);
	char *bytes = malloc(8 + length + size);

	memcpy(bytes, &length, 8);
	for (size_t i = 0; i < length; i++)
		bytes[8 + i] = (char)(header[i] == '\'' ? '"' : header[i]);
	memcpy(bytes + 8 + length, data, size);
	write_file(path, bytes, 8 + length + size);
	free(bytes);
}

void fake_machine(void)
{
	write_text("root/sys/devices/system/node/online", "0-2\n");
	write_text("root/sys/devices/system/node/has_memory", "0-1\n");
	write_text("root/sys/devices/system/node/node0/cpulist", "0-1023\n");
	write_text("root/sys/devices/system/node/node1/cpulist", "\n");
	write_text("root/sys/devices/system/node/node1/meminfo", "Node 1 MemTotal: 2048 kB\n");
	write_text("root/sys/bus/pci/devices/0000:81:00.0/numa_node", "1\n");
	write_text("root/sys/bus/pci/devices/0000:01:00.0/numa_node", "-1\n");
	write_text("root/proc/meminfo", "MemTotal:       268435456 kB\n");
	configure("CUMOOR_SYSROOT", "root");
}

static void filter_system_calls(long number, uint32_t that, uint32_t others, unsigned int flags)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, that),
		BPF_STMT(BPF_RET | BPF_K, others),
	};
	struct sock_fprog program = { ARRAY_SIZE(filter), filter };

	OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program))
		skip("this kernel has no seccomp filters");
}

void refuse_system_call(long number, int error)
{
	filter_system_calls(number, SECCOMP_RET_ERRNO | error, SECCOMP_RET_ALLOW,
			    SECCOMP_FILTER_FLAG_TSYNC);
}

void forbid_system_calls(void)
{
	filter_system_calls(SYS_exit_group, SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS, 0);
}

static ssize_t fumble(int error)
{
	errno = error;
	return -1;
}

/* This takes the place of the C library's, for libcumoor too. */
ssize_t pread64(int fd, void *buf, size_t nbytes, off64_t offset)
{
	unsigned int call = read_faults.calls++;
	off_t bad = read_faults.bad_offset;

	if (read_faults.refuse_direct && fcntl(fd, F_GETFL) & O_DIRECT)
		return fumble(EINVAL);
	if (bad && offset <= bad && bad < offset + (off_t)nbytes)
		return fumble(EIO);
	if (read_faults.stutter && call % 2)
		return fumble(EINTR);
	if (read_faults.stutter && nbytes > 8 * KIB)
		nbytes = fcntl(fd, F_GETFL) & O_DIRECT ? 8 * KIB : nbytes / 2 + 1;
	return syscall(SYS_pread64, fd, buf, nbytes, offset);
}
