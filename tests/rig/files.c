// SPDX-License-Identifier: MIT
#include "rig/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/magic.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

char scratch_root[256], memory_root[256];
struct io_faults read_faults, write_faults;
struct spied steps, file_calls;
char step_log[4096];

void enter_scratch(void)
{
	static char folder[sizeof(scratch_root) + 16];

	if (*folder)
		return;
	snprintf(folder, sizeof(folder), "%s/XXXXXX", scratch_root);
	ck_assert(mkdtemp(folder));
	OK(chdir(folder));
}

void enter_scratch_in_memory(void)
{
	if (*memory_root)
		memcpy(scratch_root, memory_root, sizeof(scratch_root));
	enter_scratch();
}

void skip_unless_scratch_is_a_disk(void)
{
	struct statfs fs;

	OK(statfs(scratch_root, &fs));
	if (fs.f_type == TMPFS_MAGIC)
		skip("TMPDIR is in memory");
}

void skip_unless_madvise_works(void)
{
	if (!madvise(NULL, 0, -1))
		skip("this emulator ignores madvise()");
}

void write_file(const char *path, const void *bytes, size_t size)
{
	char folder[512];
	int fd;

	enter_scratch();
	for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
		snprintf(folder, sizeof(folder), "%.*s", (int)(slash - path), path);
		mkdir(folder, 0777);
	}
	/* Not through the C library, where a sanitizer would look at every byte. */
	fd = creat(path, 0666);
	ck_assert(fd >= 0 && syscall(SYS_write, fd, bytes, size) == (long)size && !close(fd));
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

void fake_available_memory(size_t bytes)
{
	char text[128];

	fake_machine();
	snprintf(text, sizeof(text), "MemTotal: 268435456 kB\nMemAvailable: %zu kB\n", bytes / KIB);
	write_text("root/proc/meminfo", text);
}

static int filter_system_calls(long number, uint32_t that, uint32_t others, unsigned int flags)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, that),
		BPF_STMT(BPF_RET | BPF_K, others),
	};
	struct sock_fprog program = { ARRAY_SIZE(filter), filter };
	long result;

	OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	result = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
	if (result < 0)
		skip("this kernel does not take the test's seccomp filter");
	return (int)result;
}

int halt_system_call(long number)
{
	return filter_system_calls(number, SECCOMP_RET_USER_NOTIF, SECCOMP_RET_ALLOW,
				   SECCOMP_FILTER_FLAG_NEW_LISTENER);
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

void assert_file_is(int fd, const void *expected, size_t size)
{
	unsigned char *found = malloc(size + 1);
	size_t at;

	ck_assert_int_eq(syscall(SYS_pread64, fd, found, size + 1, 0), size);
	at = first_difference(found, expected, size);
	ck_assert_msg(at == size, "byte %zu of %zu is wrong in the file", at, size);
	free(found);
}

static bool fumble(int error)
{
	errno = error;
	return true;
}

static bool io_fails(struct io_faults *faults, int fd, size_t *size, off64_t offset)
{
	unsigned int call = faults->calls++;
	off_t bad = faults->bad_offset;

	if (faults->refuse_direct && fcntl(fd, F_GETFL) & O_DIRECT)
		return fumble(EINVAL);
	if (bad && offset <= bad && bad < offset + (off_t)*size)
		return fumble(EIO);
	if (faults->stutter && call % 2)
		return fumble(EINTR);
	if (faults->stutter && *size > 8 * KIB)
		*size = fcntl(fd, F_GETFL) & O_DIRECT ? 8 * KIB : *size / 2 + 1;
	return false;
}

static bool call_fails(void)
{
	return spied_fails(&file_calls) && fumble(EIO);
}

static bool step_fails(char letter)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	bool fails;

	pthread_mutex_lock(&lock);
	if (steps.calls < sizeof(step_log) - 1)
		step_log[steps.calls] = letter;
	fails = spied_fails(&steps);
	pthread_mutex_unlock(&lock);
	if (!fails)
		return call_fails();
	if (!steps.error)
		kill(getpid(), SIGKILL);
	return fumble(steps.error);
}

/* These take the place of the C library's, for libcumoor too. */

ssize_t pread64(int fd, void *buf, size_t nbytes, off64_t offset)
{
	read_faults.buffer = buf;
	if (io_fails(&read_faults, fd, &nbytes, offset) || call_fails())
		return -1;
	return syscall(SYS_pread64, fd, buf, nbytes, offset);
}

ssize_t pwrite64(int fd, const void *buf, size_t n, off64_t offset)
{
	write_faults.buffer = buf;
	if (io_fails(&write_faults, fd, &n, offset) || step_fails('w'))
		return -1;
	return syscall(SYS_pwrite64, fd, buf, n, offset);
}

int fsync(int fd)
{
	return step_fails('f') ? -1 : syscall(SYS_fsync, fd);
}

int rename(const char *old, const char *new)
{
	return step_fails('r') ? -1 : renameat(AT_FDCWD, old, AT_FDCWD, new);
}

int unlink(const char *name)
{
	return step_fails('u') ? -1 : unlinkat(AT_FDCWD, name, 0);
}

int link(const char *from, const char *to)
{
	return step_fails('o') ? -1 : linkat(AT_FDCWD, from, AT_FDCWD, to, 0);
}

int mkdir(const char *path, mode_t mode)
{
	return step_fails('o') ? -1 : mkdirat(AT_FDCWD, path, mode);
}

int fallocate64(int fd, int mode, off64_t offset, off64_t len)
{
	return step_fails('o') ? -1 : syscall(SYS_fallocate, fd, mode, offset, len);
}

int ftruncate64(int fd, off64_t length)
{
	return call_fails() ? -1 : NEXT(ftruncate64)(fd, length);
}

void (*before_open)(const char *path);

int open64(const char *file, int oflag, ...)
{
	mode_t mode = 0;
	va_list args;

	va_start(args, oflag);
	if (oflag & O_CREAT || (oflag & O_TMPFILE) == O_TMPFILE)
		mode = va_arg(args, mode_t);
	va_end(args);
	if (before_open)
		before_open(file);
	return call_fails() ? -1 : NEXT(open64)(file, oflag, mode);
}

FILE *fopen64(const char *filename, const char *modes)
{
	if (before_open)
		before_open(filename);
	return call_fails() ? NULL : NEXT(fopen64)(filename, modes);
}

int mkostemp64(char *template, int flags)
{
	return call_fails() ? -1 : NEXT(mkostemp64)(template, flags);
}

int memfd_create(const char *name, unsigned int flags)
{
	return call_fails() ? -1 : NEXT(memfd_create)(name, flags);
}

int stat64(const char *file, struct stat64 *buf)
{
	return call_fails() ? -1 : fstatat64(AT_FDCWD, file, buf, 0);
}

int lstat64(const char *file, struct stat64 *buf)
{
	return call_fails() ? -1 : fstatat64(AT_FDCWD, file, buf, AT_SYMLINK_NOFOLLOW);
}

int fstat64(int fd, struct stat64 *buf)
{
	return call_fails() ? -1 : fstatat64(fd, "", buf, AT_EMPTY_PATH);
}

DIR *opendir(const char *name)
{
	return call_fails() ? NULL : NEXT(opendir)(name);
}

struct dirent64 *readdir64(DIR *dirp)
{
	return call_fails() ? NULL : NEXT(readdir64)(dirp);
}

int scandir64(const char *dir, struct dirent64 ***namelist,
	      int (*selector)(const struct dirent64 *),
	      int (*cmp)(const struct dirent64 **, const struct dirent64 **))
{
	return call_fails() ? -1 : scandirat64(AT_FDCWD, dir, namelist, selector, cmp);
}
