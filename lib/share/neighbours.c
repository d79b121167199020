// SPDX-License-Identifier: MIT
/*
 * Asking the card's other processes for their idle memory. Each first says what it might give, so
 * a request that they cannot meet fails at once, and takes nothing from anybody.
 */

#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "memory/memory.h"
#include "share/control/client.h"
#include "share/control/server.h"
#include "sys/module.h"
#include "sys/observer.h"
#include "sys/size.h"
#include "sys/text.h"

#define MAX_NEIGHBOURS 64 /* more contexts than that hardly fit a card */
#define NAMED_IN_MESSAGE 3
#define COMMAND_IN_MESSAGE 48

/* What is lacking is a guess, so those who are still giving are waited for until there is more. */
#define MARGIN GIB

/* In place of what is lacking, where only the driver knows that. Then all are waited for. */
#define SOME_BYTES 1

#define BEGIN_NS (600 * NS_PER_MS) /* it may be busy giving to another */
#define ANSWER_NS (2 * NS_PER_S)
#define SIGNAL_PAUSE_NS (2 * NS_PER_MS)
#define TRIM_NS (60 * NS_PER_S)

/* One that has let a question go unanswered may be stopped, and gets no longer until it answers. */
#define SILENT_NS (10 * NS_PER_MS)

struct neighbour {
	char name[sizeof(((struct control_socket *)0)->name)];
	uint64_t instance;
	int pid;
	uint64_t deadline_ns;
	bool begun, declines;
	uint64_t held;
	char command[COMMAND_IN_MESSAGE];
};

/* `calls` has each one's open connection, or -1. */
struct survey {
	const char *uuid; /* NULL for all cards */
	struct control_request request;
	struct neighbour all[MAX_NEIGHBOURS];
	struct pollfd calls[MAX_NEIGHBOURS];
	size_t count;
	uint64_t bytes; /* of the answers together */
};

/* Their instances. A race here costs at most one more long wait. */
static _Atomic uint64_t silent[MAX_NEIGHBOURS];

static bool silent_replace(uint64_t old, uint64_t new)
{
	for (size_t i = 0; i < ARRAY_SIZE(silent); i++)
		if (atomic_compare_exchange_strong(&silent[i], &(uint64_t){ old }, new))
			return true;
	return false;
}

static bool is_silent(const struct neighbour *neighbour)
{
	return silent_replace(neighbour->instance, neighbour->instance);
}

static void note_silent(const struct neighbour *neighbour)
{
	if (!is_silent(neighbour) && !silent_replace(0, neighbour->instance))
		silent[neighbour->instance / 2 % ARRAY_SIZE(silent)] = neighbour->instance;
}

/* False if it has gone, or this user may not ask it. */
static bool call(struct survey *survey, size_t i)
{
	struct neighbour *neighbour = &survey->all[i];
	struct ucred peer;
	int fd = control_connect(neighbour->name, &peer);

	if (fd < 0)
		return false;
	if (control_send(fd, &survey->request)) {
		close(fd);
		return false;
	}
	neighbour->pid = peer.pid;
	neighbour->begun = false;
	neighbour->deadline_ns = now_ns() + (is_silent(neighbour) ? SILENT_NS : BEGIN_NS);
	survey->calls[i] = (struct pollfd){ fd, POLLIN, 0 };
	return true;
}

static void hang_up(struct pollfd *call)
{
	if (call->fd >= 0)
		close(call->fd);
	call->fd = -1;
}

/* A command begins with a path, whose folders say little. */
static void note_answer(struct neighbour *neighbour, const struct control_answer *answer)
{
	const char *command = answer->text, *slash = memrchr(command, '/', strcspn(command, " "));

	neighbour->declines = !answer->bytes;
	neighbour->held = answer->held_bytes;
	text_escape(neighbour->command, sizeof(neighbour->command), slash ? slash + 1 : command);
}

/* Returns its deadline if it has yet to answer, and else 0. */
static uint64_t listen_to(struct survey *survey, size_t i)
{
	struct neighbour *neighbour = &survey->all[i];
	struct control_answer answer;
	int err = control_receive(survey->calls[i].fd, &answer);

	if (!err && answer.err == -EINPROGRESS && !neighbour->begun) {
		neighbour->begun = true;
		neighbour->deadline_ns = now_ns() + ANSWER_NS;
		err = control_receive(survey->calls[i].fd, &answer);
	}
	if (err == -EAGAIN && now_ns() < neighbour->deadline_ns)
		return neighbour->deadline_ns;
	if (err == -EAGAIN)
		note_silent(neighbour);
	else
		silent_replace(neighbour->instance, 0);
	if (!err && !answer.err) {
		note_answer(neighbour, &answer);
		survey->bytes += min_u64(answer.bytes, UINT64_MAX - survey->bytes);
	}
	hang_up(&survey->calls[i]);
	return 0;
}

/* Until the answers' bytes add up to @enough, or no more are coming. */
static void gather(struct survey *survey, uint64_t enough)
{
	for (survey->bytes = 0;;) {
		uint64_t first = UINT64_MAX;
		struct timespec left;

		for (size_t i = 0; i < survey->count; i++)
			if (survey->calls[i].fd >= 0)
				first = min_u64(first, listen_to(survey, i) ?: UINT64_MAX);
		if (first == UINT64_MAX || survey->bytes >= enough)
			break;
		left = timespec_of(excess(first, now_ns()));
		ppoll(survey->calls, survey->count, &left, NULL);
	}
	for (size_t i = 0; i < survey->count; i++)
		hang_up(&survey->calls[i]);
}

/* A process has a socket for each of its cards. */
static bool is_called(const struct survey *survey, uint64_t instance)
{
	for (size_t i = 0; i < survey->count; i++)
		if (survey->all[i].instance == instance)
			return true;
	return false;
}

static bool call_if_on_card(const struct control_socket *socket, void *data)
{
	struct survey *survey = data;
	struct neighbour *neighbour = &survey->all[survey->count];

	if (socket->instance == control_instance || is_called(survey, socket->instance) ||
	    (survey->uuid && strcmp(socket->uuid, survey->uuid) != 0))
		return false;
	memcpy(neighbour->name, socket->name, sizeof(neighbour->name));
	neighbour->instance = socket->instance;
	survey->count += call(survey, survey->count);
	return survey->count == MAX_NEIGHBOURS;
}

static uint64_t plenty_for(uint64_t lacking)
{
	return lacking == SOME_BYTES ? UINT64_MAX : lacking + MARGIN;
}

/* Ask each for an offer. */
static void survey_begin(struct survey *survey, const struct cumoor_device *dev, uint64_t family)
{
	*survey = (struct survey){ .uuid = dev->info.uuid, .request = { CONTROL_OFFER, family } };
	if (*survey->uuid)
		control_walk(0, call_if_on_card, survey);
}

/* Returns what they gave. There may be @any though it is 0, who have just given to another. */
static uint64_t ask_by_socket(const struct cumoor_device *dev, uint64_t lacking, uint64_t family,
			      bool *any)
{
	struct survey survey;

	survey_begin(&survey, dev, family);
	*any = survey.count;
	gather(&survey, lacking);
	if (survey.bytes < lacking)
		return 0;
	survey.request.kind = CONTROL_YIELD;
	for (size_t i = 0; i < survey.count; i++)
		if (!survey.all[i].declines)
			call(&survey, i);
	gather(&survey, plenty_for(lacking));
	return survey.bytes;
}

static void ask_for_pinned(uint64_t lacking)
{
	struct survey survey = { .request = { CONTROL_YIELD_PINNED, chain_family() } };

	control_walk(0, call_if_on_card, &survey);
	gather(&survey, lacking);
}

/* UINT64_MAX without a context. */
static uint64_t free_on_card(struct cumoor_device *dev)
{
	uint64_t available;

	return dev->open && !dev->ops->available(dev->ctx, &available) ? available : UINT64_MAX;
}

static uint64_t room_in(const struct memory *memory, bool budget)
{
	return budget ? holding_bound(&memory->holding).room : free_on_card(memory->dev);
}

/* The module reaches other users too, but tells nothing of them except that they have answered. */
static void ask_by_module(const struct memory *memory, uint64_t lacking, bool budget)
{
	uint64_t before = room_in(memory, budget), deadline = now_ns() + ANSWER_NS;

	while (module_card_full(memory->holding.card, budget) && now_ns() < deadline &&
	       excess(room_in(memory, budget), before) < (budget ? lacking : plenty_for(lacking)))
		sleep_ns(SIGNAL_PAUSE_NS);
}

static bool ask_on_card(const struct memory *memory, uint64_t lacking)
{
	bool any;

	if (lacking > excess(memory->dev->info.memory_bytes, memory->holding.bytes))
		return false;
	if (ask_by_socket(memory->dev, lacking, 0, &any) < plenty_for(lacking) &&
	    memory->holding.card)
		ask_by_module(memory, lacking, false);
	return any || memory->holding.card;
}

/* A command's limit and a budget may both be in the way, and have different members. */
static bool ask_under_bounds(const struct memory *memory, uint64_t size)
{
	struct bound bound = holding_bound(&memory->holding);
	unsigned int asked = 0;
	bool any;

	while (size > bound.room && size - bound.room <= bound.others &&
	       !(asked & 1U << bound.kind)) {
		asked |= 1U << bound.kind;
		if (bound.kind == BOUND_BUDGET)
			ask_by_module(memory, size - bound.room, true);
		else if (!memory->dev)
			ask_for_pinned(size - bound.room);
		else
			ask_by_socket(memory->dev, size - bound.room, chain_family(), &any);
		bound = holding_bound(&memory->holding);
	}
	return size <= bound.room;
}

/* Where nothing seems to be lacking, the driver has refused all the same. */
static bool make_room(struct cumoor_device *dev, uint64_t size)
{
	struct memory *memory;
	uint64_t lacking;
	bool bounded;

	if (memory_get_for_counting(dev, &memory))
		return false;
	bounded = size > holding_bound(&memory->holding).room;
	if (bounded && !ask_under_bounds(memory, size))
		return false;
	if (!dev)
		return bounded;
	lacking = excess(size, free_on_card(dev));
	return (bounded && !lacking) || ask_on_card(memory, lacking ?: SOME_BYTES);
}

bool cumoor_neighbours_ask(int ordinal, uint64_t lacking)
{
	struct cumoor_device *dev;
	struct memory *memory;

	return !library_start_for(FOR_COUNTING) && !device_on_card(ordinal, &dev) &&
	       !memory_get_for_counting(dev, &memory) && ask_on_card(memory, lacking ?: SOME_BYTES);
}

/* One that is silent may hold any amount, and comes after those that are known to hold some. */
static uint64_t weight(const struct neighbour *neighbour)
{
	return neighbour->held ?: is_silent(neighbour);
}

static int heaviest_first(const void *a, const void *b)
{
	return compare_u64(weight(b), weight(a));
}

static bool name(struct cumoor_device *dev)
{
	struct survey survey;
	size_t holders = 0;

	survey_begin(&survey, dev, 0);
	gather(&survey, UINT64_MAX);
	qsort(survey.all, survey.count, sizeof(*survey.all), heaviest_first);
	while (holders < survey.count && weight(&survey.all[holders]))
		holders++;
	for (size_t i = 0; i < min_u64(holders, NAMED_IN_MESSAGE); i++) {
		const struct neighbour *neighbour = &survey.all[i];

		error_set("%s%s process %d", cumoor_error(),
			  i ? "," : " Also on the card:", neighbour->pid);
		if (neighbour->held)
			error_set("%s (%s) with %s", cumoor_error(), neighbour->command,
				  SIZE(neighbour->held));
		else
			error_set("%s (it does not answer, and may be stopped)", cumoor_error());
	}
	if (holders > NAMED_IN_MESSAGE)
		error_set("%s, and %zu more", cumoor_error(), holders - NAMED_IN_MESSAGE);
	if (holders)
		error_set("%s.", cumoor_error());
	return holders;
}

bool cumoor_neighbours_name(int ordinal)
{
	struct cumoor_device *dev;

	if (library_start_for(FOR_COUNTING) || device_on_card(ordinal, &dev))
		return false;
	error_set("out of memory on device %d: the card is full.", dev->index);
	return name(dev);
}

int cumoor_process_trim(int pid, uint64_t *bytes)
{
	struct control_answer answer;
	int err = bytes ? control_call(pid, &(struct control_request){ CONTROL_TRIM, 0 }, TRIM_NS,
				       &answer)
			: fail_null();

	if (!err)
		*bytes = answer.bytes;
	return err;
}

__attribute__((constructor)) static void introduce(void)
{
	neighbours = (struct neighbours){ control_listen, make_room, name };
}
