// SPDX-License-Identifier: MIT
#include "coverage.h"

#include <fcntl.h>
#include <link.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "common/util.h"

#define DEFAULT_PATH "/bin:/usr/bin"

/* As in the kernel: how much of a script's first line counts, and how deep scripts may nest. */
#define HEAD_SIZE 256
#define MAX_INTERPRETERS 5

#define BLANKS " \t"

/* The linker gives this name to the tool's own ELF header. */
extern const ElfW(Ehdr) own_header __asm__("__ehdr_start");

union head {
	ElfW(Ehdr) elf;
	char text[HEAD_SIZE + 1];
};

static bool starts_with(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

static bool is_program(const char *path)
{
	struct stat st;

	return !stat(path, &st) && S_ISREG(st.st_mode) && !access(path, X_OK);
}

static bool program_find(const char *name, char path[PATH_MAX])
{
	const char *folders = strchr(name, '/') ? "" : getenv("PATH") ?: DEFAULT_PATH;

	do {
		int length = (int)strcspn(folders, ":");

		if (snprintf(path, PATH_MAX, "%.*s%s%s", length, folders, length ? "/" : "", name) <
			    PATH_MAX &&
		    is_program(path))
			return true;
		folders += length;
	} while (*folders++);
	return false;
}

static void note(struct coverage *coverage, const char *obstacle, const char *advice)
{
	coverage->obstacle = obstacle;
	coverage->advice = advice;
}

/* Their programs are a daemon's children, or start with an environment of their own. */
static bool starts_containers(const char *path)
{
	static const char *const names[] = { "docker",	       "docker-compose",
					     "nvidia-docker",  "podman",
					     "podman-compose", "nerdctl",
					     "kubectl",	       "ctr" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (!strcmp(basename(path), names[i]))
			return true;
	return false;
}

/* The loader ignores LD_PRELOAD only where starting the program really gives a privilege. */
static const char *privilege_of(const char *path)
{
	const char *privilege = NULL;
	struct statvfs mount;
	struct stat st;

	if (stat(path, &st))
		return NULL;
	if (st.st_mode & S_ISUID && st.st_uid != getuid())
		privilege = "is set-user-ID";
	else if (st.st_mode & S_ISGID && st.st_mode & S_IXGRP && st.st_gid != getgid())
		privilege = "is set-group-ID";
	else if (getuid() && getxattr(path, "security.capability", NULL, 0) > 0)
		privilege = "has file capabilities";
	if (!privilege || prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1)
		return NULL;
	return !statvfs(path, &mount) && mount.f_flag & ST_NOSUID ? NULL : privilege;
}

/* The loader that an ELF file names, or "" if it names none. False if the file is damaged. */
static bool loader_read(int fd, const ElfW(Ehdr) * elf, char loader[PATH_MAX])
{
	ElfW(Phdr) segment;

	memset(loader, 0, PATH_MAX);
	for (size_t i = 0; i < elf->e_phnum; i++) {
		off_t at = (off_t)(elf->e_phoff + i * sizeof(segment));

		if (pread(fd, &segment, sizeof(segment), at) != sizeof(segment))
			return false;
		if (segment.p_type == PT_INTERP)
			return pread(fd, loader, smaller(segment.p_filesz, PATH_MAX - 1),
				     (off_t)segment.p_offset) > 0;
	}
	return elf->e_phnum;
}

static bool is_glibcs_loader(const char *path)
{
	return starts_with(basename(path), "ld-linux") || starts_with(basename(path), "ld-lsb");
}

static void check_elf(int fd, const ElfW(Ehdr) * elf, struct coverage *coverage)
{
	char loader[PATH_MAX];

	if (elf->e_machine != own_header.e_machine ||
	    elf->e_ident[EI_CLASS] != own_header.e_ident[EI_CLASS]) {
		note(coverage, "is built for another architecture", "It runs without the layer");
		coverage->foreign = true;
	} else if (!loader_read(fd, elf, loader)) {
		return;
	} else if (*loader && !is_glibcs_loader(loader)) {
		note(coverage, "uses another C library than glibc", "It runs without the layer");
		coverage->foreign = true;
	} else if (!*loader && !is_glibcs_loader(coverage->file)) {
		note(coverage, "is statically linked", "Programs that it starts are still covered");
	}
}

/* The program that a script's first line leads to, which may be by way of env. */
static bool interpreter_find(char *line, char path[PATH_MAX])
{
	char *rest, *word;

	line[strcspn(line, "\n")] = '\0';
	word = strtok_r(line + strlen("#!"), BLANKS, &rest);
	if (word && !strcmp(basename(word), "env")) {
		/* What other options and assignments do to the search is not worth following. */
		do
			word = strtok_r(NULL, BLANKS, &rest);
		while (word && !strcmp(word, "-S"));
	}
	return word && program_find(word, path);
}

/* Returns whether the file is a script, whose interpreter has then taken its place. */
static bool check_file(struct coverage *coverage)
{
	int fd = open(coverage->file, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	union head head = { .text = "" };
	ssize_t length = fd < 0 ? 0 : read(fd, head.text, HEAD_SIZE);
	const char *privilege;

	if (length >= (ssize_t)sizeof(head.elf) && starts_with(head.text, ELFMAG))
		check_elf(fd, &head.elf, coverage);
	if (fd >= 0)
		close(fd);
	if (starts_containers(coverage->file))
		note(coverage, "starts its program in a container",
		     "Put `cumoor run` inside the container");
	else if (starts_with(head.text, "#!"))
		return interpreter_find(head.text, coverage->file);
	else if (!coverage->obstacle && (privilege = privilege_of(coverage->file)))
		note(coverage, privilege, "The loader keeps the layer from its children too");
	return false;
}

void coverage_check(const char *command, struct coverage *coverage)
{
	*coverage = (struct coverage){ 0 };
	if (!program_find(command, coverage->file))
		return;
	for (int depth = 0; depth <= MAX_INTERPRETERS && check_file(coverage); depth++)
		coverage->interpreter = true;
}
