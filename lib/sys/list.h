/* SPDX-License-Identifier: MIT */
/* A circular, doubly linked list whose links live inside its members. */
#ifndef CUMOOR_SYS_LIST_H
#define CUMOOR_SYS_LIST_H

#include "sys/util.h"

struct list {
	struct list *prev, *next;
};

#define LIST_INIT(name)          \
	{                        \
		&(name), &(name) \
	}

#define list_entry(link, pos, member) container_of(link, __typeof__(*(pos)), member)

#define list_for_each(pos, head, member)                                              \
	for ((pos) = list_entry((head)->next, pos, member); &(pos)->member != (head); \
	     (pos) = list_entry((pos)->member.next, pos, member))

/* The body may remove @pos. */
#define list_for_each_safe(pos, tmp, head, member)                                              \
	for ((pos) = list_entry((head)->next, pos, member);                                     \
	     &(pos)->member != (head) && ((tmp) = list_entry((pos)->member.next, pos, member)); \
	     (pos) = (tmp))

static inline void list_init(struct list *head)
{
	head->prev = head;
	head->next = head;
}

static inline bool list_empty(const struct list *head)
{
	return head->next == head;
}

static inline void list_append(struct list *head, struct list *link)
{
	link->prev = head->prev;
	link->next = head;
	head->prev->next = link;
	head->prev = link;
}

static inline void list_remove(struct list *link)
{
	link->prev->next = link->next;
	link->next->prev = link->prev;
}

#endif
