// SPDX-License-Identifier: MIT
#include "preload/objects.h"

#include <stddef.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct object {
	uintptr_t base;
	const Elf64_Dyn *dynamic;
};

const Elf64_Phdr *segment_holding(const struct dl_phdr_info *object, const void *address)
{
	for (const Elf64_Phdr *part = object->dlpi_phdr;
	     part < object->dlpi_phdr + object->dlpi_phnum; part++)
		if (part->p_type == PT_LOAD &&
		    (uintptr_t)address - object->dlpi_addr - part->p_vaddr < part->p_memsz)
			return part;
	return NULL;
}

static uintptr_t value_of(struct object object, Elf64_Sxword tag)
{
	const Elf64_Dyn *entry = object.dynamic;

	while (entry->d_tag != DT_NULL && entry->d_tag != tag)
		entry++;
	return entry->d_tag == tag ? entry->d_un.d_val : 0;
}

/* The loader has added the base already, unless the section is read-only, as the vDSO's is. */
static const void *table_of(struct object object, Elf64_Sxword tag)
{
	uintptr_t address = value_of(object, tag);

	return (const void *)(address && address < object.base ? object.base + address : address);
}

/* The GNU hash table's chains cover the last symbols in order, and each ends with an odd word. */
static size_t count_symbols(struct object object)
{
	const struct {
		uint32_t buckets, first_symbol, filter_words, filter_shift;
		uint64_t filter[];
	} *hash = table_of(object, DT_GNU_HASH);
	const uint32_t *buckets, *chains;
	uint32_t last = 0;

	if (!hash)
		return 0;
	buckets = (const uint32_t *)(hash->filter + hash->filter_words);
	chains = buckets + hash->buckets;
	for (uint32_t i = 0; i < hash->buckets; i++)
		if (buckets[i] > last)
			last = buckets[i];
	if (!last)
		return 0;
	while (!(chains[last - hash->first_symbol] & 1))
		last++;
	return last + 1;
}

void exports_walk(const struct link_map *map,
		  void (*fn)(const char *name, void *function, void *data), void *data)
{
	struct object object = { map->l_addr, map->l_ld };
	const Elf64_Sym *symbols = table_of(object, DT_SYMTAB);
	const char *names = table_of(object, DT_STRTAB);
	size_t count = count_symbols(object);

	for (const Elf64_Sym *symbol = symbols; symbol < symbols + count; symbol++)
		if (symbol->st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC)
			fn(names + symbol->st_name, (void *)(object.base + symbol->st_value), data);
}

struct patch {
	Elf64_Addr *word, value;
};

/* The page stays readable, and executable if it was, since other threads may be using it. */
static int apply_patch(struct dl_phdr_info *object, size_t size, void *data)
{
	const struct patch *patch = data;
	const Elf64_Phdr *segment = segment_holding(object, patch->word);
	size_t page_size = getpagesize();
	void *page = (char *)patch->word - (uintptr_t)patch->word % page_size;
	int access = PROT_READ;

	if (!segment)
		return 0;
	access |= segment->p_flags & PF_W ? PROT_WRITE : 0;
	access |= segment->p_flags & PF_X ? PROT_EXEC : 0;
	if (mprotect(page, page_size, access | PROT_WRITE))
		return -1;
	__atomic_store_n(patch->word, patch->value, __ATOMIC_SEQ_CST);
	mprotect(page, page_size, access);
	return 1;
}

/* This changes the process's own copy of one page of the symbol table, and none of the code. */
bool export_redirect(const struct link_map *map, const char *name, const void *function)
{
	struct object object = { map->l_addr, map->l_ld };
	Elf64_Sym *symbols = (Elf64_Sym *)table_of(object, DT_SYMTAB);
	const char *names = table_of(object, DT_STRTAB);
	size_t count = count_symbols(object);

	for (Elf64_Sym *symbol = symbols; symbol < symbols + count; symbol++) {
		struct patch patch = { &symbol->st_value, (uintptr_t)function - object.base };

		if (!strcmp(names + symbol->st_name, name))
			return dl_iterate_phdr(apply_patch, &patch) > 0;
	}
	return false;
}

static void walk_relocations(struct object object, Elf64_Sxword table, Elf64_Sxword size,
			     void (*fn)(const char *name))
{
	const Elf64_Rela *relocations = table_of(object, table);
	const Elf64_Sym *symbols = table_of(object, DT_SYMTAB);
	const char *names = table_of(object, DT_STRTAB);
	size_t count = value_of(object, size) / sizeof(*relocations);

	for (size_t i = 0; i < count; i++) {
		size_t index = ELF64_R_SYM(relocations[i].r_info);

		if (index && symbols[index].st_shndx == SHN_UNDEF)
			fn(names + symbols[index].st_name);
	}
}

static int walk_imports(struct dl_phdr_info *info, size_t size, void *fn)
{
	for (const Elf64_Phdr *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum;
	     part++) {
		struct object object = { info->dlpi_addr,
					 (const void *)(info->dlpi_addr + part->p_vaddr) };

		if (part->p_type != PT_DYNAMIC)
			continue;
		walk_relocations(object, DT_RELA, DT_RELASZ, fn);
		walk_relocations(object, DT_JMPREL, DT_PLTRELSZ, fn);
	}
	return 0;
}

void imports_walk(void (*fn)(const char *name))
{
	dl_iterate_phdr(walk_imports, fn);
}

static int note_loads(struct dl_phdr_info *info, size_t size, void *loads)
{
	*(uint64_t *)loads = info->dlpi_adds;
	return 1;
}

uint64_t objects_loaded(void)
{
	uint64_t loads = 0;

	dl_iterate_phdr(note_loads, &loads);
	return loads;
}
