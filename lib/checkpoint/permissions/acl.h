/* SPDX-License-Identifier: MIT */
/* A file's group, mode and POSIX ACL, and their arithmetic. No call gives anybody a new right. */
#ifndef CUMOOR_CHECKPOINT_PERMISSIONS_ACL_H
#define CUMOOR_CHECKPOINT_PERMISSIONS_ACL_H

#include <sys/stat.h>

#include "checkpoint/disk.h"

#define ACL_ATTRIBUTE "system.posix_acl_access"

/* Rights are the three bits of a mode. */
struct acl {
	gid_t gid;
	unsigned int owner, group, other;
	bool extended;	     /* beyond a mode */
	unsigned int mask;   /* limits @group and @named; all rights unless it is extended */
	struct grant *named; /* users and then groups, by ID */
	size_t count;
};

/* From a file's @st and its ACL_ATTRIBUTE, which may be empty. Free @named even after a failure. */
int acl_decode(struct acl *acl, const struct stat *st, const struct attribute *attribute);
int acl_encode(const struct acl *acl, struct attribute *attribute);

mode_t acl_mode(const struct acl *acl);
bool acl_equal(const struct acl *a, const struct acl *b);

/* What everybody but the owner may do. */
unsigned int acl_least(const struct acl *acl);

/* Leave only what @with allows too. */
int acl_intersect(struct acl *acl, const struct acl *with);

/* The same for a file of another group, and as a mere mode. These share @acl's memory. */
struct acl acl_for_group(const struct acl *acl, gid_t gid);
struct acl acl_flatten(const struct acl *acl);

/* Turn a folder's into what it allows of the files below: everything, to those who may enter. */
void acl_look_through(struct acl *acl);

#endif
