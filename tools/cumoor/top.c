// SPDX-License-Identifier: MIT
/* cumoor top */

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "common/command.h"
#include "monitor/processes.h"

/* The alternate screen, with no cursor and no wrapping; and back. */
#define ENTER_SCREEN "\033[?1049h\033[?25l\033[?7l"
#define LEAVE_SCREEN "\033[?7h\033[?25h\033[?1049l"
#define CLEAR_SCREEN "\033[H\033[J"

struct view {
	bool terminal, details;
	enum sort_key sort_by;
	unsigned int seconds, frames;
};

static volatile sig_atomic_t stopping;
static struct termios saved;
static sigset_t waiting_mask; /* signals get through only between frames */

static void on_signal(int number)
{
	if (number != SIGWINCH)
		stopping = 1;
}

static void screen_leave(void)
{
	fputs(LEAVE_SCREEN, stdout);
	fflush(stdout);
	tcsetattr(STDIN_FILENO, TCSANOW, &saved);
}

static void screen_enter(void)
{
	static const int signals[] = { SIGINT, SIGTERM, SIGHUP, SIGWINCH };
	struct termios raw = saved;
	sigset_t caught;

	sigemptyset(&caught);
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++) {
		sigaddset(&caught, signals[i]);
		sigaction(signals[i], &(struct sigaction){ .sa_handler = on_signal }, NULL);
	}
	sigprocmask(SIG_BLOCK, &caught, &waiting_mask);
	raw.c_lflag &= ~(ICANON | ECHO);
	raw.c_cc[VSUSP] = raw.c_cc[VQUIT] = _POSIX_VDISABLE;
	tcsetattr(STDIN_FILENO, TCSANOW, &raw);
	fputs(ENTER_SCREEN, stdout);
	atexit(screen_leave);
}

static void write_frame(FILE *out, struct view *view)
{
	struct processes processes;
	struct total total;

	processes_read(&processes);
	total = processes_total(&processes);
	processes_sort(&processes, view->sort_by);
	fprintf(out, "%zu process(es): %s used, %s reserved, %s pinned\n", processes.count,
		SIZE(total.used_bytes), SIZE(total.reserved_bytes), SIZE(total.pinned_bytes));
	cards_print(out, &processes);
	fprintf(out, "%s\n",
		view->terminal ? "q: quit   d: details   p: sort by pinned   r: sort by reserved"
			       : "");
	processes_print(out, &processes, SHOW_TRAFFIC | (view->details ? SHOW_DETAILS : 0));
	processes_free(&processes);
}

/* As many lines as fit, in one write. */
static void draw(struct view *view)
{
	struct winsize window = { 0 };
	size_t size, length = 0;
	char *frame;
	FILE *out = open_memstream(&frame, &size);

	if (!out)
		die("out of host memory");
	write_frame(out, view);
	fclose(out);
	ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
	for (unsigned int row = 1; length < size && row != window.ws_row; row++)
		length += strcspn(frame + length, "\n") + 1;
	printf(CLEAR_SCREEN "%.*s", (int)length, frame);
	free(frame);
}

static void wait_for_key(struct view *view)
{
	struct pollfd input = { view->terminal ? STDIN_FILENO : -1, POLLIN, 0 };
	const struct timespec interval = { .tv_sec = view->seconds };
	char key;

	if (ppoll(&input, 1, &interval, view->terminal ? &waiting_mask : NULL) <= 0)
		return;
	if (read(STDIN_FILENO, &key, 1) != 1 || key == 'q')
		stopping = 1;
	else if (key == 'd')
		view->details = !view->details;
	else if (key == 'p' || key == 'r')
		view->sort_by = key == 'p' ? BY_PINNED : BY_RESERVED;
}

static int run(int argc, char **argv)
{
	static const struct option options[] = { { "interval", required_argument, NULL, 'i' },
						 { "count", required_argument, NULL, 'n' },
						 { 0 } };
	struct view view = { .seconds = 1 };
	int option;

	while ((option = next_option(argc, argv, "", options)) != -1) {
		if (option == 'i')
			view.seconds = number_argument("--interval", optarg, 1, 86400);
		else
			view.frames = number_argument("--count", optarg, 1, UINT32_MAX);
	}
	no_more_arguments(argc, argv);
	view.terminal = !view.frames && isatty(STDOUT_FILENO) && !tcgetattr(STDIN_FILENO, &saved);
	if (view.terminal)
		screen_enter();
	for (unsigned int frame = 1; !stopping; frame++) {
		if (view.terminal)
			draw(&view);
		else
			write_frame(stdout, &view);
		if (fflush(stdout) || frame == view.frames)
			break;
		wait_for_key(&view);
	}
	return 0;
}

const struct command top_command = {
	"top",
	"watch cumoor processes, largest first",
	"[OPTIONS]\n"
	"\n"
	"Show what `cumoor ps` shows, live, with each process's transfers. Keys: q quits,\n"
	"d shows details, and p and r sort by pinned and by reserved memory.\n"
	"\n"
	"  --interval N   refresh every N seconds, not every second\n"
	"  --count N      print N frames as plain text, and end\n"
	"\n"
	"Example: cumoor top --interval 5\n",
	run,
};
