// SPDX-License-Identifier: MIT
/*
 * A Kokkos program that knows nothing of cumoor. Each step makes its Views anew, and fills one from
 * the host. Build it as any other, and compare:
 *
 *	./kokkos
 *	cumoor run --pool --summary -- ./kokkos
 */

#include <Kokkos_Core.hpp>
#include <cstdio>

constexpr int count = 8 << 20, steps = 200;

using vector = Kokkos::View<double *>;

static double sum_of_products(const vector &a, double factor)
{
	vector b("b", count);
	double sum = 0;

	Kokkos::parallel_for(
		count, KOKKOS_LAMBDA(int i) { b(i) = factor * a(i); });
	Kokkos::parallel_reduce(
		count, KOKKOS_LAMBDA(int i, double &part) { part += b(i); }, sum);
	return sum;
}

int main(int argc, char **argv)
{
	Kokkos::ScopeGuard kokkos(argc, argv);
	auto mirror = Kokkos::create_mirror(vector("first", count));
	int wrong = 0;

	for (int i = 0; i < count; i++)
		mirror(i) = i % 2;

	Kokkos::Timer timer;

	for (int step = 0; step < steps; step++) {
		vector a("a", count);

		Kokkos::deep_copy(a, mirror);
		wrong += sum_of_products(a, step) != 0.5 * count * step;
	}
	std::printf("%d steps on %s, %d wrong: %.2f ms each\n", steps,
		    Kokkos::DefaultExecutionSpace::name(), wrong, timer.seconds() * 1e3 / steps);
	return wrong != 0;
}
