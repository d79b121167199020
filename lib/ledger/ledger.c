// SPDX-License-Identifier: MIT
#include "ledger/ledger.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sys/error.h"
#include "sys/process.h"

/* The number is the table's version: a library with another layout does not find this ledger. */
#define NAME "cumoor-ledger-1-%016" PRIx64

/* Out of the way of the descriptors that shell scripts choose for themselves. */
#define FIRST_NUMBER 200

/* A row has a byte of the file for each, so that what a dead owner left there is never counted. */
enum row_lock {
	ROW_TAKEN,
	ROW_COUNTS,
};

static int map(struct ledger *ledger)
{
	void *table = mmap(NULL, sizeof(*ledger->table), PROT_READ | PROT_WRITE, MAP_SHARED,
			   ledger->fd, 0);

	ledger->row = -1;
	ledger->table = table == MAP_FAILED ? NULL : table;
	return ledger->table ? 0 : last_errno();
}

static int file_create(uint64_t id)
{
	char name[64];
	int fd, number = -1, err;

	snprintf(name, sizeof(name), NAME, id);
	fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (fd < 0)
		return last_errno();
	if (!ftruncate(fd, sizeof(struct ledger_table)) &&
	    !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW))
		number = fcntl(fd, F_DUPFD_CLOEXEC,
			       (int)min_u64(FIRST_NUMBER, sysconf(_SC_OPEN_MAX) / 2));
	err = last_errno();
	close(fd);
	return number < 0 ? err : number;
}

int ledger_create(struct ledger *ledger, const struct ledger_terms *terms)
{
	int err;

	*ledger = (struct ledger){ 0 };
	ledger->fd = getrandom(&ledger->id, sizeof(ledger->id), 0) < 0 ? last_errno()
								       : file_create(ledger->id);
	ledger->number = ledger->fd;
	err = ledger->fd < 0 ? ledger->fd : map(ledger);
	if (err) {
		ledger_close(ledger);
		return fail_errno(err, "cannot make the ledger of the command's processes");
	}
	ledger->table->terms = *terms;
	return 0;
}

static bool link_is_of(const struct ledger *ledger, const char *path)
{
	char wanted[80], target[sizeof(wanted)] = "";

	snprintf(wanted, sizeof(wanted), "/memfd:" NAME " (deleted)", ledger->id);
	return readlink(path, target, sizeof(target) - 1) > 0 && !strcmp(target, wanted);
}

/* Unlike dup(), this gives an open file of its own, and so locks of its own. */
static int open_through(const struct ledger *ledger, const char *process, int number)
{
	char path[64];
	struct stat st;
	int fd;

	snprintf(path, sizeof(path), "/proc/%.16s/fd/%d", process, number);
	if (!link_is_of(ledger, path))
		return -ENOENT;
	process_plug_streams();
	fd = open(path, O_RDWR | O_CLOEXEC | O_NOCTTY);
	if (fd < 0)
		return -ENOENT;
	/* That process may have put another file there meanwhile. */
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	if (link_is_of(ledger, path) && !fstat(fd, &st) &&
	    st.st_size == sizeof(struct ledger_table))
		return fd;
	close(fd);
	return -ENOENT;
}

/* Launchers close their children's descriptors, but some process of the command still has it. */
static int search(const struct ledger *ledger)
{
	int fd = open_through(ledger, "self", ledger->number);
	DIR *processes = fd < 0 ? opendir("/proc") : NULL;

	if (!processes)
		return fd;
	for (const struct dirent *entry; fd < 0 && (entry = readdir(processes));)
		fd = open_through(ledger, entry->d_name, ledger->number);
	closedir(processes);
	return fd;
}

int ledger_open(struct ledger *ledger)
{
	int err;

	ledger->table = NULL;
	ledger->fd = search(ledger);
	err = ledger->fd < 0 ? ledger->fd : map(ledger);
	if (err)
		ledger_close(ledger);
	return err;
}

void ledger_close(struct ledger *ledger)
{
	if (ledger->table)
		munmap(ledger->table, sizeof(*ledger->table));
	if (ledger->fd >= 0)
		close(ledger->fd);
	ledger->table = NULL;
	ledger->fd = -1;
}

static struct flock lock_of(int row, enum row_lock which)
{
	return (struct flock){ .l_type = F_WRLCK, .l_start = 2 * row + which, .l_len = 1 };
}

static int row_lock(int fd, int row, enum row_lock which)
{
	struct flock lock = lock_of(row, which);

	return fcntl(fd, F_OFD_SETLK, &lock) ? last_errno() : 0;
}

static bool row_seems_dead(const struct ledger *ledger, int row)
{
	struct flock lock = lock_of(row, ROW_COUNTS);

	return !fcntl(ledger->fd, F_OFD_GETLK, &lock) && lock.l_type == F_UNLCK;
}

/* If its own row seems dead too, the program has put another file in the descriptor's place. */
static bool row_counts(const struct ledger *ledger, int row)
{
	return row == ledger->row || !row_seems_dead(ledger, row) ||
	       (ledger->row >= 0 && row_seems_dead(ledger, ledger->row));
}

static int row_take(struct ledger_table *table, int fd)
{
	int row = 0, err;

	while ((err = row_lock(fd, row, ROW_TAKEN)) == -EAGAIN)
		if (++row == LEDGER_ROWS)
			return -EUSERS;
	if (err)
		return err;
	for (int column = 0; column < LEDGER_COLUMNS; column++)
		table->rows[row][column] = 0;
	for (uint32_t used = table->rows_used; used <= (uint32_t)row;)
		atomic_compare_exchange_weak(&table->rows_used, &used, row + 1);
	return row_lock(fd, row, ROW_COUNTS) ?: row;
}

/*
 * The locks last as long as their open file. Only a mapping keeps that, since a forked child would
 * inherit a descriptor, and keep its dead parent's share.
 */
int ledger_join(struct ledger *ledger)
{
	int fd = open_through(ledger, "self", ledger->fd), row;
	void *anchor;

	/* The program has closed descriptors that it did not open, as a daemon does. */
	if (fd < 0 && (ledger->fd = search(ledger)) >= 0)
		fd = open_through(ledger, "self", ledger->fd);
	if (fd < 0)
		return fd;
	anchor = mmap(NULL, 1, PROT_NONE, MAP_SHARED, fd, 0);
	row = anchor == MAP_FAILED || madvise(anchor, 1, MADV_DONTFORK)
		      ? last_errno()
		      : row_take(ledger->table, fd);
	close(fd);
	if (row < 0 && anchor != MAP_FAILED)
		munmap(anchor, 1);
	if (row < 0)
		return row;
	ledger->row = row;
	ledger->table->processes++;
	return 0;
}

/* A hash can be claimed in one step, where a name could be left half written. */
int ledger_column(const struct ledger *ledger, const char *card)
{
	uint64_t hash = 0;

	for (; *card; card++) {
		hash += (unsigned char)*card;
		hash = random_next(&hash) | 1;
	}
	for (int column = COLUMN_FIRST_CARD; column < LEDGER_COLUMNS; column++) {
		uint64_t found = 0;

		if (atomic_compare_exchange_strong(&ledger->table->cards[column], &found, hash) ||
		    found == hash)
			return column;
	}
	return -1;
}

static uint64_t sum_rows(const struct ledger *ledger, int column, bool with_the_dead)
{
	int rows = (int)min_u64(ledger->table->rows_used, LEDGER_ROWS);
	uint64_t sum = 0;

	for (int row = 0; row < rows; row++) {
		_Atomic uint64_t *cell = &ledger->table->rows[row][column];

		/* It is read again because the row may just have had a new owner. */
		if (*cell && (with_the_dead || row_counts(ledger, row)))
			sum += *cell;
	}
	return sum;
}

/*
 * Telling the dead from the living takes a system call for each, so do that only if it matters.
 * Bytes that pass from one row to a later one meanwhile are seen twice, so look until it stops
 * falling.
 */
uint64_t ledger_sum(const struct ledger *ledger, int column, uint64_t enough)
{
	uint64_t sum = sum_rows(ledger, column, true), again;

	while (sum > enough && (again = sum_rows(ledger, column, false)) < sum)
		sum = again;
	return sum;
}

/*
 * Each adds first and looks afterwards, so of two that race, at least one sees the other. If both
 * do, both step back, and the later of them finds the room free again.
 */
bool ledger_charge(const struct ledger *ledger, int column, uint64_t bytes, uint64_t limit)
{
	while (bytes <= limit && ledger_sum(ledger, column, limit - bytes) <= limit - bytes) {
		ledger_add(ledger, column, (int64_t)bytes);
		if (ledger_sum(ledger, column, limit) <= limit)
			return true;
		ledger_add(ledger, column, -(int64_t)bytes);
	}
	return false;
}
