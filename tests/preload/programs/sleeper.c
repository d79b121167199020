// SPDX-License-Identifier: MIT
/*
 * A program to suspend, which knows nothing of cumoor. Each line of its input is a command and a
 * number, and gets a line of output: 0 for success, and how many rounds and signals it has had.
 */

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "standin/api.h"
#include "standin/standin.h"

#define FILLING 0x5a
#define MIXED_WORDS 512
#define RUN_AHEAD 8 /* collectives that a rank may queue before it waits */

static CUcontext context;
static CUdeviceptr memory;
static size_t size;
static uint64_t expected; /* in each of the first MIXED_WORDS */

static pthread_t worker;
static atomic_bool working, stalling;
static atomic_int rounds, stops, continues, failure;

/* How many collectives each of the two ranks has reached, in a file that they share. */
static _Atomic uint64_t *reached;
static int rank;

static struct sigaction displaced;

static int fill(size_t mib)
{
	size = mib << 20;
	memset(&expected, FILLING, sizeof(expected));
	return cuInit(0) ?: cuDevicePrimaryCtxRetain(&context, 0) ?: cuCtxSetCurrent(context) ?:
	       cuMemAlloc_v2(&memory, size) ?: cuMemsetD8_v2(memory, FILLING, size) ?:
	       cuCtxSynchronize();
}

static int mix(uint64_t value)
{
	expected = standin_mix(expected, value);
	return cuLaunchKernel(STANDIN_KERNEL, MIXED_WORDS, 1, 1, 1, 1, 1, 0, NULL,
			      (void *[]){ &memory, &value }, NULL);
}

static void meet_peer(void *unused)
{
	uint64_t own = ++reached[rank];

	while (reached[!rank] < own && working)
		usleep(100);
}

/* One rank queues as far ahead as it may, and the other is slow. */
static void *work(void *unused)
{
	failure |= cuCtxSetCurrent(context);
	for (uint64_t queued = 1; working; queued++, rounds++) {
		failure |= mix(rounds);
		if (reached)
			failure |= cuLaunchHostFunc(NULL, meet_peer, NULL);
		do
			usleep(reached && !rank ? 100 : 2000);
		while (reached && working && queued > reached[rank] + RUN_AHEAD);
	}
	return NULL;
}

static int start_work(size_t unused)
{
	working = true;
	return pthread_create(&worker, NULL, work, NULL);
}

static int start_as_rank(size_t number)
{
	int fd = open("reached", O_RDWR | O_CREAT, 0600);

	if (fd < 0 || ftruncate(fd, 2 * sizeof(*reached)))
		return 1;
	reached = mmap(NULL, 2 * sizeof(*reached), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	close(fd);
	rank = (int)number;
	return reached == MAP_FAILED || start_work(0);
}

/* Stop working, and compare every byte. */
static int check(size_t unused)
{
	uint64_t *words = malloc(size), filling;
	int err;

	if (atomic_exchange(&working, false))
		pthread_join(worker, NULL);
	memset(&filling, FILLING, sizeof(filling));
	err = words && !failure ? (int)cuMemcpyDtoH_v2(words, memory, size) : 1;
	for (size_t i = 0; !err && i < size / sizeof(*words); i++)
		err = words[i] != (i < MIXED_WORDS ? expected : filling);
	free(words);
	return err;
}

static void block_stream(void *unused)
{
	while (stalling)
		usleep(1000);
}

/* With 1, queue work that lasts until this is called with 0. */
static int stall(size_t begin)
{
	stalling = begin;
	return begin ? cuLaunchHostFunc(NULL, block_stream, NULL) : 0;
}

static int share(size_t unused)
{
	CUipcMemHandle handle;

	return cuIpcGetMemHandle(&handle, memory);
}

/* A child that it forks, as for a data loader, must find SIGTSTP as it was. */
static int fork_child(size_t unused)
{
	struct sigaction action;
	int status;

	if (!fork()) {
		sigaction(SIGTSTP, NULL, &action);
		_exit(action.sa_handler != SIG_DFL);
	}
	return wait(&status) < 0 || status;
}

/* As many handlers do, it calls the one that it found. */
static void on_stop(int signal, siginfo_t *info, void *data)
{
	stops++;
	if (displaced.sa_flags & SA_SIGINFO)
		displaced.sa_sigaction(signal, info, data);
}

static void on_continue(int signal)
{
	continues++;
}

/* Returns once the library has got in front of them, if @wait. */
static int handle(size_t wait)
{
	struct sigaction action = { .sa_sigaction = on_stop, .sa_flags = SA_SIGINFO | SA_RESTART };

	signal(SIGCONT, on_continue);
	sigaction(SIGTSTP, &action, &displaced);
	while (wait && !sigaction(SIGTSTP, NULL, &action) && action.sa_sigaction == on_stop)
		usleep(1000);
	return 0;
}

static int say_pid(size_t unused)
{
	return getpid();
}

static int report(size_t unused)
{
	return failure;
}

static const struct {
	const char *name;
	int (*run)(size_t number);
} commands[] = {
	{ "fill", fill },   { "work", start_work }, { "rank", start_as_rank }, { "check", check },
	{ "stall", stall }, { "share", share },	    { "fork", fork_child },    { "handle", handle },
	{ "pid", say_pid }, { "report", report },
};

int main(void)
{
	char line[64];

	while (fgets(line, sizeof(line), stdin)) {
		size_t length = strcspn(line, " \n"), number = strtoull(line + length, NULL, 10);
		int err = -1;

		line[length] = '\0';
		for (size_t i = 0; i < sizeof(commands) / sizeof(commands[0]); i++)
			if (!strcmp(commands[i].name, line))
				err = commands[i].run(number);
		printf("%d %d %d %d\n", err, rounds, stops, continues);
		fflush(stdout);
	}
	return 0;
}
