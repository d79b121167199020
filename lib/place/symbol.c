// SPDX-License-Identifier: MIT
#include "place/symbol.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "sys/util.h"

#define SYMBOLS_AT_ONCE 256

struct search {
	uintptr_t address;
	struct object *object;
};

bool object_contains(const struct object *object, uintptr_t address)
{
	for (size_t i = 0; i < object->segment_count; i++) {
		const ElfW(Phdr) *segment = &object->segments[i];

		if (segment->p_type == PT_LOAD &&
		    address - object->base - segment->p_vaddr < segment->p_memsz)
			return true;
	}
	return false;
}

static int try_object(struct dl_phdr_info *info, size_t size, void *data)
{
	const struct search *search = data;

	*search->object = (struct object){ info->dlpi_name, info->dlpi_addr, info->dlpi_phdr,
					   info->dlpi_phnum, info->dlpi_subs };
	return object_contains(search->object, search->address);
}

/* dladdr() would wait for another thread's constructors, which may be waiting for this one. */
bool object_find(uintptr_t address, struct object *object)
{
	return dl_iterate_phdr(try_object, &(struct search){ address, object });
}

const char *object_name(const struct object *object)
{
	return *object->path ? basename(object->path) : program_invocation_short_name;
}

/* The file is read and not mapped, since a compiler may be writing over it. */
static bool read_at(int fd, void *to, size_t size, uint64_t offset)
{
	return pread(fd, to, size, (off_t)offset) == (ssize_t)size;
}

/* A file that has been built again since it was loaded would give wrong names. */
static bool is_as_loaded(int fd, const ElfW(Ehdr) * header, const struct object *object)
{
	ElfW(Phdr) segment;

	for (size_t i = 0; i < object->segment_count; i++)
		if (!read_at(fd, &segment, sizeof(segment),
			     header->e_phoff + i * sizeof(segment)) ||
		    memcmp(&segment, &object->segments[i], sizeof(segment)) != 0)
			return false;
	return true;
}

static bool read_section(int fd, const ElfW(Ehdr) * header, size_t index, ElfW(Shdr) * section)
{
	return read_at(fd, section, sizeof(*section), header->e_shoff + index * sizeof(*section));
}

/* The full table; or in a stripped file, that of its exports. */
static bool find_table(int fd, const ElfW(Ehdr) * header, ElfW(Shdr) * table)
{
	ElfW(Shdr) section;

	table->sh_type = SHT_NULL;
	for (size_t i = 0; i < header->e_shnum && table->sh_type != SHT_SYMTAB; i++) {
		if (!read_section(fd, header, i, &section))
			return false;
		if (section.sh_type == SHT_SYMTAB || section.sh_type == SHT_DYNSYM)
			*table = section;
	}
	return table->sh_type != SHT_NULL;
}

static bool find_function(int fd, const ElfW(Shdr) * table, uintptr_t value, ElfW(Sym) * found)
{
	ElfW(Sym) some[SYMBOLS_AT_ONCE];

	for (uint64_t at = 0; at < table->sh_size; at += sizeof(some)) {
		size_t size = min_u64(sizeof(some), table->sh_size - at);

		if (!read_at(fd, some, size, table->sh_offset + at))
			return false;
		for (size_t i = 0; i < size / sizeof(*some); i++) {
			*found = some[i];
			if (ELF64_ST_TYPE(found->st_info) == STT_FUNC &&
			    found->st_shndx != SHN_UNDEF &&
			    value - found->st_value < found->st_size)
				return true;
		}
	}
	return false;
}

static bool read_symbol(int fd, const struct object *object, uintptr_t address,
			struct symbol *symbol)
{
	ElfW(Shdr) table, strings;
	ElfW(Sym) function = { 0 };
	ElfW(Ehdr) header;

	if (!read_at(fd, &header, sizeof(header), 0) || !is_as_loaded(fd, &header, object) ||
	    !find_table(fd, &header, &table) ||
	    !find_function(fd, &table, address - object->base, &function) ||
	    !read_section(fd, &header, table.sh_link, &strings))
		return false;
	*symbol = (struct symbol){ .start = object->base + function.st_value };
	return pread(fd, symbol->name, sizeof(symbol->name) - 1,
		     (off_t)(strings.sh_offset + function.st_name)) > 0;
}

bool symbol_find(const struct object *object, uintptr_t address, struct symbol *symbol)
{
	int fd = open(*object->path ? object->path : "/proc/self/exe",
		      O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	bool found;

	if (fd < 0)
		return false;
	found = read_symbol(fd, object, address, symbol);
	close(fd);
	return found;
}
