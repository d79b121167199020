// SPDX-License-Identifier: MIT
#include "checkpoint/permissions/acl.h"

#include <endian.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <string.h>

#include "sys/error.h"

#define ALL_RIGHTS S_IRWXO
#define UNNAMED_ENTRIES 4

struct grant {
	uint16_t tag, rights;
	uint32_t id;
};

struct encoded {
	struct posix_acl_xattr_header header;
	struct posix_acl_xattr_entry entries[];
};

static int by_tag_and_id(const void *left, const void *right)
{
	const struct grant *a = left, *b = right;

	return a->tag != b->tag ? compare_u64(a->tag, b->tag) : compare_u64(a->id, b->id);
}

int acl_decode(struct acl *acl, const struct stat *st, const struct attribute *attribute)
{
	const struct encoded *encoded = attribute->bytes;
	size_t count = excess(attribute->size, sizeof(*encoded)) / sizeof(*encoded->entries);

	*acl = (struct acl){ .gid = st->st_gid,
			     .owner = st->st_mode >> 6 & ALL_RIGHTS,
			     .group = st->st_mode >> 3 & ALL_RIGHTS,
			     .other = st->st_mode & ALL_RIGHTS,
			     .mask = ALL_RIGHTS,
			     .named = calloc(count + 1, sizeof(*acl->named)) };
	if (!acl->named)
		return fail_no_memory();
	for (size_t i = 0; i < count; i++) {
		const struct posix_acl_xattr_entry *entry = &encoded->entries[i];
		struct grant grant = { le16toh(entry->e_tag), le16toh(entry->e_perm),
				       le32toh(entry->e_id) };

		acl->extended |= grant.tag == ACL_MASK;
		if (grant.tag == ACL_MASK)
			acl->mask = grant.rights;
		else if (grant.tag == ACL_GROUP_OBJ)
			acl->group = grant.rights;
		else if (grant.tag == ACL_USER || grant.tag == ACL_GROUP)
			acl->named[acl->count++] = grant;
	}
	qsort(acl->named, acl->count, sizeof(*acl->named), by_tag_and_id);
	return 0;
}

static struct posix_acl_xattr_entry entry_of(uint16_t tag, uint16_t rights, uint32_t id)
{
	return (struct posix_acl_xattr_entry){ htole16(tag), htole16(rights), htole32(id) };
}

int acl_encode(const struct acl *acl, struct attribute *attribute)
{
	struct posix_acl_xattr_entry *entry;
	const struct grant *named = acl->named;
	struct encoded *encoded;
	size_t i = 0;

	attribute->size = sizeof(*encoded) + (acl->count + UNNAMED_ENTRIES) * sizeof(*entry);
	attribute->bytes = encoded = malloc(attribute->size);
	if (!encoded)
		return fail_no_memory();
	encoded->header.a_version = htole32(POSIX_ACL_XATTR_VERSION);
	entry = encoded->entries;
	*entry++ = entry_of(ACL_USER_OBJ, acl->owner, ACL_UNDEFINED_ID);
	for (; i < acl->count && named[i].tag == ACL_USER; i++)
		*entry++ = entry_of(ACL_USER, named[i].rights, named[i].id);
	*entry++ = entry_of(ACL_GROUP_OBJ, acl->group, ACL_UNDEFINED_ID);
	for (; i < acl->count; i++)
		*entry++ = entry_of(ACL_GROUP, named[i].rights, named[i].id);
	*entry++ = entry_of(ACL_MASK, acl->mask, ACL_UNDEFINED_ID);
	*entry = entry_of(ACL_OTHER, acl->other, ACL_UNDEFINED_ID);
	return 0;
}

mode_t acl_mode(const struct acl *acl)
{
	return acl->owner << 6 | (acl->extended ? acl->mask : acl->group) << 3 | acl->other;
}

bool acl_equal(const struct acl *a, const struct acl *b)
{
	return a->gid == b->gid && acl_mode(a) == acl_mode(b) && a->group == b->group &&
	       a->extended == b->extended && a->count == b->count &&
	       !memcmp(a->named, b->named, a->count * sizeof(*a->named));
}

/* What somebody with no entry of their own may do, whichever groups they are in. */
static unsigned int least_unnamed(const struct acl *acl)
{
	unsigned int rights = acl->group & acl->mask & acl->other;

	for (size_t i = 0; i < acl->count; i++)
		if (acl->named[i].tag == ACL_GROUP)
			rights &= acl->named[i].rights;
	return rights;
}

unsigned int acl_least(const struct acl *acl)
{
	unsigned int rights = least_unnamed(acl);

	for (size_t i = 0; i < acl->count; i++)
		rights &= acl->named[i].rights;
	return rights;
}

/* The new group's members could be anybody, and the old one's become others. */
struct acl acl_for_group(const struct acl *acl, gid_t gid)
{
	struct acl result = *acl;

	if (gid != acl->gid) {
		result.gid = gid;
		result.group = least_unnamed(acl);
		result.other &= acl->group & acl->mask;
	}
	return result;
}

struct acl acl_flatten(const struct acl *acl)
{
	struct acl result = *acl;

	if (acl->extended) {
		result.group = result.other = acl_least(acl);
		result.extended = false;
		result.mask = ALL_RIGHTS;
		result.count = 0;
	}
	return result;
}

/* Whoever is named in either list is named in the result. */
static size_t merge_named(const struct acl *a, const struct acl *b, struct grant *merged)
{
	unsigned int unnamed_in_a = least_unnamed(a), unnamed_in_b = least_unnamed(b);
	size_t i = 0, j = 0, count = 0;

	for (; i < a->count || j < b->count; count++) {
		int sign = i < a->count ? -1 : 1;

		if (i < a->count && j < b->count)
			sign = by_tag_and_id(&a->named[i], &b->named[j]);
		merged[count] = sign <= 0 ? a->named[i] : b->named[j];
		merged[count].rights = (sign <= 0 ? a->named[i++].rights : unnamed_in_a) &
				       (sign >= 0 ? b->named[j++].rights : unnamed_in_b);
	}
	return count;
}

int acl_intersect(struct acl *acl, const struct acl *with)
{
	struct grant *merged = calloc(acl->count + with->count + 1, sizeof(*merged));
	struct acl alike = acl_for_group(with, acl->gid);

	if (!merged)
		return fail_no_memory();
	/* Linux ignores an ACL whose mask is empty, and takes those that it names for others. */
	if (!(acl->mask & alike.mask) && acl->mask != alike.mask)
		alike.other &= acl_least(acl) & acl_least(&alike);
	acl->count = merge_named(acl, &alike, merged);
	free(acl->named);
	acl->named = merged;
	acl->owner &= alike.owner;
	acl->group &= alike.group;
	acl->other &= alike.other;
	acl->mask &= alike.mask;
	acl->extended |= alike.extended;
	return 0;
}

static unsigned int all_if_entering(unsigned int rights)
{
	return rights & S_IXOTH ? ALL_RIGHTS : 0;
}

void acl_look_through(struct acl *acl)
{
	acl->owner = ALL_RIGHTS;
	acl->group = all_if_entering(acl->group);
	acl->other = all_if_entering(acl->other);
	acl->mask = all_if_entering(acl->mask);
	for (size_t i = 0; i < acl->count; i++)
		acl->named[i].rights = all_if_entering(acl->named[i].rights);
}
