// SPDX-License-Identifier: MIT
/* However a program finds the driver's calls, the layer sees them, and it hides nothing else. */

#include "preload/support/counts.h"
#include "preload/support/processes.h"

#define SIZE (2 * MIB)
#define VERSION 12020

static void *library(void)
{
	return dlopen("libcuda.so.1", RTLD_NOW);
}

static void *ask(__typeof__(&cuGetProcAddress_v2) get, const char *name, int version)
{
	CUdriverProcAddressQueryResult status;
	void *function;

	CU(get(name, &function, version, CU_GET_PROC_ADDRESS_DEFAULT, &status));
	ck_assert_int_eq(status, CU_GET_PROC_ADDRESS_SUCCESS);
	return function;
}

static void *ask_of_old(__typeof__(&cuGetProcAddress) get, const char *name, int version)
{
	void *function;

	CU(get(name, &function, version, CU_GET_PROC_ADDRESS_DEFAULT));
	return function;
}

/* A static cudart does all of this before it starts the driver, and only through these pointers. */
TEST_MODES(every_way_of_finding_a_call_is_seen)
{
	void *opened = dlsym(library(), "cuGetProcAddress_v2");
	void *opened_old = dlsym(library(), "cuGetProcAddress");
	__typeof__(&cuMemAlloc_v2) ways[] = {
		cuMemAlloc_v2,
		dlsym(library(), "cuMemAlloc_v2"),
		dlsym(RTLD_DEFAULT, "cuMemAlloc_v2"),
		dlsym(RTLD_NEXT, "cuMemAlloc_v2"),
		ask(cuGetProcAddress_v2, "cuMemAlloc", VERSION),
		ask_of_old(cuGetProcAddress, "cuMemAlloc", 11030),
		ask(opened, "cuMemAlloc", 3020),
		ask_of_old(opened_old, "cuMemAlloc", 11030),
		ask(ask(opened, "cuGetProcAddress", 12000), "cuMemAlloc", VERSION),
		ask_of_old(ask(opened, "cuGetProcAddress", 11030), "cuMemAlloc", 11030),
		ask(ask_of_old(opened_old, "cuGetProcAddress", 12000), "cuMemAlloc", VERSION),
	};
	__typeof__(&cuInit) init = ask(opened, "cuInit", 2000);
	CUdeviceptr ptr;

	choose_mode(_i);
	CU(init(0));
	enter_primary(0);
	for (size_t i = 0; i < ARRAY_SIZE(ways); i++) {
		CU(ways[i](&ptr, SIZE));
		ck_assert_uint_eq(used_on(0), (i + 1) * SIZE);
	}
}

TEST_MODES(the_flag_for_per_thread_streams_is_kept)
{
	__typeof__(&cuMemAllocAsync) allocate_async;
	CUdeviceptr ptr;

	begin(_i);
	CU(cuGetProcAddress_v2("cuMemAllocAsync", (void **)&allocate_async, VERSION,
			       CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, NULL));
	CU(allocate_async(&ptr, SIZE, NULL));
	ck_assert_uint_eq(used_on(0), SIZE);

	/* The legacy stream could not be captured. */
	CU(cuStreamBeginCapture_v2_ptsz(NULL, CU_STREAM_CAPTURE_MODE_GLOBAL));
	CU(allocate_async(&ptr, SIZE, NULL));
	CU(cuMemFreeAsync_ptsz(ptr, NULL));
	CU(cuGraphLaunch_ptsz(instantiate(CU_STREAM_PER_THREAD), NULL));
	ck_assert(!is_pool_block(ptr));
	ck_assert_uint_gt(stats_on(0).outside_reserved_bytes, 0);
}

TEST(the_old_call_with_32_bit_addresses_is_the_drivers)
{
	void *old = unhooked("cuMemAlloc");

	begin(LAYER_POOL);
	ck_assert_ptr_nonnull(old);
	ck_assert_ptr_eq(dlsym(library(), "cuMemAlloc"), old);
	ck_assert_ptr_eq(dlsym(RTLD_DEFAULT, "cuMemAlloc"), old);
	ck_assert_ptr_eq(ask(cuGetProcAddress_v2, "cuMemAlloc", 2000),
			 ask(DRIVER(cuGetProcAddress_v2), "cuMemAlloc", 2000));
}

TEST(queries_and_export_tables_are_the_drivers)
{
	static const char *const names[] = { "cuStreamQuery", "cuGetExportTable" };

	begin(LAYER_POOL);
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		ck_assert_ptr_eq(dlsym(library(), names[i]), unhooked(names[i]));
		ck_assert_ptr_eq(dlsym(RTLD_DEFAULT, names[i]), unhooked(names[i]));
		ck_assert_ptr_eq(ask(cuGetProcAddress_v2, names[i], VERSION),
				 ask(DRIVER(cuGetProcAddress_v2), names[i], VERSION));
	}
}

TEST(a_call_that_is_too_new_for_the_version_stays_absent)
{
	CUdriverProcAddressQueryResult status;
	void *function;

	begin(LAYER_ON);
	CU(cuGetProcAddress_v2("cuMemAllocAsync", &function, 11000, 0, &status));
	ck_assert_ptr_null(function);
	ck_assert_int_eq(status, CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
	CU(cuGetProcAddress_v2("cuNothing", &function, VERSION, 0, &status));
	ck_assert_ptr_null(function);
	FAILS_AS_IN_DRIVER(cuGetProcAddress, "cuNothing", &function, 11030, 0);
}

TEST(a_call_that_the_driver_lacks_stays_absent)
{
	static const char lacking[] = "cuStreamBeginCaptureToGraph";

	need_standin("the real driver has every call");
	begin(LAYER_ON);
	ck_assert_ptr_null(dlsym(library(), lacking));
	ck_assert_ptr_nonnull(strstr(dlerror(), lacking));
	ck_assert_ptr_null(dlsym(RTLD_DEFAULT, lacking));
	ck_assert_ptr_nonnull(dlerror());
	ck_assert_ptr_null(dlsym(RTLD_NEXT, lacking));
	ck_assert_ptr_nonnull(dlerror());
}

TEST(other_libraries_names_are_their_own)
{
	void *other = dlopen(built("libinterposer-O2.so"), RTLD_NOW | RTLD_LOCAL);
	int (*function)(void);

	begin(LAYER_ON);
	ck_assert_ptr_nonnull(other);
	function = dlsym(other, "cudnnCreate");
	ck_assert_int_eq(function(), 1);
	function = dlsym(other, "curl_easy_init");
	ck_assert_int_eq(function(), 2);
	function = dlsym(other, "finds_itself");
	ck_assert(function());
	ck_assert_ptr_null(dlsym(RTLD_DEFAULT, "cudnnCreate"));
	ck_assert_ptr_null(dlsym(other, "cuMemFree_v2"));
}

TEST(a_library_that_is_not_the_driver_keeps_a_function_of_the_same_name)
{
	void *other = dlopen(built("libinterposer-O2.so"), RTLD_NOW | RTLD_LOCAL);
	Dl_info found;

	begin(LAYER_ON);
	ck_assert(dladdr(dlsym(other, "cuMemAlloc_v2"), &found));
	ck_assert_ptr_nonnull(strstr(found.dli_fname, "interposer"));
}

TEST_MODES(dlerror_says_what_it_would_without_the_layer)
{
	void *driver = library();
	size_t available, total;

	begin(_i);
	ck_assert_ptr_null(dlsym(driver, "cuNothing"));
	ck_assert_ptr_nonnull(strstr(dlerror(), "cuNothing"));
	ck_assert_ptr_nonnull(dlsym(driver, "cuMemAlloc_v2"));
	ck_assert_ptr_null(dlerror());
	ck_assert_ptr_nonnull(dlsym(RTLD_DEFAULT, "cuMemFree_v2"));
	ck_assert_ptr_null(dlerror());
	CU(cuMemFree_v2(allocate(SIZE)));
	ck_assert_ptr_null(dlerror());

	CU(cuMemGetInfo_v2(&available, &total));
	ck_assert_ptr_null(dlopen("libnothing.so", RTLD_NOW));
	CU(cuMemGetInfo_v2(&available, &total));
	ck_assert_ptr_nonnull(strstr(dlerror() ?: "", "libnothing"));
}

/* Some libraries have functions with the driver's names, which load the driver at the first call.
 */
TEST(with_no_driver_loaded_a_library_reaches_its_own_function)
{
	ck_assert_ptr_nonnull(
		strstr(RUN(built("idle"), built("libinterposer-O2.so")), "its own gave 34"));
}
