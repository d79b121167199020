// SPDX-License-Identifier: MIT
/* Cached files are read through a mapping, and the program must not be able to tell. */

#include <fcntl.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "rig/files.h"
#include "rig/heap.h"

#define SIZE (6 * MIB + 3000)
#define ROWS 1024
#define ROW (6 * KIB)

static unsigned char *bytes;
static int fd;
static void *block;

static void set_up(void)
{
	configure("CUMOOR_IO_THREADS", "1");
	bytes = random_bytes(SIZE, 1);
	fd = open_data(bytes, SIZE);
	start();
	block = alloc(SIZE, NULL);
}

/* Only pread() trips over the bad offset. */
static bool read_is_mapped(void)
{
	int err;

	OK(PLATFORM(fill, block, 0, SIZE, NULL));
	read_faults.bad_offset = MIB;
	err = cumoor_read(dev, block, SIZE, fd, 0, NULL);
	read_faults.bad_offset = 0;
	if (err)
		OK(cumoor_read(dev, block, SIZE, fd, 0, NULL));
	assert_holds(block, bytes, SIZE, NULL);
	return !err;
}

static void (*_Atomic errand)(void);
static atomic_int listener;

/* Only sigsetjmp() asks for the mask without setting it: the worker is about to read the mapping.
 */
static void *watch_worker(void *unused)
{
	struct seccomp_notif_resp answer = { .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE };

	while (!listener)
		usleep(100);
	for (;;) {
		struct seccomp_notif halted = { 0 };

		if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &halted))
			continue;
		if (!halted.data.args[1] && halted.pid != (uint32_t)getpid() && errand)
			atomic_exchange(&errand, NULL)();
		answer.id = halted.id;
		ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
	}
	return NULL;
}

/* Run @fn on another thread, at the start of the next mapped copy. No worker may exist yet. */
static void during_the_copy(void (*fn)(void))
{
	pthread_t thread;

	errand = fn;
	OK(pthread_create(&thread, NULL, watch_worker, NULL));
	OK(pthread_detach(thread));
	listener = halt_system_call(SYS_rt_sigprocmask);
}

static uint64_t status_bytes(const char *field)
{
	char text[4096] = "";
	int status = open("/proc/self/status", O_RDONLY);

	ck_assert(read(status, text, sizeof(text) - 1) > 0 && strstr(text, field));
	close(status);
	return strtoull(strstr(text, field) + strlen(field), NULL, 10) * KIB;
}

TEST_LOOP(a_cached_file_is_mapped_unless_that_is_turned_off, 3)
{
	if (_i == 1)
		enter_scratch_in_memory();
	configure("CUMOOR_IO_MAP", _i == 2 ? "off" : "on");
	set_up();
	ck_assert_int_eq(read_is_mapped(), _i != 2);
}

/* With room for a mapping of the file, and without. */
TEST_LOOP(under_a_limit_on_address_space_a_file_is_read, 2)
{
	struct rlimit limit;

	use_host();
	set_up();
	ck_assert(read_is_mapped());
	OK(ftruncate(fd, _i ? 64 * GIB : SIZE));
	OK(getrlimit(RLIMIT_AS, &limit));
	limit.rlim_cur = status_bytes("VmSize:") + GIB;
	OK(setrlimit(RLIMIT_AS, &limit));
	OK(getrlimit(RLIMIT_AS, &limit));
	if (limit.rlim_cur == RLIM_INFINITY)
		skip("this emulator ignores a limit on address space");
	ck_assert(!read_is_mapped());
}

TEST(reading_the_holes_of_a_file_on_tmpfs_takes_no_memory)
{
	int sparse = memfd_create("sparse", 0);
	struct stat st;

	set_up();
	OK(ftruncate(sparse, SIZE));
	OK(cumoor_read(dev, block, SIZE, sparse, 0, NULL));
	assert_holds(block, memset(bytes, 0, SIZE), SIZE, NULL);
	ck_assert(!fstat(sparse, &st) && !st.st_blocks);
}

/* Rows that are read across their gaps, rows that are not, and rows too sparse to map. */
TEST_LOOP(slices_and_small_tensors_arrive_whole, 4)
{
	static const size_t shapes[][2] = {
		{ ROW, 3001 }, { 2 * ROW, 2000 }, { 32 * ROW, 70000 }, { 4 * ROW, 100 }
	};
	size_t row = shapes[_i][0], kept = shapes[_i][1], rows = ROWS * ROW / row;
	unsigned char *expected = malloc(rows * kept);
	struct cumoor_part parts[2] = { { .sliced = true, .dim = 1, .start = 7, .count = kept } };
	struct cumoor_model *model;
	char header[256];

	set_up();
	snprintf(header, sizeof(header),
		 "{'a':{'dtype':'U8','shape':[%zu,%zu],'data_offsets':[0,%zu]},"
		 "'b':{'dtype':'U8','shape':[3000],'data_offsets':[%zu,%zu]}}",
		 rows, row, ROWS * ROW, ROWS * ROW, SIZE);
	write_safetensors("model", header, bytes, SIZE);
	OK(cumoor_model_open("model", &model));
	parts[0].tensor = cumoor_model_tensor(model, 0);
	parts[1].tensor = cumoor_model_tensor(model, 1);
	OK(cumoor_load(dev, parts, 2, NULL, NULL, NULL));
	for (size_t i = 0; i < rows; i++)
		memcpy(expected + i * kept, bytes + i * row + 7, kept);
	assert_holds(parts[0].ptr, expected, rows * kept, NULL);
	assert_holds(parts[1].ptr, bytes + ROWS * ROW, 3000, NULL);
	cumoor_model_close(model);
	free(expected);
}

/* The mapping lasts until the request is waited for. */
TEST_LOOP(the_files_pages_do_not_stay_resident, 2)
{
	struct cumoor_request *request;
	uint64_t before;

	use_host();
	set_up();
	ck_assert(read_is_mapped());
	if (_i && (sanitized() || geteuid() || mlockall(MCL_FUTURE)))
		skip("mlockall() needs root to lock this much, and sanitizers ignore it");
	before = status_bytes("RssFile:");
	OK(cumoor_read_async(dev, &(struct cumoor_segment){ block, SIZE, 0, fd }, 1, NULL,
			     &request));
	while (cumoor_request_poll(request, NULL) == -EAGAIN)
		usleep(100);
	ck_assert_uint_lt(status_bytes("RssFile:"), before + SIZE / 3);
	OK(cumoor_request_wait(request, NULL));
}

static atomic_int handled;
static struct sigaction replaced;

static void count_signal(int number)
{
	handled += number == SIGBUS;
}

static void count_with_details(int number, siginfo_t *info, void *context)
{
	handled += number == SIGBUS && info->si_code == SI_TKILL && context;
}

static off_t cut_at;

static void cut_short(void)
{
	OK(ftruncate(fd, cut_at));
}

/* A cut within the last page raises no signal: the rest of that page reads as zeros. */
TEST_LOOP(a_file_that_is_cut_short_during_the_copy_is_an_error, 2)
{
	cut_at = _i ? 2 * MIB - 5 : MIB;
	signal(SIGBUS, count_signal);
	set_up();
	during_the_copy(NULL);
	for (int turn = 0; turn < 2; turn++) {
		errand = cut_short;
		FAILS(-ENODATA, _i ? "ends before byte 2,097,148" : "ends before byte 1,048,577",
		      cumoor_read(dev, block, 4 * MIB, fd, 0, NULL));
		ck_assert(!errand && !handled);
		ck_assert_int_eq(pwrite(fd, bytes, SIZE, 0), SIZE);
	}
	ck_assert(read_is_mapped());
}

static void rewrite(void)
{
	write_safetensors("model",
			  "{'a':{'dtype':'U8','shape':[4194304],'data_offsets':[0,4194304]}}",
			  bytes++, 4 * MIB);
}

TEST(a_model_that_is_rewritten_during_the_copy_is_stale)
{
	struct cumoor_part part = { 0 };
	struct cumoor_model *model;

	set_up();
	rewrite();
	OK(cumoor_model_open("model", &model));
	part.tensor = cumoor_model_tensor(model, 0);
	during_the_copy(rewrite);
	FAILS(-ESTALE, "rewritten", cumoor_load(dev, &part, 1, NULL, NULL, NULL));
	cumoor_model_close(model);
}

static void raise_sigbus(void)
{
	raise(SIGBUS);
}

TEST_LOOP(the_programs_handler_gets_its_signals_and_is_put_back, 4)
{
	struct sigaction after, actions[] = {
		{ .sa_handler = count_signal },
		{ .sa_sigaction = count_with_details, .sa_flags = SA_SIGINFO },
		{ .sa_handler = count_signal, .sa_flags = SA_RESETHAND },
		{ .sa_handler = SIG_IGN },
	};

	capture_log();
	set_up();
	during_the_copy(NULL);
	ck_assert(read_is_mapped());
	OK(sigaction(SIGBUS, &actions[_i], NULL));
	errand = raise_sigbus;
	OK(cumoor_read(dev, block, 2 * MIB, fd, 0, NULL));
	ck_assert(!errand && handled == (_i != 3));
	OK(sigaction(SIGBUS, NULL, &after));
	ck_assert(after.sa_handler == (_i == 2 ? SIG_DFL : actions[_i].sa_handler));
}

static void count_and_pass_on(int number, siginfo_t *info, void *context)
{
	handled++;
	replaced.sa_sigaction(number, info, context);
}

static void set_handler(void)
{
	struct sigaction action = { .sa_sigaction = count_and_pass_on, .sa_flags = SA_SIGINFO };

	OK(sigaction(SIGBUS, &action, &replaced));
}

TEST(a_handler_that_is_set_during_the_copy_stays_and_can_pass_signals_on)
{
	const char *log = capture_log();

	signal(SIGBUS, count_signal);
	set_up();
	during_the_copy(set_handler);
	OK(cumoor_read(dev, block, SIZE, fd, 0, NULL));
	ck_assert(!read_is_mapped() && strstr(log, "no longer mapped"));
	raise(SIGBUS);
	ck_assert_int_eq(handled, 2);

	OK(sigaction(SIGBUS, &replaced, NULL));
	ck_assert(read_is_mapped());
	ck_assert(signal(SIGBUS, SIG_DFL) == count_signal);
}

static _Atomic sighandler_t replaced_simply;

static void set_handler_simply(void)
{
	replaced_simply = signal(SIGBUS, count_signal);
}

/* That call saves and restores no flags. */
TEST(our_handler_still_works_after_signal_has_put_it_back)
{
	capture_log();
	set_up();
	during_the_copy(set_handler_simply);
	OK(cumoor_read(dev, block, SIZE, fd, 0, NULL));
	signal(SIGBUS, replaced_simply);
	cut_at = MIB;
	errand = cut_short;
	FAILS(-ENODATA, "ends before", cumoor_read(dev, block, SIZE, fd, 0, NULL));
}

static void touch_past_the_end(void)
{
	(void)*(volatile char *)mmap(NULL, 1, PROT_READ, MAP_SHARED, memfd_create("empty", 0), 0);
}

static int way_to_die;

static void die_during_the_copy(void)
{
	OK(setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 }));
	signal(SIGBUS, way_to_die == 1 ? SIG_IGN : SIG_DFL);
	set_up();
	during_the_copy(way_to_die == 2 ? raise_sigbus : touch_past_the_end);
	OK(cumoor_read(dev, block, SIZE, fd, 0, NULL));
}

/* The kernel does not let a program ignore a fault. */
TEST_LOOP(a_sigbus_of_the_programs_own_still_kills_it, 3)
{
	int status;

	way_to_die = _i;
	enter_scratch();
	status = run_in_child(die_during_the_copy);
	ck_assert(WIFSIGNALED(status) && WTERMSIG(status) == SIGBUS);
}
