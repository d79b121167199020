/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Files that show a field of a client's statistics area, which its owner may write at any time. */
#ifndef CUMOOR_STATS_H
#define CUMOOR_STATS_H

#include "dir.h"

ssize_t cumoor_stats_show_number(const struct cumoor_subject *subject,
				 const struct cumoor_file *file, char *buf);
ssize_t cumoor_stats_show_text(const struct cumoor_subject *subject, const struct cumoor_file *file,
			       char *buf);
ssize_t cumoor_stats_show_age(const struct cumoor_subject *subject, const struct cumoor_file *file,
			      char *buf);

#define CUMOOR_STATS_NUMBER(_type, _field) \
	CUMOOR_FIELD(#_field, cumoor_stats_show_number, _type, _field)
#define CUMOOR_STATS_TEXT(_type, _field) \
	CUMOOR_FIELD(#_field, cumoor_stats_show_text, _type, _field)

/* The file NAME_bytes or NAME_ns. */
#define CUMOOR_STATS_TRAFFIC(_type, _name, _way, _unit) \
	CUMOOR_FIELD(_name "_" #_unit, cumoor_stats_show_number, _type, traffic[_way]._unit)

#endif
